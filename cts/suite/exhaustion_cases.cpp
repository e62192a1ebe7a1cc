// R8. Only device memory runs out here, and only against a `limit` or a probe, never for real.
#include <lamina_test/stall.hpp>

#include "conformance.hpp"

namespace lamina::cts {
namespace {

constexpr uint64_t kBudget = 32 * kMiB;
constexpr uint64_t kPiece = 512 * kKiB;
constexpr uint64_t kLarge = 12 * kMiB;

using R8Failure = Conformance;

class R8Exhaustion : public Conformance {
 protected:
  void SetUp() override {
    const lamina_plugin_t* limit = nullptr;
    if (api().plugin_find("limit", &limit) != LAMINA_OK) {
      GTEST_SKIP() << "exhaustion needs the limit layer: " << api().last_error();
    }
    std::vector<std::string> layers = subject().layers;
    layers.insert(layers.begin(), concat("limit:", kBudget));
    assemble(layers);
    // Otherwise the host's memory would have to run out too. R8Spilling has the cases with a cap.
    if (const auto spill = chain.capability<lamina_spill_table_t>()) {
      spill->set_max(spill.context, 0);
    }
  }

  // Allocates until the chain says that it has run out.
  std::vector<lamina_block_t> exhaust(lamina_stream_t* stream = LAMINA_HOST_STREAM) {
    std::vector<lamina_block_t> blocks;
    lamina_status_t status = LAMINA_OK;
    while (status == LAMINA_OK && blocks.size() * kPiece <= kBudget) {
      lamina_block_t block{};
      status = try_allocate(kPiece, stream, block);
      if (status == LAMINA_OK) blocks.push_back(block);
    }
    EXPECT_TRUE(refused(status, LAMINA_OUT_OF_MEMORY)) << "after " << blocks.size() << " blocks";
    EXPECT_FALSE(blocks.empty());
    return blocks;
  }
};

TEST_F(R8Exhaustion, TheChainRecovers) {
  std::vector<lamina_block_t> blocks = exhaust();
  ASSERT_FALSE(blocks.empty());
  EXPECT_EQ(chain.statistics().device.live_bytes, blocks.size() * kPiece);
  chain.free_block(blocks.back());
  blocks.back() = chain.allocate_block({.size = kPiece});
  free_each(blocks);
  // Whatever the layers have kept must make way for a request of another size.
  free_each(allocate_each({kLarge}));
  EXPECT_TRUE(gives_everything_back());
}

TEST_F(R8Exhaustion, MemoryIsNotStrandedOnAStream) {
  if (!chain.capability<lamina_streams_table_t>()) {
    GTEST_SKIP() << "the chain does not offer " LAMINA_CAPABILITY_STREAMS;
  }
  const Stream maker = chain.create_stream();
  const Stream user = chain.create_stream();
  const std::vector<lamina_block_t> blocks = exhaust(maker.get());
  maker.synchronize();
  std::optional<test::Stall> stall;
  try {
    stall.emplace(user.get(), std::chrono::milliseconds(15));
  } catch (const Error& error) {
    // A driver that cannot stall a stream still has its frees delayed.
    ASSERT_EQ(error.status(), LAMINA_UNSUPPORTED) << error.what();
  }
  lamina_stream_t* other = user.get();
  for (const lamina_block_t& block : blocks) {
    check(api().block_free_after(chain.get(), &block, maker.get(), &other, 1));
  }
  free_each(allocate_each({kLarge}));
}

TEST_F(R8Exhaustion, TheMessageNamesTheRequestAndTheHolders) {
  const Buffer held = chain.allocate({.size = 3 * kKiB});
  lamina_block_t block{};
  ASSERT_EQ(try_allocate(37 * kMiB, LAMINA_HOST_STREAM, block), LAMINA_OUT_OF_MEMORY);
  const std::string message = api().last_error();
  EXPECT_PRED_FORMAT2(testing::IsSubstring, format_size(37 * kMiB), message);
  EXPECT_PRED_FORMAT2(testing::IsSubstring, format_size(3 * kKiB), message);
  for (const Link& link : links) {
    EXPECT_PRED_FORMAT2(testing::IsSubstring, link.chain.info().name, message);
  }
  if (chain.capability<lamina_device_table_t>()) {
    EXPECT_PRED_FORMAT2(testing::IsSubstring, "free", message);
  }
}

TEST_F(R8Exhaustion, TheLargestRequestDoesNotWrapAround) {
  for (const lamina_request_t& request :
       {lamina_request_t{.size = LAMINA_MAX_SIZE}, lamina_request_t{.size = kGiB + 1}}) {
    lamina_block_t block{};
    EXPECT_NE(api().block_allocate(chain.get(), &request, LAMINA_HOST_STREAM, &block), LAMINA_OK);
    EXPECT_STRNE(api().last_error(), "");
  }
  free_each(allocate_each({4096}));
  EXPECT_TRUE(gives_everything_back());
}

TEST_F(R8Failure, LeavesNothingBehind) {
  // A request may take several from beneath; refuse each of them in turn.
  constexpr uint64_t kMostSteps = 64;
  for (const uint64_t size : {4 * kKiB, 4 * kMiB + 1}) {
    lamina_block_t block{};
    lamina_status_t status = LAMINA_OUT_OF_MEMORY;
    for (uint64_t allowed = 0; allowed < kMostSteps; ++allowed) {
      SCOPED_TRACE(concat(size, " bytes, with the driver failing after ", allowed, " blocks"));
      floor().allow_only(allowed);
      status = try_allocate(size, LAMINA_HOST_STREAM, block);
      if (status == LAMINA_OK) break;
      ASSERT_TRUE(refused(status, LAMINA_OUT_OF_MEMORY));
      EXPECT_EQ(chain.statistics().device.live_bytes, 0U);
      ASSERT_TRUE(gives_everything_back());
    }
    ASSERT_EQ(status, LAMINA_OK);
    chain.free_block(block);
    ASSERT_TRUE(gives_everything_back());
  }
}

TEST_F(R8Failure, FreeNeedsNoMemory) {
  const Stream device_stream = any_stream();
  for (lamina_stream_t* stream : {LAMINA_HOST_STREAM, device_stream.get()}) {
    const auto blocks = allocate_each(std::vector<uint64_t>(40, 300), stream);
    Buffer buffer = chain.allocate({.size = 4096}, stream);
    bookkeeping.refuse_all(true);
    // Every other block first, which leaves as many gaps to record as there can be.
    for (const size_t parity : {0, 1}) {
      for (size_t index = parity; index < blocks.size(); index += 2) {
        EXPECT_EQ(api().block_free(chain.get(), &blocks[index], stream), LAMINA_OK)
            << api().last_error();
      }
    }
    buffer.reset();
    bookkeeping.refuse_all(false);
    EXPECT_TRUE(gives_everything_back());
  }
}

}  // namespace
}  // namespace lamina::cts
