#include <lamina_test/layer_test.hpp>
#include <lamina_test/narrow.hpp>

namespace lamina::test {
namespace {

class Slabs : public LayerTest {
 protected:
  void SetUp() override { stack("arena:mode=slabs"); }
};

TEST_F(Slabs, TheOldestThatFitsIsUsed) {
  const lamina_block_t older = get(40 * kMiB);
  const lamina_block_t exact = get(20 * kMiB);
  put(older);
  put(exact);
  EXPECT_EQ(place(cycle({.size = 20 * kMiB})), place(older));
}

TEST_F(Slabs, IdleOnesGoBackOnlyToAvoidANewPeak) {
  const lamina_block_t first = get(20 * kMiB);
  const lamina_block_t second = get(20 * kMiB);
  const lamina_block_t third = get(20 * kMiB);
  put(second);
  put(first);
  put(third);
  cycle({.size = 30 * kMiB});
  ASSERT_EQ(spy_.frees.size(), 2U);
  EXPECT_EQ(place(spy_.frees[0].block), place(second)) << "the longest idle goes first";
  EXPECT_EQ(spy_.peak_bytes, 60 * kMiB);
}

TEST_F(Slabs, AmongManyStreamsIdleOnesGoBackInBatches) {
  std::vector<Stream> streams(256);
  for (Stream& stream : streams) {
    stream = driver_.create_stream();
    cycle({.size = 256}, stream.get());
  }
  chain_.trim();
  std::vector<uint64_t> held_mib;
  for (uint64_t size = 100; size <= 110; size += 2) {
    cycle({.size = size * kMiB});
    held_mib.push_back(spy_.bytes / kMiB);
  }
  EXPECT_THAT(held_mib, testing::ElementsAre(100, 202, 104, 210, 318, 110));
}

TEST_F(Slabs, SizesThatCreepUpStopStallingTheDevice) {
  for (uint64_t size = 64; size < 2064; size += 2) cycle({.size = size * kMiB});
  EXPECT_LT(spy_.frees.size(), 300U);
}

TEST_F(Slabs, WithASplitSizesThatCreepUpGetNoSpareRoom) {
  stack("arena:mode=slabs,split=4gib");
  for (uint64_t size = 64; size <= 1064; size += 2) cycle({.size = size * kMiB});
  EXPECT_EQ(spy_.peak_bytes, 1064 * kMiB);
}

TEST_F(Slabs, ABlockAboveSplitHasASlabToItself) {
  stack("arena:mode=slabs,split=32mib");
  const lamina_block_t large = cycle({.size = 64 * kMiB});
  EXPECT_EQ(place(cycle({.size = 62 * kMiB})), place(large));
  EXPECT_EQ(spy_.allocations.size(), 1U);
  const lamina_block_t smaller = get(40 * kMiB);
  EXPECT_EQ(spy_.bytes, 40 * kMiB);
  put(smaller);
}

TEST_F(Slabs, WithSplitNoneEveryBlockHasASlabToItself) {
  stack("limit:22mib+arena:split=none,hold=true");
  cycle({.size = 20 * kMiB});
  const Buffer first = chain_.allocate({.size = 256});
  const Buffer second = chain_.allocate({.size = 256});
  EXPECT_NE(first.info().span.handle, second.info().span.handle);
  EXPECT_EQ(try_cycle(256), LAMINA_OUT_OF_MEMORY);
}

TEST_F(Slabs, AnOddLargestBlockLeavesNoSliver) {
  Narrow<kMiB + 8>::register_as_narrow();
  stack("narrow+arena:mode=slabs");
  cycle({.size = kMiB});
  EXPECT_EQ(spy_.bytes, kMiB);
}

TEST_F(Slabs, OneAboveSplitIsNotAwaitedToAvoidANewPeak) {
  stack("arena:mode=slabs,split=32mib");
  const Stream stream = driver_.create_stream();
  const Stall stall(stream.get());
  cycle({.size = 64 * kMiB}, stream.get());
  cycle({.size = 40 * kMiB}, stream.get());
  EXPECT_EQ(spy_.frees.size(), 0U);
}

TEST_F(Slabs, ASmallBlockDoesNotPinAHugeSlab) {
  const Stream side = driver_.create_stream();
  for (lamina_stream_t* stream : {LAMINA_HOST_STREAM, side.get()}) {
    cycle({.size = kGiB});
    const Buffer survivor = chain_.allocate({.size = 2 * kMiB}, stream);
    chain_.trim();
    EXPECT_LE(spy_.bytes, 32 * kMiB);
  }
}

TEST_F(Slabs, NearTheCapLargeBlocksStopSharing) {
  stack("limit:1gib+arena:mode=slabs");
  cycle({.size = 800 * kMiB});
  // Cut from that slab, this would leave no room for the next.
  const Buffer survivor = chain_.allocate({.size = 100 * kMiB});
  EXPECT_EQ(try_cycle(900 * kMiB), LAMINA_OK);
}

TEST_F(Slabs, ALooserCapDoesNotHideTheOneBeneathIt) {
  stack("limit:1gib+limit+arena:mode=slabs");
  cycle({.size = 800 * kMiB});
  const Buffer survivor = chain_.allocate({.size = 100 * kMiB});
  EXPECT_EQ(try_cycle(900 * kMiB), LAMINA_OK);
}

// The other stream may be in a collective that waits for a rank which waits for this thread.
TEST_F(Slabs, WithRoomToSpareTheHostNeverWaitsForAnotherStream) {
  const Stream collective = driver_.create_stream();
  const Stream stream = driver_.create_stream();
  cycle({.size = 20 * kMiB}, collective.get());
  const Stall stall(collective.get());
  for (uint64_t size = 32; size < 256; size += 32) cycle({.size = size * kMiB}, stream.get());
  EXPECT_FALSE(stall.expired());
}

}  // namespace
}  // namespace lamina::test
