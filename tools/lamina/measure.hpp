// What one chain holds, and how long it takes, as a trace is played through it.
#pragma once

#include <lamina_traces/trace.hpp>
#include <optional>

#include "address_map.hpp"
#include "progress.hpp"

namespace lamina::cli {

using traces::Moment;
using traces::Trace;

// Each failure trims the whole chain, so a replay gives up after this many.
inline constexpr uint64_t kMaxFailures = 1000;

struct LiveBlock {
  uint64_t size;
  Moment allocated_at;
  uint32_t stack;
};

// The state of a chain just after it refused a request.
struct Failure {
  Moment moment = 0;
  uint64_t size = 0;
  uint32_t stack = 0;
  uint64_t live_bytes = 0;
  uint64_t held_bytes = 0;
  uint64_t idle_in_pools = 0;
  uint64_t largest_free_range = 0;
  std::vector<LiveBlock> largest_blocks;
  std::string message;
};

// What to watch during the first pass.
struct Observation {
  uint64_t events_per_point = 0;    // of the timeline; 0 for none
  std::vector<Moment> map_moments;  // sorted
  size_t stretches_per_map = 0;
};

struct PlayOptions {
  uint32_t passes = 1;
  uint64_t max_failures = kMaxFailures;
  Observation observation;
};

struct ChainResult {
  std::string spec;
  uint64_t peak_footprint = 0;
  uint64_t peak_spilled = 0;
  std::optional<double> waste;  // unless an allocation failed or spilled, or nothing was live
  uint64_t failed_allocations = 0;
  bool gave_up = false;
  double ns_per_call = 0;  // of the last pass
  double first_pass_ms = 0;
  uint64_t driver_allocations = 0;  // both of the last pass
  uint64_t driver_frees = 0;
  std::optional<Failure> first_failure;
  std::optional<uint64_t> min_capacity;
  // For a job that ran out: whether the chain would have got further in the same memory.
  std::optional<bool> fits_where_it_ran_out;
  std::vector<uint64_t> timeline;  // the highest footprint within each point
  std::vector<AddressMap> maps;

  // A budget sees neither a driver's rounding, which is let pass, nor what a vendor's pool keeps.
  bool fits(std::optional<uint64_t> capacity) const {
    return failed_allocations == 0 &&
           peak_footprint - peak_footprint / 100 <= capacity.value_or(UINT64_MAX);
  }
};

// `chain` is new. The result has no `spec` yet. The request that killed the job is played too.
ChainResult play(const Trace& trace, Chain chain, const PlayOptions& options, Progress& progress);

// The least capacity in which no allocation fails or spills, by bisection.
std::optional<uint64_t> find_min_capacity(const Trace& trace, const std::string& spec,
                                          uint32_t passes, Progress& progress);

// The `count` largest, largest first.
std::vector<LiveBlock> largest_live_blocks(const Trace& trace, Moment moment, size_t count);

}  // namespace lamina::cli
