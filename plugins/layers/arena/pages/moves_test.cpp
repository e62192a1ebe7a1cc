// What the heap does once it has to move pages often.
#include <lamina_test/layer_test.hpp>
#include <latch>

namespace lamina::test {
namespace {

class FrequentMoves : public LayerTest {
 protected:
  void SetUp() override { stack("arena:mode=pages"); }

  // Each stream has 32 blocks of 64 KiB to 64 MiB, and replaces them in turn. Returns the number of
  // calls that mapped pages in the second half of the turns.
  uint64_t replace_blocks(size_t stream_count, size_t turns, unsigned seed = 1) {
    constexpr size_t kBlocks = 32;
    std::vector<Stream> streams(stream_count);
    for (Stream& stream : streams) stream = driver_.create_stream();
    std::vector<lamina_block_t> blocks(kBlocks * stream_count);
    const auto stream_of = [&](size_t index) { return streams[index % stream_count].get(); };
    std::mt19937_64 random(seed);
    uint64_t maps_at_half = 0;
    for (size_t turn = 0; turn < turns; ++turn) {
      if (turn == turns / 2) maps_at_half = spy_.maps;
      lamina_block_t& block = blocks[turn % blocks.size()];
      put(block, stream_of(turn));
      const uint64_t least = 64 * kKiB << random() % 10;
      block = get(least + random() % least, stream_of(turn));
    }
    for (size_t index = 0; index < blocks.size(); ++index) put(blocks[index], stream_of(index));
    return spy_.maps - maps_at_half;
  }
};

// On `host` it makes 2,900 such calls, and 5,700 if each stream always takes its own pages first.
TEST_F(FrequentMoves, StreamsTakeWhatOthersSpareInsteadOfShufflingTheirOwn) {
  EXPECT_LT(replace_blocks(4, 100'000), 4000U);
}

TEST_F(FrequentMoves, TheHeapGrowsSoonerWhileOtherThreadsAwaitTheDriver) {
  static constexpr int kOthers = 7;
  static thread_local bool must_wait = false;
  const auto maps_beside_others = [&](bool others_wait) {
    stack("arena:mode=pages");
    std::latch others_are_ready(kOthers);
    std::latch finished(1);
    const auto wait = [&] {
      others_are_ready.count_down();
      finished.wait();
    };
    spy_.on_call = [&] {
      if (std::exchange(must_wait, false)) wait();
      return LAMINA_OK;
    };
    std::vector<std::jthread> others(kOthers);
    for (std::jthread& other : others) {
      other = std::jthread([&] {
        const Stream stream = driver_.create_stream();
        must_wait = others_wait;
        const Buffer buffer = chain_.allocate({.size = kKiB}, stream.get());
        if (!others_wait) wait();
      });
    }
    others_are_ready.wait();
    const uint64_t maps = replace_blocks(4, 3000);
    finished.count_down();
    others.clear();
    spy_.on_call = nullptr;
    return maps;
  };
  const uint64_t usual_maps = maps_beside_others(false);
  EXPECT_LT(maps_beside_others(true), usual_maps * 85 / 100);
}

TEST_F(FrequentMoves, ThreadsTradePagesAndLoseNone) {
  std::vector<std::jthread> threads(4);
  for (unsigned seed = 0; seed < threads.size(); ++seed) {
    threads[seed] = std::jthread([this, seed] { replace_blocks(2, 4000, seed); });
  }
  threads.clear();
  EXPECT_EQ(counters().live_bytes, 0U);
  chain_.trim();
  EXPECT_EQ(spy_.bytes, 0U);
  EXPECT_EQ(spy_.mappings, 0U);
}

}  // namespace
}  // namespace lamina::test
