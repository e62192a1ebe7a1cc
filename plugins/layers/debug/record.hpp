// All that is known of one allocation.
#pragma once

#include <lamina/stacks.h>

#include <bitset>
#include <lamina/list.hpp>

#include "placement.hpp"

namespace lamina::debug {

enum class Stage {
  kLive,
  kPending,      // freed, but it cannot be checked until the device is done with it
  kQuarantined,  // freed, and its guards have been checked or a scan of them is queued
  kReleased,     // back with the upstream; remembered so that a second free can be explained
};

// The stretches that hold a pattern: the guards, and the block itself once it is freed.
enum Part : uint8_t { kFront, kBack, kBody, kPartCount };
using Parts = std::bitset<kPartCount>;
inline constexpr Parts kGuards{1 << kFront | 1 << kBack};
inline constexpr Parts kAllParts{(1 << kPartCount) - 1};

struct Record {
  uint64_t serial = 0;
  Placement placement;
  lamina_stack_t allocated_by = LAMINA_NO_STACK;
  lamina_stack_t freed_by = LAMINA_NO_STACK;
  uint32_t heap = 0;
  Stage stage = Stage::kLive;

  Parts painted;           // and so to be checked; a finding clears its part, so it is made once
  bool body_owed = false;  // freed on a stream that could not be used then
  uint32_t queued_scans = 0;

  lamina_fence_t fence{};  // after the latest fill or free
  uint64_t tick = 0;       // when that fence was marked, on the ledger's clock
  Link<Record> link;       // in the queue of its stage

  const lamina_block_t& block() const { return placement.block; }
  bool imported() const { return (block().flags & LAMINA_REQUEST_IMPORT) != 0; }
  lamina_span_t span_of(size_t part) const {
    return part == kFront ? placement.front() : part == kBack ? placement.back() : block().span;
  }
};

// What waits for a fence queues by stream, so that one slow stream does not hold up the others.
inline constexpr size_t kLanes = 16;
inline size_t lane_of(const lamina_stream_t* stream) {
  return stream == nullptr ? 0 : 1 + stream->index % (kLanes - 1);
}

}  // namespace lamina::debug
