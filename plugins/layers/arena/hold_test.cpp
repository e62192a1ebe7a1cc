// What a graph's private pool needs of the arena: blocks at their old places, and a way to let go.
#include <gtest/gtest.h>

#include <lamina/host.hpp>
#include <lamina_test/stall.hpp>

namespace lamina {
namespace {

class Hold : public testing::TestWithParam<std::tuple<uint64_t, const char*>> {
 protected:
  static uint64_t block_size() { return std::get<0>(GetParam()); }
  lamina_block_t allocate_at(const lamina_span_t& place) {
    return pool.allocate_block(
        {.size = place.size, .flags = LAMINA_REQUEST_PLACED, .place = &place}, stream.get());
  }
  lamina_block_t allocate(uint64_t size) {
    return pool.allocate_block({.size = size}, stream.get());
  }
  void free(const lamina_block_t& block) { pool.free_block(block, stream.get()); }
  uint64_t held() { return pool.statistics().device.held_bytes; }

  Chain shared = Chain::create("hip+arena:mode=pages");
  Chain pool = shared.extend(concat("arena:hold=true,mode=", std::get<1>(GetParam())));
  Stream stream = shared.create_stream();
};

TEST_P(Hold, ABlockComesBackToItsPlace) {
  const uint64_t size = block_size();
  free(allocate(4 * size));
  const lamina_block_t first = allocate(size);
  const lamina_block_t second = allocate(size);
  EXPECT_THROW(allocate_at(second.span), Error);
  free(first);
  free(second);
  pool.trim();
  const uint64_t before = held();

  const lamina_block_t again = allocate_at(second.span);
  EXPECT_EQ(again.device_address, second.device_address);
  EXPECT_THROW(allocate_at(slice(first.span, 0, 2 * size)), Error);
  const lamina_block_t gap = allocate_at(first.span);
  EXPECT_EQ(gap.device_address, first.device_address);
  const lamina_block_t other = allocate(size);
  EXPECT_GE(other.device_address, second.device_address + size);
  EXPECT_EQ(held(), before);
  for (const lamina_block_t& block : {again, gap, other}) free(block);
}

TEST_P(Hold, RefusesAPlaceThatIsNotItsOwn) {
  const lamina_block_t foreign = shared.allocate_block({.size = block_size()});
  shared.free_block(foreign);
  EXPECT_THROW(allocate_at(foreign.span), Error);
  EXPECT_THROW(pool.allocate_block({.size = 1, .flags = LAMINA_REQUEST_PLACED}), Error);
}

TEST_P(Hold, LetsGoOfIdleSlabsOnlyWhenTold) {
  EXPECT_FALSE(shared.capability<lamina_hold_table_t>());
  const lamina_block_t kept = allocate(block_size());
  const uint64_t needed = held();
  free(allocate(64 * kMiB));
  pool.trim();
  EXPECT_GE(held(), needed + 64 * kMiB);
  const auto hold = pool.capability<lamina_hold_table_t>();
  check(hold->release_idle(hold.context));
  EXPECT_EQ(held(), needed);
  free(kept);
}

TEST_P(Hold, APlaceThatNothingServesIsRefused) {
  const lamina_block_t block = allocate(block_size());
  free(block);
  lamina_request_t request{
      .size = block_size(), .flags = LAMINA_REQUEST_PLACED, .place = &block.span};
  EXPECT_THROW(shared.allocate_block(request), Error);
  request.flags |= LAMINA_REQUEST_DEDICATED;
  EXPECT_THROW(pool.allocate_block(request), Error);
}

TEST_P(Hold, AMisalignedPlaceIsRefused) {
  const lamina_block_t block = allocate(block_size());
  free(block);
  EXPECT_THROW(allocate_at(slice(block.span, 64, 256)), Error);
  const lamina_span_t odd = slice(block.span, 256, 256);
  EXPECT_THROW(pool.allocate_block(
                   {.size = 256, .alignment = 512, .flags = LAMINA_REQUEST_PLACED, .place = &odd}),
               Error);
}

// A graph's replays go on using a block after its free.
TEST_P(Hold, KeepsABlockOfAnyAlignment) {
  const lamina_block_t block =
      pool.allocate_block({.size = block_size(), .alignment = 4 * kMiB}, stream.get());
  EXPECT_EQ(block.device_address % (4 * kMiB), 0U);
  const uint64_t before = held();
  free(block);
  EXPECT_EQ(held(), before);
}

TEST_P(Hold, ReusesABlockOfAnyAlignment) {
  const lamina_request_t request{.size = block_size(), .alignment = 4 * kMiB};
  const lamina_block_t first = pool.allocate_block(request, stream.get());
  free(first);
  const uint64_t before = held();
  const lamina_block_t second = pool.allocate_block(request, stream.get());
  EXPECT_EQ(second.device_address, first.device_address);
  EXPECT_EQ(held(), before);
  free(second);
}

// The stall stands for a launch of the graph, which comes after every fence that the pool has.
TEST_P(Hold, LetsGoOnlyAfterLaunchesThatAreStillRunning) {
  const auto hold = pool.capability<lamina_hold_table_t>();
  for (const bool destroyed : {false, true}) {
    free(allocate(block_size()));
    stream.synchronize();
    const test::Stall launch(stream.get(), std::chrono::milliseconds(100));
    if (destroyed) {
      pool.reset();
    } else {
      check(hold->release_idle(hold.context));
    }
    EXPECT_EQ(shared.statistics().device.live_bytes, 0U);
    EXPECT_TRUE(launch.expired()) << destroyed;
  }
}

INSTANTIATE_TEST_SUITE_P(SmallAndLarge, Hold,
                         testing::Combine(testing::Values(1000, 3 * kMiB),
                                          testing::Values("pages", "slabs")));

}  // namespace
}  // namespace lamina
