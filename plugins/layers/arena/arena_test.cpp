#include <deque>
#include <lamina_test/background.hpp>
#include <lamina_test/layer_test.hpp>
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
TEST_P(Arena, SurvivesWithoutBookkeeping) {
  survive_without_bookkeeping(concat("arena:mode=", GetParam()));
}

TEST_P(Arena, AFreeRangeOfAnotherStreamServesBeforeItRunsOut) {
  stack(concat("limit:2mib+arena:mode=", GetParam()));
  const Stream owner = driver_.create_stream();
  const Stream other = driver_.create_stream();
  const Buffer pin = chain_.allocate({.size = 256}, owner.get());
  Buffer earlier = chain_.allocate({.size = kMiB}, owner.get());
  Stall stall(owner.get());
  earlier.fill(1, owner.get());
  earlier.reset();

  const Buffer later = chain_.allocate({.size = kMiB}, other.get());
  later.fill(2, other.get());
  EXPECT_FALSE(stall.expired());
  stall.release();
  chain_.synchronize();
  std::vector<uint8_t> bytes(later.size());
  later.read(0, bytes.data(), bytes.size());
  EXPECT_EQ(std::count(bytes.begin(), bytes.end(), 2), std::ssize(bytes));
}

TEST_P(Arena, ARequestThatCannotFitTakesNothingOnTheWay) {
  stack(concat("limit:8gib+arena:mode=", GetParam()));
  EXPECT_EQ(try_cycle(10 * kGiB), LAMINA_OUT_OF_MEMORY);
  EXPECT_EQ(spy_.peak_bytes, 0U);
}

TEST_P(Arena, ClosedStreamsShareTheirSurvivorsMemory) {
  std::deque<Buffer> results;
  for (int request = 0; request < 200; ++request) {
    results.push_back(chain_.allocate({.size = 256}, chain_.create_stream().get()));
  }
  EXPECT_LE(spy_.peak_bytes, 8 * kMiB);
}

TEST_P(Arena, ADriverCallHoldsUpNoOtherStream) {
  const Stream slow = driver_.create_stream();
  const Stream other = driver_.create_stream();
  cycle({.size = 4 * kKiB}, other.get());
  Barrier in_driver;
  std::atomic<bool> first = true;
  spy_.on_call = [&] {
    if (first.exchange(false)) in_driver.pass();
    return LAMINA_OK;
  };
  std::jthread growing([&] { cycle({.size = 64 * kMiB}, slow.get()); });
  in_driver.await_arrival();
  Background meanwhile([&] { cycle({.size = 4 * kKiB}, other.get()); });
  EXPECT_TRUE(meanwhile.finished()) << "a warm call";
  // This one needs the driver too. The test would hang here if it had to wait.
  cycle({.size = 16 * kMiB}, other.get());
  in_driver.open();
  growing.join();
  spy_.on_call = nullptr;
}

}  // namespace
}  // namespace lamina::test
