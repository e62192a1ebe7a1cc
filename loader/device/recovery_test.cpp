// The second try after running out (R8), while another thread is giving memory back.
#include <lamina/plugin.hpp>
#include <lamina_test/failure.hpp>
#include <lamina_test/stall.hpp>
#include <semaphore>
#include <thread>

namespace lamina::test {
namespace {

// Long enough for another thread to run out meanwhile.
constexpr std::chrono::milliseconds kSlowCall{200};

// A driver with room for one block, whose free takes as long as one that waits for the device.
class OneBlock {
 public:
  static inline std::counting_semaphore<> frees_begun{0};

  explicit OneBlock(const lamina_create_info_t& /*info*/) {}

  lamina_status_t allocate(const lamina_request_t& request, lamina_stream_t* /*stream*/,
                           lamina_block_t& out) {
    out = {.span = {.size = request.size}, .memory_type = LAMINA_MEMORY_DEVICE_LOCAL};
    return taken_.exchange(true) ? LAMINA_OUT_OF_MEMORY : LAMINA_OK;
  }
  lamina_status_t free(const lamina_block_t& /*block*/, lamina_stream_t* /*stream*/) {
    frees_begun.release();
    std::this_thread::sleep_for(kSlowCall);
    taken_ = false;
    return LAMINA_OK;
  }
  lamina_status_t query_heap(uint32_t index, lamina_heap_t& out) {
    out = {.memory_type = LAMINA_MEMORY_DEVICE_LOCAL,
           .allowed_usage = LAMINA_USAGE_DEFAULT,
           .max_allocation_size = kGiB};
    return index == 0 ? LAMINA_OK : LAMINA_OUT_OF_RANGE;
  }
  void query_statistics(uint32_t /*flags*/, lamina_statistics_t& /*out*/) {}
  lamina_capability_t query_capability(const char* /*id*/) { return {}; }

 private:
  std::atomic<bool> taken_{false};
};

TEST(Recovery, WaitsForAFreeThatIsInTheDriver) {
  static constexpr auto kPlugin = describe<OneBlock>(LAMINA_PLUGIN_DRIVER, "one-block", "");
  check(api().plugin_register(&kPlugin));
  const Chain chain = Chain::create("one-block");
  const lamina_block_t block = chain.allocate_block({.size = kMiB});
  const std::jthread freeing([&] { chain.free_block(block); });
  OneBlock::frees_begun.acquire();
  EXPECT_EQ(chain.allocate({.size = 2 * kMiB}).size(), 2 * kMiB);
}

TEST(Recovery, WaitsForAnotherThreadsTrim) {
  const Chain chain = Chain::create("host+limit:2mib");
  const Stream user = chain.create_stream();
  const Stall stall(user.get(), kSlowCall);
  const lamina_block_t block = chain.allocate_block({.size = 2 * kMiB});
  lamina_stream_t* other = user.get();
  check(api().block_free_after(chain.get(), &block, LAMINA_HOST_STREAM, &other, 1));
  const std::jthread trimming([&] { chain.trim(); });
  std::this_thread::sleep_for(kSlowCall / 4);
  EXPECT_EQ(chain.allocate({.size = kMiB}).size(), kMiB);
}

}  // namespace
}  // namespace lamina::test
