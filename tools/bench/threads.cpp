// Eight threads, each churning 64 blocks on a stream of its own.
#include <fmt/format.h>

#include <atomic>
#include <latch>
#include <mutex>
#include <thread>

#include "benchmarks.hpp"
#include "contenders.hpp"

namespace lamina::bench {
namespace {

constexpr uint32_t kThreads = 8;
constexpr auto kWarmUp = std::chrono::milliseconds(500);
constexpr auto kMeasured = std::chrono::milliseconds(500);

struct Rate {
  double calls_per_second;
  uint64_t footprint;
};

Rate churn(const Rig& rig, const Allocator& allocator) {
  const uint64_t before = rig.used_bytes();
  std::atomic<uint64_t> calls{0};
  std::atomic<bool> stop{false};
  std::atomic<bool> failed{false};
  std::string cause;  // empty for a peer
  std::mutex setting_up;
  std::latch ready(kThreads + 1);
  const auto work = [&](uint64_t seed) {
    constexpr size_t kBlocks = 64;
    const std::vector<uint64_t> sizes = random_sizes(seed, 4099, 512, 4 * kMiB);
    std::unique_lock lock(setting_up);
    void* stream = allocator.make_stream();
    lock.unlock();
    ready.arrive_and_wait();
    std::array<void*, kBlocks> blocks{};
    for (size_t turn = 0; !stop; calls += 2 * kBlocks) {
      for (void*& block : blocks) {
        if (block != nullptr) allocator.free(block, 0, 0, stream);
        block = allocator.malloc(sizes[turn++ % sizes.size()], 0, stream);
        if (block == nullptr && !failed.exchange(true)) cause = lamina_last_error();
      }
    }
  };
  std::vector<std::thread> threads;
  threads.reserve(kThreads);
  for (uint32_t index = 0; index < kThreads; ++index) threads.emplace_back(work, index);
  ready.arrive_and_wait();
  std::this_thread::sleep_for(kWarmUp);
  const uint64_t calls_before = calls;
  const Stopwatch watch;
  std::this_thread::sleep_for(kMeasured);
  const double rate = static_cast<double>(calls - calls_before) * 1e9 / watch.ns();
  stop = true;
  for (std::thread& thread : threads) thread.join();
  if (failed) throw std::runtime_error("an allocation failed. " + cause);
  return {rate, rig.used_bytes() - before};
}

}  // namespace

void compare_under_threads(const std::vector<std::string>& only) {
  fmt::print("{:<18} {:>16} {:>12}\n", "Allocator", "Million calls/s", "Held at end");
  size_t ran = 0;
  for (const Contender& contender : contenders(only)) {
    const auto rate = in_child<Rate>(contender, &churn);
    if (!rate) continue;
    fmt::print("{:<18} {:>16.2f} {:>12}\n", contender.name, rate->calls_per_second / 1e6,
               format_size(rate->footprint));
    ++ran;
  }
  check_enough_ran(ran, only);
}

}  // namespace lamina::bench
