// Threads allocate on one stream and free on another, through two chains under one budget, while
// others trim and capture. Every block's contents are checked on the device just before its free.
#include <cmath>
#include <deque>
#include <lamina/guards.hpp>
#include <lamina_test/layer_test.hpp>

namespace lamina::test {
namespace {

using namespace std::chrono_literals;

constexpr uint64_t kLargestBlock = 64 * kMiB;
constexpr uint64_t kMostLiveBytes = 160 * kMiB;
constexpr const char* kBudget = "limit:384mib";
constexpr int kWorkers = 4;
constexpr int kTurns = 600;
constexpr size_t kRegisteredStreams = 4;
constexpr size_t kStreams = 6;

struct Block {
  const Chain* chain;
  lamina_block_t block;
  lamina_stream_t* stream;
  uint32_t stamp;
};

// The words that carry a block's stamp: its ends, and the start of each page and of each of its
// first small blocks. Blocks that overlap therefore stamp some of the same memory.
std::vector<lamina_span_t> stamped_words(const lamina_block_t& block) {
  const uint64_t start = position(block);
  std::vector<lamina_span_t> words = {slice(block.span, block.span.size - 4, 4)};
  for (uint64_t offset = 0; offset < block.span.size;) {
    words.push_back(slice(block.span, offset, 4));
    offset = align_up(start + offset + 1, offset < kKiB ? 256 : 2 * kMiB) - start;
  }
  return words;
}

// What the threads share. `mutex` protects `live`.
struct Scene {
  Scene(const Chain& driver, const char* layers)
      : base(driver.extend(kBudget)), chains{base.extend(layers), base.extend(layers)} {
    for (size_t index = 0; index < kStreams; ++index) {
      if (index < kRegisteredStreams) {
        streams.push_back(registered.emplace_back(base.create_stream()).get());
        continue;
      }
      void* native = nullptr;
      check(natives->create_stream(natives.context, &native));
      streams.push_back(borrowed.emplace_back(base.get(), native).get());
    }
  }
  ~Scene() {
    api().chain_synchronize(base.get());
    for (const BorrowedStream& each : borrowed) {
      natives->destroy_stream(natives.context, each.get()->native);
    }
  }

  Chain base;
  std::array<Chain, 2> chains;
  Capability<lamina_streams_table_t> natives = base.capability<lamina_streams_table_t>();
  Capability<lamina_transfer_table_t> transfer = base.capability<lamina_transfer_table_t>();
  std::deque<Stream> registered;
  std::deque<BorrowedStream> borrowed;
  std::vector<lamina_stream_t*> streams;

  std::mutex mutex;
  std::vector<Block> live;
  std::atomic<uint64_t> live_bytes{0};
  std::atomic<uint32_t> last_stamp{0};
  std::atomic<uint64_t> capture_edges{0};  // odd while a capture may be under way
  std::atomic<uint64_t> checked_words{0};
  std::atomic<uint64_t> refused_outside_capture{0};
};

// Orders and waits through the driver, as a host would, so that Lamina learns nothing from it.
class Worker {
 public:
  Worker(Scene& scene, int seed) : scene_(scene), random_(seed) {
    check(scene.natives->create_event(scene.natives.context, &event_));
  }
  Worker(const Worker&) = delete;
  Worker& operator=(const Worker&) = delete;
  ~Worker() { scene_.natives->destroy_event(scene_.natives.context, event_); }

  void take_turn() {
    if (random_() % 16 == 0) {
      check(api().stream_call(
          any_stream(), [](void*) { std::this_thread::sleep_for(1ms); }, nullptr));
    }
    allocate();
    if (random_() % 4 != 0) free_any();
    if (expected_.size() > kResultWords / 2) compare();
  }

  bool free_any() {
    std::unique_lock lock(scene_.mutex);
    if (scene_.live.empty()) return false;
    std::swap(scene_.live[random_() % scene_.live.size()], scene_.live.back());
    const Block freed = scene_.live.back();
    scene_.live.pop_back();
    lock.unlock();

    lamina_stream_t* reader = random_() % 2 == 0 ? freed.stream : any_stream();
    check(scene_.natives->record_event(scene_.natives.context, event_, freed.stream->native));
    check(scene_.natives->wait_event(scene_.natives.context, event_, reader->native));
    for (const lamina_span_t& word : stamped_words(freed.block)) {
      const lamina_span_t result = slice(results_span_, 4 * expected_.size(), 4);
      check(scene_.transfer->copy(scene_.transfer.context, &word, &result, reader));
      expected_.push_back(freed.stamp);
    }
    lamina_chain_t* chain = freed.chain->get();
    check(random_() % 2 == 0
              ? api().block_free(chain, &freed.block, reader)
              : api().block_free_after(chain, &freed.block, freed.stream, &reader, 1));
    scene_.live_bytes -= freed.block.span.size;
    return true;
  }

  void compare() {
    check(scene_.natives->synchronize_device(scene_.natives.context));
    std::vector<uint32_t> found(expected_.size());
    const lamina_span_t results = slice(results_span_, 0, 4 * found.size());
    if (!found.empty())
      check(scene_.transfer->read(scene_.transfer.context, &results, found.data()));
    EXPECT_TRUE(found == expected_) << "a block lost its contents";
    scene_.checked_words += expected_.size();
    expected_.clear();
  }

 private:
  static constexpr size_t kResultWords = 2048;

  lamina_stream_t* any_stream() { return scene_.streams[random_() % kStreams]; }

  void allocate() {
    const double exponent = std::uniform_real_distribution(8.0, 27.0)(random_);
    const auto size = std::min(align_up(std::llround(std::exp2(exponent)), 4), kLargestBlock);
    while ((scene_.live_bytes += size) > kMostLiveBytes) {
      scene_.live_bytes -= size;
      if (!free_any()) return;
      if (expected_.size() > kResultWords / 2) compare();
    }
    Block made{&scene_.chains[random_() % 2], {}, any_stream(), ++scene_.last_stamp};
    const lamina_request_t request{.size = size};
    const uint64_t edges = scene_.capture_edges;
    const auto status = api().block_allocate(made.chain->get(), &request, made.stream, &made.block);
    if (status == LAMINA_OUT_OF_MEMORY) {
      if (edges % 2 == 0 && edges == scene_.capture_edges) ++scene_.refused_outside_capture;
      scene_.live_bytes -= size;
      return;
    }
    check(status);
    for (const lamina_span_t& word : stamped_words(made.block)) {
      check(scene_.transfer->fill(scene_.transfer.context, &word, made.stamp, 4, made.stream));
    }
    const std::lock_guard lock(scene_.mutex);
    scene_.live.push_back(made);
  }

  Scene& scene_;
  std::mt19937_64 random_;
  void* event_ = nullptr;
  Buffer results_ = scene_.base.driver().allocate({.size = 4 * kResultWords});
  lamina_span_t results_span_ = results_.info().span;
  std::vector<uint32_t> expected_;
};

class Threads : public LayerTest {
 protected:
  // Returns how many requests were refused though no capture was under way.
  uint64_t stress(const char* layers) {
    Scene scene(base_, layers);
    {
      std::atomic<bool> done = false;
      const std::jthread trimming([&] {
        for (size_t turn = 0; !done; std::this_thread::sleep_for(20ms)) {
          scene.chains[turn++ % 2].trim();
        }
      });
      const std::jthread capturing([&] {
        for (; !done; std::this_thread::sleep_for(15ms)) capture(scene);
      });
      std::vector<std::jthread> workers;
      workers.reserve(kWorkers);
      for (int seed = 0; seed < kWorkers; ++seed)
        workers.emplace_back([&, seed] { work(scene, seed); });
      workers.clear();
      done = true;
    }
    Worker last(scene, kWorkers);
    while (last.free_any()) last.compare();
    for (const Chain& chain : scene.chains) chain.trim();
    EXPECT_EQ(scene.base.statistics().device.held_bytes, 0U);
    EXPECT_GT(scene.checked_words, uint64_t{kWorkers} * kTurns);
    return scene.refused_outside_capture;
  }

 private:
  static void work(Scene& scene, int seed) {
    Worker worker(scene, seed);
    for (int turn = 0; turn < kTurns; ++turn) worker.take_turn();
    worker.compare();
  }

  // As a host does for a graph: a pool and a stream that last for one capture.
  static void capture(Scene& scene) {
    const Chain pool = scene.chains[0].extend("arena:hold=true");
    const Stream stream = pool.create_stream();
    ++scene.capture_edges;
    {
      const CaptureScope scope(pool.get());
      const lamina_request_t request{.size = kMiB};
      lamina_block_t block{};
      api().block_allocate(pool.get(), &request, stream.get(), &block);
      std::this_thread::sleep_for(2ms);
      pool.free_block(block, stream.get());
    }
    ++scene.capture_edges;
  }
};

// The budget is more than twice the live bytes, so only what pins whole slabs may run out.
TEST_F(Threads, Caching) { EXPECT_EQ(stress("caching"), 0U); }
TEST_F(Threads, Pages) { EXPECT_EQ(stress("arena:mode=pages"), 0U); }
TEST_F(Threads, PagesThatOverlap) { EXPECT_EQ(stress("arena:mode=pages,overlap=true"), 0U); }
TEST_F(Threads, Slabs) { stress("arena:mode=slabs+caching"); }
TEST_F(Threads, Pools) { EXPECT_EQ(stress("mempool"), 0U); }

}  // namespace
}  // namespace lamina::test
