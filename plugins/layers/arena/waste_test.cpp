// The stated bound on waste, and the right values of patterns that are known to be hard.
#include <lamina_test/layer_test.hpp>

namespace lamina::test {
namespace {

class Waste : public LayerTest {
 protected:
  struct Live {
    lamina_block_t block;
    lamina_stream_t* stream;
  };

  void open_streams(size_t count) {
    streams_.resize(count);
    for (Stream& stream : streams_) stream = driver_.create_stream();
  }
  void add(uint64_t size, size_t stream = 0) {
    live_.push_back({get(size, streams_[stream].get()), streams_[stream].get()});
  }
  void remove(size_t index) {
    put(live_[index].block, live_[index].stream);
    live_.erase(live_.begin() + static_cast<ptrdiff_t>(index));
  }
  void remove_all() {
    while (!live_.empty()) remove(live_.size() - 1);
  }
  double waste() const {
    return static_cast<double>(spy_.peak_bytes) / static_cast<double>(counters().peak_live_bytes) -
           1;
  }
  void TearDown() override {
    remove_all();
    LayerTest::TearDown();
  }

  std::vector<Stream> streams_;
  std::vector<Live> live_;
};

class RandomWaste : public Waste, public testing::WithParamInterface<unsigned> {};
INSTANTIATE_TEST_SUITE_P(Seeds, RandomWaste, testing::Range(0U, 12U));

// The seed also draws the number of streams, the sizes and the order in which blocks die.
TEST_P(RandomWaste, StaysWithinTheStatedBound) {
  stack("arena:mode=pages");
  std::mt19937_64 random(GetParam());
  open_streams(size_t{1} << GetParam() % 6);
  const size_t most_live = 4 << random() % 4;
  const uint64_t largest = 4 * kGiB / most_live;
  const bool oldest_dies = random() % 2 == 0;
  for (int turn = 0; turn < 400; ++turn) {
    if (live_.size() == most_live) remove(oldest_dies ? 0 : random() % live_.size());
    // Sizes drift, so that no layout recurs.
    const uint64_t limit = largest / 2 + largest / 2 * (turn % 100) / 100;
    add(1 + random() % (limit >> random() % 3), random() % streams_.size());
  }
  constexpr uint64_t kPage = 8 * kMiB;
  const uint64_t peak = counters().peak_live_bytes;
  EXPECT_LE(spy_.peak_bytes, peak + peak / 10 + 2 * kPage * streams_.size());
}

class KnownWaste : public Waste, public testing::WithParamInterface<const char*> {
 protected:
  void SetUp() override { stack(concat("arena:mode=", GetParam())); }
};
INSTANTIATE_TEST_SUITE_P(Modes, KnownWaste, testing::Values("pages", "slabs"),
                         [](const auto& mode) { return mode.param; });

TEST_P(KnownWaste, AServerWithAStreamForEachRequest) {
  open_streams(32);
  std::mt19937_64 random(1);
  for (int request = 0; request < 500; ++request) {
    add(16 * kMiB + random() % (496 * kMiB), random() % streams_.size());
    if (live_.size() > 8) remove(random() % 8);
  }
  // Slabs cannot join free ranges, so their waste depends more on the sizes that were drawn.
  EXPECT_LE(waste(), GetParam() == std::string_view("pages") ? 0.25 : 0.35);
}

TEST_P(KnownWaste, LargeBlocksAndThenSmallOnes) {
  open_streams(1);
  for (int round = 0; round < 2; ++round) {
    for (int count = 0; count < 32; ++count) add(64 * kMiB);
    remove_all();
    for (int count = 0; count < 4096; ++count) add(kMiB / 2);
    remove_all();
  }
  EXPECT_LE(waste(), 0.05);
}

TEST_P(KnownWaste, ASurvivorBetweenTwoHugeBlocks) {
  open_streams(1);
  add(2 * kGiB);
  remove_all();
  add(2 * kMiB);
  add(2 * kGiB);
  EXPECT_LE(waste(), 0.05);
}

TEST_P(KnownWaste, AWorkspaceOnEachSideStream) {
  open_streams(9);
  for (size_t side = 1; side < streams_.size(); ++side) {
    add(4 * kGiB);
    remove(live_.size() - 1);
    add(2 * kMiB, side);
  }
  EXPECT_LE(waste(), 0.10);
}

}  // namespace
}  // namespace lamina::test
