// Memory that a chain gives up reaches the device, and giving it up crashes nothing.
#include <lamina/sharing.hpp>

#include "scenes.hpp"

namespace lamina::test {
namespace {

constexpr uint32_t kSharedUsage = LAMINA_USAGE_DEFAULT | LAMINA_USAGE_SHARING_EXPORT;
// Without its workaround, ROCm 6.4 crashes well within this many rounds.
constexpr int kChurnRounds = 200;

using Memory = Scene;

TEST_P(Memory, AfterATrimAnyoneCanHaveIt) {
  // `debug` writes every byte, which takes the stand-in long.
  const bool large = !std::string_view(GetParam()).starts_with("hip+debug");
  const uint64_t size = (large ? 64 : 1) * kMiB;
  const Buffer small = chain.allocate({.size = 4 * kKiB}, stream.get());
  std::vector<Buffer> buffers(48);
  for (Buffer& buffer : buffers) buffer = chain.allocate({.size = size}, stream.get());
  const Buffer survivor = buffers[24];
  buffers.clear();
  expect_trim_leaves_at_most(256 * kMiB);
  hip.free(hip.malloc(2 * kGiB));
  chain.allocate({.size = 32 * size}, stream.get());
}

TEST_P(Memory, ExportsDoNotPileUp) {
  constexpr uint64_t kSize = 16 * kMiB;
  for (const uint32_t type : {0U, LAMINA_EXTERNAL_IPC_HANDLE}) {
    SCOPED_TRACE(type);
    for (int round = 0; round < 4; ++round) {
      const Buffer buffer =
          chain.allocate({.size = kSize, .usage = kSharedUsage, .export_type = type});
      const Shared shared = Shared::of(buffer);
      if (shared.pieces().front().type == LAMINA_EXTERNAL_FD) shared.import_into(chain);
    }
    const bool one_is_kept = type != 0 && hip.version() >= sim::kRocm72;
    expect_trim_leaves_at_most(one_is_kept ? kSize : 0);
  }
}

TEST_P(Memory, ExportableBuffersComeAndGo) {
  for (int round = 0; round < kChurnRounds; ++round) {
    chain.allocate({.size = kMiB, .usage = kSharedUsage});
    chain.allocate({.size = kMiB, .usage = kSharedUsage}, stream.get()).fill(1, stream.get());
  }
  expect_trim_leaves_at_most(0);
}

TEST_P(Memory, ATrimMayFollowEachFree) {
  for (int round = 0; round < kChurnRounds; ++round) {
    chain.allocate({.size = kMiB + 1}, stream.get()).fill(1, stream.get());
    chain.trim();
  }
  expect_trim_leaves_at_most(0);
}

INSTANTIATE_TEST_SUITE_P(, Memory, scene_chains(), spec_as_name);

// As a framework does, it releases nothing.
using Exit = Scene;

TEST_P(Exit, IsCleanWhileMemoryIsLive) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  EXPECT_EXIT(
      {
        const Buffer ordinary = chain.allocate({.size = 64 * kMiB}, stream.get());
        const Buffer exportable = chain.allocate({.size = kMiB, .usage = kSharedUsage});
        std::exit(0);
      },
      testing::ExitedWithCode(0), "");
}

INSTANTIATE_TEST_SUITE_P(, Exit, testing::Values("hip+arena", "hip+arena:mode=pages"),
                         spec_as_name);

using BoundedPool = Scene;

TEST_P(BoundedPool, TakesAtMostOneStepMoreFromTheDevice) {
  const Buffer kept = chain.allocate({.size = 100 * kMiB}, stream.get());
  // Each request is too large for the blocks before it.
  for (uint64_t size = 10 * kMiB; size <= 150 * kMiB; size += size / 4) {
    const Buffer buffer = chain.allocate({.size = size}, stream.get());
    EXPECT_LE(lost_bytes(), (256 + 32) * kMiB) << size;
  }
  expect_error(LAMINA_OUT_OF_MEMORY, "", [&] { chain.allocate({.size = 200 * kMiB}); });
}

INSTANTIATE_TEST_SUITE_P(, BoundedPool, testing::Values("hip+mempool:maximum_capacity=256mib"),
                         spec_as_name);

}  // namespace
}  // namespace lamina::test
