// All that is known of one allocation.
#pragma once

#include <array>
#include <lamina/list.hpp>

#include "placement.hpp"

namespace lamina::debug {

struct CallStack {
  static constexpr int kMaxFrames = 32;

  std::array<void*, kMaxFrames> frames{};
  int depth = 0;
};

enum class Stage {
  kLive,
  kPending,      // freed, but the device may still be using it
  kQuarantined,  // freed and idle, and its guards have been checked
  kReleased,     // back with the upstream; remembered so that a second free can be explained
};

struct Record {
  uint64_t serial = 0;
  Placement placement;
  CallStack stack;
  uint32_t heap = 0;
  Stage stage = Stage::kLive;

  // Which patterns are there to be checked. A finding clears its flag, so that it is made once.
  bool front_painted = false;
  bool back_painted = false;
  bool body_painted = false;
  bool body_owed = false;  // freed on a stream that could not be used then

  lamina_fence_t fence{};  // after the latest fill or free
  uint64_t tick = 0;       // when that fence was marked, on the ledger's clock
  Link<Record> link;       // in the queue of its stage

  const lamina_block_t& block() const { return placement.block; }
  bool imported() const { return (block().flags & LAMINA_REQUEST_IMPORT) != 0; }
};

}  // namespace lamina::debug
