// What the benchmarks replay: recorded jobs, and seeded patterns that are hard on an allocator.
#pragma once

#include <cstdint>
#include <lamina_traces/trace.hpp>
#include <string>
#include <vector>

namespace lamina::bench {

// Every block is freed by the end, so the events can be played repeatedly.
struct Workload : traces::Trace {
  std::string name;
};

// Spread evenly over the logarithm.
std::vector<uint64_t> random_sizes(uint64_t seed, size_t count, uint64_t least, uint64_t most);

Workload recorded(const std::string& path);
// Each distinct size is multiplied by a factor of its own, from 0.5 to 2.
Workload rescaled(const Workload& original, uint64_t seed);
// 64 equal buffers that are each replaced by a slightly larger one at every step, as in a KV cache.
Workload growing_in_step(uint64_t bytes_per_token, uint64_t first_token, uint64_t last_token);
// The same, but each buffer has a size and a rate of its own.
Workload growing_apart(uint64_t seed);
// All sizes are shrunk alike, to about that peak.
Workload shrunk(const Workload& original, uint64_t peak_live_bytes);
// Blocks from 256 bytes to 3 MiB that die in random order, with at most 10 MiB live.
Workload small_churn(uint64_t seed);

}  // namespace lamina::bench
