#include <lamina_test/layer_test.hpp>
#include <lamina_test/narrow.hpp>
#include <map>

namespace lamina::test {
namespace {

// What holds in both modes.
class Arena : public LayerTest, public testing::WithParamInterface<const char*> {
 protected:
  void SetUp() override { stack(concat("arena:mode=", GetParam())); }
};
INSTANTIATE_TEST_SUITE_P(Modes, Arena, testing::Values("pages", "slabs"),
                         [](const auto& mode) { return mode.param; });

TEST_P(Arena, SplitsAndMerges) {
  const lamina_block_t first = get(300 * kKiB);
  const lamina_block_t second = get(300 * kKiB);
  const lamina_block_t third = get(300 * kKiB);
  EXPECT_EQ(second.span.offset, first.span.offset + 300 * kKiB);
  put(first);
  put(third);
  put(second);
  EXPECT_EQ(place(cycle({.size = 1000 * kKiB})), place(first));
  EXPECT_EQ(spy_.allocations.size(), 1U);
  EXPECT_EQ(counters().hits, 3U);
}

TEST_P(Arena, ReuseOnOneStreamNeedsNoWaitAndNoMemory) {
  const Stream stream = driver_.create_stream();
  const lamina_block_t first = cycle({.size = 40 * kMiB}, stream.get());
  const size_t calls = spy_.allocations.size();
  const Stall stall(stream.get());
  EXPECT_EQ(place(cycle({.size = 40 * kMiB}, stream.get())), place(first));
  EXPECT_EQ(spy_.allocations.size(), calls);
  EXPECT_EQ(chain_.info().device_waits + chain_.info().host_waits, 0U);
}

TEST_P(Arena, AnotherStreamWaitsOnTheDeviceInsteadOfGrowing) {
  const Stream first = driver_.create_stream();
  const Stream second = driver_.create_stream();
  Buffer earlier = chain_.allocate({.size = 8 * kMiB}, first.get());
  const uint64_t held = spy_.bytes;
  Stall stall(first.get());
  earlier.fill(1, first.get());
  earlier.reset();

  const Buffer later = chain_.allocate({.size = 8 * kMiB}, second.get());
  later.fill(2, second.get());
  EXPECT_EQ(spy_.bytes, held);
  EXPECT_EQ(chain_.info().device_waits, 1U);
  EXPECT_EQ(chain_.info().host_waits, 0U);
  stall.release();
  chain_.synchronize();
  std::vector<uint8_t> bytes(later.size());
  later.read(0, bytes.data(), bytes.size());
  EXPECT_EQ(std::count(bytes.begin(), bytes.end(), 2), std::ssize(bytes));
}

TEST_P(Arena, WithOverlapItGrowsInsteadUntilTheOtherStreamHasFinished) {
  stack(concat("arena:overlap=true,mode=", GetParam()));
  const std::array streams = {driver_.create_stream(), driver_.create_stream(),
                              driver_.create_stream()};
  Stall first_busy(streams[0].get());
  cycle({.size = 8 * kMiB}, streams[0].get());
  const lamina_block_t second = get(8 * kMiB, streams[1].get());
  EXPECT_EQ(spy_.bytes, 16 * kMiB);
  EXPECT_FALSE(first_busy.expired());
  first_busy.release();
  streams[0].synchronize();
  cycle({.size = 8 * kMiB}, streams[2].get());
  EXPECT_EQ(spy_.bytes, 16 * kMiB);
  EXPECT_EQ(chain_.info().device_waits, 0U);
  put(second, streams[1].get());
}

TEST_P(Arena, ABlockFreedOnAnotherStreamComesBackOnceThatHasPassed) {
  const Stream stream = driver_.create_stream();
  const lamina_block_t stray = get(12 * kMiB);
  Stall stall(stream.get());
  put(stray, stream.get());
  const lamina_block_t meanwhile = get(12 * kMiB);
  EXPECT_NE(place(meanwhile), place(stray));
  stall.release();
  stream.synchronize();
  EXPECT_EQ(place(cycle({.size = 12 * kMiB})), place(stray));
  put(meanwhile);
}

TEST_P(Arena, OnlyWithoutOverlapDoesAStreamWaitForItsBlockThatAnotherFreed) {
  const Stream owner = driver_.create_stream();
  const Stream other = driver_.create_stream();
  for (const bool overlap : {true, false}) {
    stack(concat("arena:overlap=", overlap ? "true" : "false", ",mode=", GetParam()));
    const lamina_block_t stray = get(12 * kMiB, owner.get());
    owner.synchronize();
    const Stall stall(other.get());
    put(stray, other.get());
    EXPECT_EQ(place(cycle({.size = 12 * kMiB}, owner.get())) == place(stray), !overlap);
    EXPECT_EQ(chain_.info().device_waits, overlap ? 0U : 1U);
  }
}

TEST_P(Arena, FreeMemoryServesOneRequestOfTheWholeBudget) {
  for (const uint64_t budget : {kMiB / 2, 21 * kMiB + 256, 300 * kMiB}) {
    stack(concat("limit:", budget, "+arena:mode=", GetParam()));
    std::vector<lamina_block_t> blocks;
    for (const uint64_t share : {50, 3, 20, 5}) blocks.push_back(get(budget / share));
    for (const lamina_block_t& block : blocks) put(block);
    EXPECT_EQ(try_cycle(budget), LAMINA_OK) << budget;
    EXPECT_EQ(try_cycle(budget + 1), LAMINA_OUT_OF_MEMORY);
    EXPECT_EQ(spy_.bytes, 0U) << "a failure keeps nothing";
  }
}

TEST_P(Arena, TrimStopsAtItsTargetAndSparesLiveBlocks) {
  const Buffer kept = chain_.allocate({.size = 4}, nullptr, "keep");
  std::vector<lamina_block_t> blocks(5);
  for (lamina_block_t& block : blocks) block = get(16 * kMiB);
  for (const lamina_block_t& block : blocks) put(block);
  chain_.trim(50 * kMiB);
  EXPECT_EQ(spy_.bytes, 50 * kMiB);
  chain_.trim();
  EXPECT_EQ(spy_.bytes, 2 * kMiB);
  std::string text(4, ' ');
  kept.read(0, text.data(), text.size());
  EXPECT_EQ(text, "keep");
}

TEST_P(Arena, RandomChurnKeepsBlocksApartAndTheWalkTrue) {
  std::mt19937 random(1);
  const Stream stream = driver_.create_stream();
  std::array<lamina_block_t, 48> blocks{};
  for (int turn = 0; turn < 1500; ++turn) {
    const size_t index = random() % blocks.size();
    lamina_stream_t* owner = index % 2 == 0 ? stream.get() : LAMINA_HOST_STREAM;
    put(blocks[index], owner);
    blocks[index] = get(1 + random() % (uint64_t{1} << (10 + random() % 16)), owner);
    if (turn % 50 != 0) continue;

    std::map<std::pair<uint64_t, uint64_t>, lamina_extent_t> extents;
    uint64_t total = 0;
    for (const lamina_extent_t& extent : walk()) {
      extents[{extent.span.handle, extent.span.offset}] = extent;
      total += extent.span.size;
    }
    ASSERT_EQ(total, spy_.bytes);
    for (const lamina_block_t& block : blocks) {
      if (block.span.size == 0) continue;
      const lamina_extent_t extent = extents.extract(place(block)).mapped();
      ASSERT_EQ(extent.state, LAMINA_EXTENT_LIVE);
      ASSERT_EQ(extent.span.size, align_up(block.span.size, 256));
    }
  }
  stream.synchronize();
  for (const lamina_block_t& block : blocks) put(block);
}

TEST_P(Arena, SurvivesThreads) { churn(2000); }
TEST_P(Arena, SurvivesWithoutBooks) { survive_without_books(concat("arena:mode=", GetParam())); }

class Pages : public LayerTest {
 protected:
  void SetUp() override { stack("arena:mode=pages"); }
};

TEST_F(Pages, IdleOnesMoveToWhereTheyAreNeeded) {
  std::vector<lamina_block_t> blocks(8);
  for (lamina_block_t& block : blocks) block = get(8 * kMiB);
  for (size_t index = 0; index < blocks.size(); index += 2) put(std::exchange(blocks[index], {}));
  blocks.push_back(get(32 * kMiB));
  EXPECT_EQ(spy_.peak_bytes, 64 * kMiB);
  for (const lamina_block_t& block : blocks) put(block);
}

TEST_F(Pages, ALayoutThatRecursMapsNothing) {
  const auto step = [&] {
    const lamina_block_t hole = get(8 * kMiB);
    const lamina_block_t pin = get(2 * kMiB);
    put(hole);
    cycle({.size = 10 * kMiB});
    put(pin);
  };
  step();
  spy_.map_status = LAMINA_DEVICE_ERROR;
  for (int count = 0; count < 10; ++count) step();
  EXPECT_EQ(spy_.peak_bytes, 12 * kMiB);
}

TEST_F(Pages, AMappingInUseIsPassedByInsteadOfAwaited) {
  const Stream stream = driver_.create_stream();
  Stall stall(stream.get());
  Buffer first = chain_.allocate({.size = 2 * kMiB}, stream.get());
  const Buffer pin = chain_.allocate({.size = 2 * kMiB}, stream.get());
  const uint64_t address = first.info().device_address;
  first.fill(1, stream.get());
  first.reset();
  // Takes the first page elsewhere, while the fill is still queued at its old address.
  const Buffer moved = chain_.allocate({.size = 4 * kMiB}, stream.get());
  const Buffer next = chain_.allocate({.size = 2 * kMiB}, stream.get());
  EXPECT_NE(next.info().device_address, address);
  EXPECT_EQ(chain_.info().host_waits, 0U);
  EXPECT_FALSE(stall.expired());
}

TEST_F(Pages, WithOverlapAStreamStillWaitsRatherThanRunOut) {
  stack("limit:8mib+arena:mode=pages,overlap=true");
  const Stream first = driver_.create_stream();
  const Stream second = driver_.create_stream();
  const Stall stall(first.get());
  cycle({.size = 8 * kMiB}, first.get());
  cycle({.size = 8 * kMiB}, second.get());
  EXPECT_EQ(chain_.info().device_waits, 1U);
  EXPECT_EQ(chain_.info().host_waits, 0U);
}

TEST_F(Pages, AFailedMappingLeavesTheBooksWhole) {
  cycle({.size = 4 * kMiB});
  spy_.map_status = LAMINA_DEVICE_ERROR;
  EXPECT_EQ(try_cycle(10 * kMiB), LAMINA_DEVICE_ERROR);
  spy_.map_status = LAMINA_OK;
  EXPECT_EQ(try_cycle(10 * kMiB), LAMINA_OK);
  chain_.trim();
  EXPECT_EQ(spy_.bytes, 0U);
}

TEST_F(Pages, ASmallJobHoldsLittle) {
  std::vector<lamina_block_t> blocks;
  for (const uint64_t size : {3 * kMiB, kKiB, 5 * kMiB, kMiB / 2, 3 * kMiB / 2}) {
    blocks.push_back(get(size));
  }
  EXPECT_EQ(spy_.peak_bytes, 12 * kMiB);
  for (const lamina_block_t& block : blocks) put(block);
}

TEST_F(Pages, FineOnesAreShedWhenTheJobOutgrowsThem) {
  cycle({.size = 100 * kMiB});
  cycle({.size = 400 * kMiB});
  EXPECT_EQ(spy_.peak_bytes, 400 * kMiB);
}

TEST_F(Pages, GrowingBuffersSettleWithLittleWaste) {
  std::vector<lamina_block_t> buffers(64);
  for (uint64_t token = 512; token < 1024; ++token) {
    const uint64_t maps = spy_.maps;
    for (lamina_block_t& buffer : buffers) put(std::exchange(buffer, get(token * 32 * kKiB)));
    if (token > 900) {
      ASSERT_LT(spy_.maps - maps, 32U) << token;
    }
  }
  const uint64_t live = counters().peak_live_bytes;
  EXPECT_LT(spy_.peak_bytes, live + live / 20);
  for (const lamina_block_t& buffer : buffers) put(buffer);
}

TEST_F(Pages, AddressesStayBoundedWhileTheStreamIsNeverIdle) {
  const Stream stream = driver_.create_stream();
  std::mt19937 random(2);
  std::array<lamina_block_t, 16> blocks{};
  uint64_t highest = 0;
  for (int turn = 0; turn < 3000; ++turn) {
    // Short enough to expire, so that the arena's waits end.
    const Stall stall(stream.get(), std::chrono::milliseconds(1));
    lamina_block_t& block = blocks[random() % blocks.size()];
    put(block, stream.get());
    block = get((1 + random() % 64) * kMiB, stream.get());
    highest = std::max(highest, block.span.offset + block.span.size);
  }
  EXPECT_LT(highest, 4 * kGiB) << "about 95 GiB were allocated, with at most 1 GiB live";
  for (const lamina_block_t& block : blocks) put(block, stream.get());
}

TEST_F(Pages, WithoutVirtualMemoryItCutsSlabsAndSaysSo) {
  EXPECT_STREQ(chain_.info().fallbacks, "");
  spy_.hidden.insert(LAMINA_CAPABILITY_VIRTUAL_MEMORY);
  stack("arena:mode=pages");
  EXPECT_THAT(chain_.info().fallbacks, HasSubstr("no virtual memory"));
  cycle({.size = 1});
  EXPECT_EQ(spy_.allocations.back().request.flags, 0U);
}

TEST_F(Pages, BadOptionsAreRefused) {
  EXPECT_THAT(refusal("arena:page=3mib"), HasSubstr("a power of two from 2mib"));
  EXPECT_THAT(refusal("arena:mode=pages,hold=true"), HasSubstr("write mode=slabs"));
}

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

TEST_F(Slabs, IdleOnesGoBackOnlyToSaveARecord) {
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

TEST_F(Slabs, SizesThatCreepUpStopStallingTheDevice) {
  for (uint64_t size = 64; size < 2064; size += 2) cycle({.size = size * kMiB});
  EXPECT_LT(spy_.frees.size(), 300U);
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

TEST_F(Slabs, AnOddLargestBlockLeavesNoSliver) {
  Narrow<kMiB + 8>::register_as_narrow();
  stack("narrow+arena:mode=slabs");
  cycle({.size = kMiB});
  EXPECT_EQ(spy_.bytes, kMiB);
}

TEST_F(Slabs, OneAboveSplitIsNotAwaitedToSaveARecord) {
  stack("arena:mode=slabs,split=32mib");
  const Stream stream = driver_.create_stream();
  const Stall stall(stream.get());
  cycle({.size = 64 * kMiB}, stream.get());
  cycle({.size = 40 * kMiB}, stream.get());
  EXPECT_EQ(spy_.frees.size(), 0U);
}

}  // namespace
}  // namespace lamina::test
