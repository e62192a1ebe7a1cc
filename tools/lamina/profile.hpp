// What a trace shows by itself, whatever the chain.
#pragma once

#include <map>

#include "measure.hpp"

namespace lamina::cli {

// The blocks of one call stack that are live at the peak.
struct StackShare {
  uint32_t stack = 0;
  uint64_t bytes = 0;
  uint64_t blocks = 0;
};

// Largest first. Empty if the trace has no stacks.
std::vector<StackShare> stacks_at_peak(const Trace& trace, size_t count);

struct Tally {
  uint64_t blocks = 0;
  uint64_t bytes_at_peak = 0;
};

// Class n holds the values from 2^n up to 2^(n+1).
inline constexpr int kNeverFreed = -1;
using SizeAndLifetime = std::pair<int, int>;

struct Profile {
  std::vector<uint64_t> live;      // the highest within each point of the timeline
  std::vector<uint64_t> reserved;  // likewise; empty if the trace does not say
  std::vector<uint64_t> live_at_maps;
  std::map<SizeAndLifetime, Tally> classes;
};

Profile make_profile(const Trace& trace, const Observation& observation);

}  // namespace lamina::cli
