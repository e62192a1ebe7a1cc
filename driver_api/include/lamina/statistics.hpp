// The counting behind an allocator's `query_statistics`.
#pragma once

#include <lamina/lamina.h>

#include <algorithm>
#include <lamina/block.hpp>

namespace lamina {

// Not thread-safe: update it under the lock that guards the allocator's state. Imported memory is
// left out, as the contract asks.
class Statistics {
 public:
  // `block` goes to the caller. A hit needed nothing from beneath.
  void allocated(const lamina_block_t& block, bool hit) {
    if (imported(block)) return;
    lamina_counters_t& counters = of(block.memory_type);
    ++(hit ? counters.hits : counters.misses);
    counters.live_bytes += block.span.size;
    counters.peak_live_bytes = std::max(counters.peak_live_bytes, counters.live_bytes);
  }
  void freed(const lamina_block_t& block) {
    if (imported(block)) return;
    lamina_counters_t& counters = of(block.memory_type);
    ++counters.frees;
    counters.live_bytes -= block.span.size;
  }

  // `block` came from beneath, or went back.
  void acquired(const lamina_block_t& block) {
    if (!imported(block)) acquired(block.memory_type, block.span.size);
  }
  void released(const lamina_block_t& block) {
    if (!imported(block)) released(block.memory_type, block.span.size);
  }
  void acquired(uint32_t memory_type, uint64_t bytes) {
    lamina_counters_t& counters = of(memory_type);
    counters.held_bytes += bytes;
    counters.peak_held_bytes = std::max(counters.peak_held_bytes, counters.held_bytes);
  }
  void released(uint32_t memory_type, uint64_t bytes) { of(memory_type).held_bytes -= bytes; }

  uint64_t held_bytes() const { return totals_.device.held_bytes + totals_.host.held_bytes; }

  void query(uint32_t flags, lamina_statistics_t& out) {
    for (lamina_counters_t* counters : {&totals_.device, &totals_.host}) {
      counters->allocations = counters->hits + counters->misses;
    }
    out = totals_;
    if ((flags & LAMINA_STATISTICS_RESET_PEAKS) == 0) return;
    for (lamina_counters_t* counters : {&totals_.device, &totals_.host}) {
      counters->peak_live_bytes = counters->live_bytes;
      counters->peak_held_bytes = counters->held_bytes;
    }
  }

 private:
  static bool imported(const lamina_block_t& block) {
    return (block.flags & LAMINA_REQUEST_IMPORT) != 0;
  }
  lamina_counters_t& of(uint32_t memory_type) {
    return has_all(memory_type, LAMINA_MEMORY_DEVICE_LOCAL) ? totals_.device : totals_.host;
  }

  lamina_statistics_t totals_{};
};

}  // namespace lamina
