// The pointer API among many live blocks: time, pauses and the size of the bookkeeping.
#include <fmt/format.h>
#include <malloc.h>

#include <algorithm>
#include <cmath>
#include <lamina/host.hpp>

#include "benchmarks.hpp"

namespace lamina::bench {
namespace {

void* allocate(uint64_t size) {
  void* pointer = lamina_malloc(size, 0, nullptr);
  if (pointer == nullptr) throw std::runtime_error(lamina_last_error());
  return pointer;
}

double host_bytes() {
  const struct mallinfo2 heap = mallinfo2();
  return static_cast<double>(heap.uordblks + heap.hblkhd);
}

// The best of several runs, since only noise makes one slower.
double churn_ns_per_call(const std::vector<uint64_t>& sizes) {
  constexpr size_t kTurns = 4000;
  std::array<void*, 64> blocks{};
  double best = INFINITY;
  for (int run = 0; run < 5; ++run) {
    const Stopwatch watch;
    for (size_t turn = 0; turn < kTurns; ++turn) {
      for (size_t index = 0; index < blocks.size(); ++index) blocks[index] = allocate(sizes[index]);
      for (void* block : blocks) lamina_free(block, 0, 0, nullptr);
    }
    best = std::min(best, watch.ns() / (2 * kTurns * blocks.size()));
  }
  return best;
}

}  // namespace

void run_at_scale(const std::string& chain) {
  setenv("LAMINA_CHAIN", chain.c_str(), 1);
  const std::vector<uint64_t> sizes = random_sizes(1, 4099, 256, 8 * kKiB);
  lamina_free(allocate(1), 0, 0, nullptr);
  fmt::print("{:>12} {:>14} {:>17} {:>18}\n", "Live blocks", "Churn ns/call", "Longest call ms",
             "Host bytes/block");
  size_t live = 0;
  for (const size_t wanted : {size_t{1'000}, size_t{1'000'000}}) {
    const double bytes_before = host_bytes();
    const auto added = static_cast<double>(wanted - live);
    double longest_ns = 0;
    for (; live < wanted; ++live) {
      const Stopwatch watch;
      allocate(sizes[live % sizes.size()]);
      longest_ns = std::max(longest_ns, watch.ns());
    }
    const double bytes_per_block = (host_bytes() - bytes_before) / added;
    fmt::print("{:>12} {:>14.1f} {:>17.2f} {:>18.0f}\n", live, churn_ns_per_call(sizes),
               longest_ns / 1e6, bytes_per_block);
  }
}

}  // namespace lamina::bench
