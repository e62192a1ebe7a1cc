// Layers over the `hip` driver: what stays asynchronous, and who sees which bytes.
#include <fstream>
#include <lamina_test/hip_fixture.hpp>
#include <lamina_test/stall.hpp>
#include <sstream>

namespace lamina::test {
namespace {

using BehindAStalledStream = HipChainTest;

TEST_P(BehindAStalledStream, NothingBlocksTheHostAndEveryByteComesBack) {
  const Chain chain = Chain::create(GetParam());
  const Stream stream = chain.create_stream();
  Stall stall(stream.get());
  const Buffer witness = chain.allocate({.size = kKiB}, stream.get());
  witness.fill(0x5A, stream.get());
  // More sizes than a cache has entries, so that it evicts too.
  for (uint64_t i = 0; i < 300; ++i) {
    const Buffer buffer = chain.allocate({.size = (1 + i % 100) * kKiB}, stream.get());
    buffer.fill(static_cast<uint8_t>(i), stream.get());
    if (i % 2 == 0) buffer.free(stream.get());
  }
  EXPECT_FALSE(stall.expired());
  EXPECT_GT(hip.calls("hipMallocFromPoolAsync"), 0);
  EXPECT_EQ(hip.calls("hipMalloc"), 0);

  stall.release();
  EXPECT_TRUE(holds(witness, 0x5A));
  witness.free(stream.get());
  chain.trim();
  EXPECT_EQ(hip.used_bytes(), 0);
  EXPECT_EQ(hip.used_bytes(hip.kHost), 0);
  EXPECT_EQ(chain.driver().statistics().device.held_bytes, 0);
}

INSTANTIATE_TEST_SUITE_P(, BehindAStalledStream,
                         testing::Values("hip+mempool", "hip+mempool+limit:50%",
                                         "hip+mempool+caching+debug", "hip+mempool+debug+caching",
                                         "hip+mempool+caching+debug+caching"),
                         spec_as_name);

// What an RMM log says was allocated, less what it says was freed.
int64_t logged_live_bytes(const std::string& path) {
  std::ifstream log(path);
  int64_t live = 0;
  for (std::string line; std::getline(log, line);) {
    std::istringstream row(line);
    std::vector<std::string> fields;
    for (std::string field; std::getline(row, field, ',');) fields.push_back(field);
    if (fields.size() < 5) continue;
    if (fields[2] == "allocate") live += std::stoll(fields[4]);
    if (fields[2] == "free") live -= std::stoll(fields[4]);
  }
  return live;
}

using FromBeneath = HipChainTest;

TEST_P(FromBeneath, LimitAndTraceSeeEveryByte) {
  constexpr uint64_t kBudget = 256 * kMiB;
  const TemporaryFolder folder;
  const std::string log = folder.path() + "/log.csv";
  {
    const Chain chain =
        Chain::create(concat("hip+limit:", kBudget, "+trace:file=\"", log, "\"+", GetParam()));
    const Stream stream = chain.create_stream();
    const auto budget = chain.capability<lamina_budget_table_t>();
    std::vector<Buffer> buffers;
    expect_error(LAMINA_OUT_OF_MEMORY, "limit", [&] {
      for (uint64_t i = 0;; ++i) {
        buffers.push_back(chain.allocate({.size = (1 + i % 7) * 3 * kMiB}, stream.get()));
        uint64_t allowed = 0;
        uint64_t used = 0;
        budget->query(budget.context, &allowed, &used);
        // The device counts whole 4 KiB pages, and the driver pads for alignment.
        ASSERT_NEAR(used, hip.used_bytes(), 4 * kKiB * buffers.size());
        ASSERT_LE(used, kBudget);
        ASSERT_EQ(logged_live_bytes(log), used);
      }
    });
    EXPECT_GT(hip.used_bytes(), kBudget / 4 * 3);
  }
  EXPECT_EQ(logged_live_bytes(log), 0);
}

INSTANTIATE_TEST_SUITE_P(, FromBeneath,
                         testing::Values("arena:mode=slabs", "arena:mode=pages", "mempool"),
                         spec_as_name);

using Layers = HipTest;

TEST_F(Layers, ACacheOverDebugLeaksNothingThatItEvicts) {
  const Chain chain = Chain::create("hip+debug:quarantine=0+caching:device_local=*;*;1");
  for (uint64_t i = 1; i <= 20; ++i) chain.allocate({.size = i * kMiB});
  EXPECT_LT(hip.used_bytes(), 40 * kMiB);
  chain.trim();
  EXPECT_EQ(hip.used_bytes(), 0);
}

TEST_F(Layers, DebugGivesTheBlockBackIfItsFillFails) {
  const Chain chain = Chain::create("hip+debug");
  hip.fail_call("hipMemsetD8Async");
  expect_error(LAMINA_DEVICE_ERROR, "hipMemsetD8Async", [&] { chain.allocate({.size = kMiB}); });
  EXPECT_EQ(hip.used_bytes(), 0);
}

TEST_F(Layers, PollingABusyStreamDoesNotEraseTheCauseOfAFailure) {
  const Chain chain = Chain::create("hip+debug");
  const Stream stream = chain.create_stream();
  const Stall stall(stream.get());
  const lamina_block_t block = chain.allocate_block({.size = 64}, stream.get());
  hip.fail_call("hipMemsetD8Async");
  expect_error(LAMINA_DEVICE_ERROR, "hipMemsetD8Async",
               [&] { chain.free_block(block, stream.get()); });
}

TEST_F(Layers, CommonSpellingsOfASizeMeanWhatTheySay) {
  for (const char* size : {"256MiB", "0.25gib", "0256mib", "25%"}) {
    const Chain chain = Chain::create(concat("hip+limit:", size));
    const Buffer all = chain.allocate({.size = 256 * kMiB});
    expect_error(LAMINA_OUT_OF_MEMORY, "limit", [&] { chain.allocate({.size = 1}); });
  }
  expect_error(LAMINA_INVALID_ARGUMENT, "123fb", [] { Chain::create("hip+limit:123fb"); });
}

}  // namespace
}  // namespace lamina::test
