// A region is tiled by ranges, which split when a block is cut and merge when it comes back.
#pragma once

#include <lamina/lamina.h>

#include <lamina/host_memory.hpp>

namespace lamina::arena {

class Heap;
struct Range;

// A slab, or a stretch of address space. All of its ranges are in the order of one stream.
struct Region {
  lamina_block_t base{};
  Heap* heap = nullptr;
  lamina_stream_t* stream = nullptr;
  Range* first = nullptr;
  uint64_t birth = 0;  // older regions have lower numbers
};

// What each of the arena's cookies points to.
struct Record {
  Region* region;  // NULL for a block that was passed through
};

struct Range : Record {
  enum class State : uint8_t {
    kLive,
    kFree,
    kDelayed,  // freed on another stream than its region's, and not yet ordered behind that
  };
  struct Links {
    Range* left;
    Range* right;
    uint64_t largest;  // in an AgeTree, of this subtree
  };

  uint64_t end() const { return offset + size; }
  bool is_free() const { return state == State::kFree; }
  bool is_whole_free_region() const { return is_free() && before == nullptr && after == nullptr; }

  uint64_t offset;
  uint64_t size;
  Range* before;
  Range* after;
  State state;
  Links links;  // while free: its place in an index
};

using RangePool = RecordPool<Range>;

// An index of free ranges has `insert`, `erase`, and `resize`, which moves a range's ends without
// changing its neighbours.

// Cuts the first `size` bytes off a free range that is longer, as a live range.
template <class Index>
Range* cut_front(RangePool& pool, Index& index, Range* free, uint64_t size) {
  Range* front =
      pool.make(Record{free->region}, free->offset, size, free->before, free, Range::State::kLive);
  (free->before != nullptr ? free->before->after : free->region->first) = front;
  free->before = front;
  index.resize(free, free->offset + size, free->size - size);
  return front;
}

// Makes the first `size` bytes of a free range live.
template <class Index>
Range* cut(RangePool& pool, Index& index, Range* free, uint64_t size) {
  if (size != free->size) return cut_front(pool, index, free, size);
  index.erase(free);
  free->state = Range::State::kLive;
  return free;
}

inline void remove(RangePool& pool, Range* range) {
  (range->before != nullptr ? range->before->after : range->region->first) = range->after;
  if (range->after != nullptr) range->after->before = range->before;
  pool.recycle(range);
}

// Frees a range, and returns the free range that it has become part of. Needs no memory.
template <class Index>
Range* merge(RangePool& pool, Index& index, Range* range) {
  Range* before = range->before != nullptr && range->before->is_free() ? range->before : nullptr;
  Range* after = range->after != nullptr && range->after->is_free() ? range->after : nullptr;
  if (before == nullptr && after == nullptr) {
    range->state = Range::State::kFree;
    index.insert(range);
    return range;
  }
  const uint64_t offset = before != nullptr ? before->offset : range->offset;
  const uint64_t end = after != nullptr ? after->end() : range->end();
  Range* kept = after != nullptr ? after : before;
  if (before != nullptr && after != nullptr) {
    index.erase(before);
    remove(pool, before);
  }
  remove(pool, range);
  index.resize(kept, offset, end - offset);
  return kept;
}

// Makes `size` bytes at `offset`, within a free range, live.
template <class Index>
Range* cut_at(RangePool& pool, Index& index, Range* free, uint64_t offset, uint64_t size) {
  if (offset == free->offset) return cut(pool, index, free, size);
  Range* gap = cut_front(pool, index, free, offset - free->offset);
  try {
    Range* range = cut(pool, index, free, size);
    merge(pool, index, gap);
    return range;
  } catch (...) {
    merge(pool, index, gap);
    throw;
  }
}

}  // namespace lamina::arena
