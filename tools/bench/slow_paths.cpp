// Whether a call costs more in a large heap, or among many streams, on a job that never settles.
#include <fmt/format.h>

#include <algorithm>
#include <lamina/host.hpp>
#include <random>

#include "benchmarks.hpp"

namespace lamina::bench {
namespace {

constexpr uint64_t kLargestBlock = 512 * kMiB;
constexpr int kTurns = 20'000;
// Heaps are compared at the same age. A younger one is still growing, and calls the driver more.
constexpr size_t kWarmUpTurnsPerBlock = 64;

// Each turn frees a block at random, and allocates one of another size on any stream.
double ns_per_call(const std::string& spec, uint64_t live_bytes, size_t stream_count) {
  const Chain chain = Chain::create(spec);
  std::vector<Stream> streams(stream_count);
  for (Stream& stream : streams) stream = chain.create_stream();
  std::mt19937_64 random(1);
  std::vector<std::pair<lamina_block_t, lamina_stream_t*>> live(2 * live_bytes / kLargestBlock);
  const auto replace = [&](size_t index) {
    auto& [block, stream] = live[index];
    chain.free_block(block, stream);
    stream = streams[random() % streams.size()].get();
    block = chain.allocate_block({.size = 1 + random() % kLargestBlock}, stream);
  };
  for (size_t index = 0; index < live.size(); ++index) replace(index);
  const size_t warm_up_turns = std::max<size_t>(kTurns, kWarmUpTurnsPerBlock * live.size());
  for (size_t turn = 0; turn < warm_up_turns; ++turn) replace(random() % live.size());

  const Stopwatch watch;
  for (int turn = 0; turn < kTurns; ++turn) replace(random() % live.size());
  const double ns = watch.ns() / (2 * kTurns);
  for (const auto& [block, stream] : live) chain.free_block(block, stream);
  return ns;
}

}  // namespace

void run_slow_paths(const std::string& chain) {
  fmt::print("{:>9} {:>8} {:>9}\n", "Live GiB", "Streams", "ns/call");
  for (const auto& [gib, streams] : {std::pair{80, 1}, {800, 1}, {8, 300}, {8, 3000}}) {
    fmt::print("{:>9} {:>8} {:>9.0f}\n", gib, streams, ns_per_call(chain, gib * kGiB, streams));
  }
}

}  // namespace lamina::bench
