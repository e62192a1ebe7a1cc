// R8's last stage, on chains that offer LAMINA_CAPABILITY_SPILL. A `limit` stands for the device.
#include <lamina/guards.hpp>
#include <lamina_test/stall.hpp>

#include "conformance.hpp"

namespace lamina::cts {
namespace {

constexpr uint64_t kDeviceBudget = 16 * kMiB;
constexpr uint64_t kFiller = 3 * kMiB;
constexpr uint64_t kOversized = kDeviceBudget + kMiB;
constexpr uint64_t kCap = 48 * kMiB;

class R8Spilling : public WithTransfer {
 protected:
  void SetUp() override {
    WithTransfer::SetUp();
    if (IsSkipped()) return;
    if (!chain.capability<lamina_spill_table_t>() || chain.capability<lamina_hold_table_t>()) {
      GTEST_SKIP() << "the chain does not offer " LAMINA_CAPABILITY_SPILL;
    }
    std::vector<std::string> layers = subject().layers;
    layers.insert(layers.begin(), concat("limit:", kDeviceBudget));
    assemble(layers);
    spill = chain.capability<lamina_spill_table_t>();
    spill->set_max(spill.context, kCap);
  }

  lamina_spill_statistics_t spilled(uint32_t flags = 0) const {
    lamina_spill_statistics_t statistics{};
    spill->query(spill.context, flags, &statistics);
    return statistics;
  }

  // The last of the blocks is the first that was spilled.
  std::vector<lamina_block_t> overflow() const {
    std::vector<lamina_block_t> blocks;
    while (blocks.size() * kFiller <= kDeviceBudget &&
           (blocks.empty() || !is_spilled(blocks.back()))) {
      blocks.push_back(chain.allocate_block({.size = kFiller}));
    }
    EXPECT_TRUE(is_spilled(blocks.back())) << "after " << blocks.size() << " blocks";
    return blocks;
  }

  Capability<lamina_spill_table_t> spill;
};

TEST_F(R8Spilling, ASpilledBlockIsMarkedAndOtherwiseLikeAnyOther) {
  const std::vector<lamina_block_t> blocks = overflow();
  ASSERT_GT(blocks.size(), 1U);
  EXPECT_EQ(blocks.back().memory_type, blocks.front().memory_type);
  EXPECT_EQ(blocks.back().host_address != nullptr, blocks.front().host_address != nullptr);
  EXPECT_EQ(blocks.back().device_address != 0, blocks.front().device_address != 0);
  for (size_t index = 0; index < blocks.size(); ++index) {
    fill(blocks[index].span, static_cast<uint8_t>(index + 1));
  }
  for (size_t index = 0; index < blocks.size(); ++index) {
    EXPECT_TRUE(holds(blocks[index].span, static_cast<uint8_t>(index + 1)));
  }
  copy(blocks.back().span, blocks.front().span, LAMINA_HOST_STREAM);
  EXPECT_TRUE(holds(blocks.front().span, static_cast<uint8_t>(blocks.size())));
  free_each(blocks);
}

TEST_F(R8Spilling, ABufferIsMarkedAndKeepsItsBytes) {
  const Bytes bytes = pattern(kOversized);
  const Buffer buffer = chain.allocate({.size = kOversized}, LAMINA_HOST_STREAM, bytes.data());
  EXPECT_EQ(buffer.subspan(100).info().placement, LAMINA_PLACEMENT_SPILLED);
  EXPECT_EQ(chain.allocate({.size = 100}).info().placement, 0U);
  EXPECT_TRUE(same_bytes(contents(buffer), bytes));
}

TEST_F(R8Spilling, IdleMemoryAndTheHostsCallbacksComeFirst) {
  free_each(allocate_each({kFiller, kFiller, kFiller}));
  Buffer dispensable = chain.allocate({.size = 12 * kMiB});
  EXPECT_EQ(dispensable.info().placement, 0U);
  const lamina_reclaim_fn drop = [](void* buffer, const lamina_request_t*) {
    static_cast<Buffer*>(buffer)->reset();
    return 1U;
  };
  check(api().reclaim_callback_add(chain.get(), drop, &dispensable));
  EXPECT_EQ(chain.allocate({.size = 11 * kMiB}).info().placement, 0U);
  check(api().reclaim_callback_remove(chain.get(), drop, &dispensable));
  EXPECT_EQ(spilled().allocations, 0U);
}

TEST_F(R8Spilling, ItIsCountedButInNoBudget) {
  const std::vector<lamina_block_t> blocks = allocate_each({kOversized, 1000});
  const lamina_spill_statistics_t during = spilled();
  EXPECT_EQ(during.allocations, 1U);
  EXPECT_GE(during.live_bytes, kOversized);
  EXPECT_GE(during.held_bytes, during.live_bytes);
  EXPECT_EQ(during.max_bytes, kCap);
  const lamina_statistics_t statistics = chain.statistics();
  EXPECT_EQ(statistics.device.live_bytes, kOversized + 1000);
  EXPECT_EQ(statistics.device.spilled_bytes, during.held_bytes);
  EXPECT_EQ(statistics.host.live_bytes, 0U);
  EXPECT_LT(driver().statistics().device.live_bytes, kOversized);
  const auto budget = chain.capability<lamina_budget_table_t>();
  uint64_t allowed = 0;
  uint64_t used = 0;
  budget->query(budget.context, &allowed, &used);
  EXPECT_LT(used, kOversized);

  free_each(blocks);
  ASSERT_TRUE(gives_everything_back());
  budget->query(budget.context, &allowed, &used);
  EXPECT_EQ(used, 0U);
  EXPECT_EQ(chain.statistics().device.peak_live_bytes, kOversized + 1000);
  EXPECT_EQ(chain.statistics().device.peak_spilled_bytes, during.held_bytes);
  EXPECT_EQ(spilled(LAMINA_STATISTICS_RESET_PEAKS).peak_live_bytes, during.live_bytes);
  EXPECT_EQ(spilled().peak_held_bytes, 0U);
}

TEST_F(R8Spilling, PastTheCapTheErrorIsTheOrdinaryOneAndSaysWhatWasSpilled) {
  const std::vector<lamina_block_t> blocks = allocate_each({kOversized, kOversized});
  const std::string live = format_size(spilled().live_bytes);
  lamina_block_t block{};
  ASSERT_EQ(try_allocate(kOversized, LAMINA_HOST_STREAM, block), LAMINA_OUT_OF_MEMORY);
  const std::string message = api().last_error();
  for (const std::string& part : {std::string("spilled"), live, format_size(kCap)}) {
    EXPECT_PRED_FORMAT2(testing::IsSubstring, part, message);
  }
  EXPECT_LE(spilled().peak_held_bytes, kCap);
  free_each(blocks);
  free_each(allocate_each({kCap - 4 * kMiB}));
}

TEST_F(R8Spilling, WhenThePressureEndsNewBlocksAreOnTheDevice) {
  for (int round = 0; round < 2; ++round) {
    free_each(overflow());
    EXPECT_EQ(chain.allocate({.size = kMiB}).info().placement, 0U);
  }
  EXPECT_TRUE(gives_everything_back());
}

TEST_F(R8Spilling, AFreedBlockIsNotReusedUnderRunningWork) {
  if (!chain.capability<lamina_streams_table_t>()) {
    GTEST_SKIP() << "the chain does not offer " LAMINA_CAPABILITY_STREAMS;
  }
  const Stream stream = chain.create_stream();
  // The later rounds meet whatever the layer has kept from the earlier ones.
  for (int round = 0; round < 3; ++round) {
    const lamina_block_t first = chain.allocate_block({.size = kOversized}, stream.get());
    std::optional<test::Stall> stall;
    try {
      stall.emplace(stream.get(), std::chrono::milliseconds(15));
    } catch (const Error& error) {
      // A driver that cannot stall a stream still has work queued at the free.
      ASSERT_EQ(error.status(), LAMINA_UNSUPPORTED) << error.what();
    }
    fill(slice(first.span, 0, 4096), 1, stream.get());
    chain.free_block(first, stream.get());
    const lamina_block_t second = chain.allocate_block({.size = kOversized});
    fill(slice(second.span, 0, 4096), 2);
    stream.synchronize();
    EXPECT_TRUE(holds(slice(second.span, 0, 4096), 2));
    chain.free_block(second);
  }
}

TEST_F(R8Spilling, ExportedMemoryDoesNotSpill) {
  const lamina_request_t request{.size = kOversized,
                                 .usage = LAMINA_USAGE_DEFAULT | LAMINA_USAGE_SHARING_EXPORT};
  lamina_block_t block{};
  EXPECT_TRUE(refused(api().block_allocate(chain.get(), &request, LAMINA_HOST_STREAM, &block),
                      LAMINA_OUT_OF_MEMORY));
}

TEST_F(R8Spilling, GraphsDoNotSpill) {
  lamina_block_t block{};
  {
    const CaptureScope capture(chain.get());
    EXPECT_TRUE(refused(try_allocate(kOversized, LAMINA_HOST_STREAM, block), LAMINA_OUT_OF_MEMORY));
  }
  const Chain pool = chain.extend("arena:hold=true");
  const lamina_request_t request{.size = kOversized};
  EXPECT_TRUE(refused(api().block_allocate(pool.get(), &request, LAMINA_HOST_STREAM, &block),
                      LAMINA_OUT_OF_MEMORY));
  EXPECT_EQ(spilled().allocations, 0U);
}

TEST_F(R8Spilling, OnlyTheLoaderAsksForIt) {
  lamina_block_t block{};
  for (const lamina_request_t& request :
       {lamina_request_t{.size = 1, .may_spill = 1}, {.size = 1, .flags = LAMINA_REQUEST_SPILL}}) {
    EXPECT_TRUE(refused(api().block_allocate(chain.get(), &request, LAMINA_HOST_STREAM, &block),
                        LAMINA_INVALID_ARGUMENT));
  }
  // What the loader has resolved can still be asked for.
  const lamina_request_t asked{.size = 1};
  lamina_request_t resolved{};
  ASSERT_NE(api().chain_query_compatibility(chain.get(), &asked, &resolved), 0U);
  chain.free_block(chain.allocate_block(resolved));
}

}  // namespace
}  // namespace lamina::cts
