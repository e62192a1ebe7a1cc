// A segment is tiled by ranges, which split when a block is cut and merge when it comes back.
#pragma once

#include <lamina/lamina.h>

#include <lamina/host_memory.hpp>
#include <lamina/list.hpp>

namespace lamina::arena {

struct Segment;
struct StreamHeap;

// What each of the arena's cookies points to.
struct Record {
  Segment* segment;  // NULL for a block that was passed through
};

struct Range : Record {
  enum class State : uint8_t {
    kLive,
    kFree,
    kDelayed,  // freed on another stream than its segment's, and queued with the loader
  };
  struct Links {
    Range* left;
    Range* right;
    // In an AgeTree, the largest range of this subtree, and a copy of the segment's birth. The
    // copy saves a cache miss at each level.
    uint64_t largest;
    uint64_t birth;
  };

  uint64_t end() const { return offset + size; }
  bool is_free() const { return state == State::kFree; }
  bool is_whole_segment() const { return before == nullptr && after == nullptr; }

  uint64_t offset;
  uint64_t size;
  Range* before;
  Range* after;
  State state;
  // While it is free, its place in an index.
  uint32_t bin;
  Links links;
};

// A slab, or a stretch of address space. Its owner's lock protects it, and its free ranges are in
// that owner's indexes. The owner changes only while the segment is idle, under the heap's lock
// too.
struct Segment {
  Segment(HostMemory memory, StreamHeap& first_owner) : owner(&first_owner), records(memory) {}

  bool is_idle() const { return first->is_free() && first->is_whole_segment(); }
  // Starts it off as one free range, which is in no index yet.
  void tile(uint64_t size) {
    first = records.make(Record{this}, uint64_t{0}, size, nullptr, nullptr, Range::State::kFree);
  }

  lamina_block_t base{};
  StreamHeap* owner;
  Range* first = nullptr;
  RecordPool<Range> records;
  uint64_t birth = 0;     // older segments have lower numbers
  Link<Segment> in_heap;  // under the heap's lock
};

// An index of free ranges has `insert`, `erase`, and `resize`, which moves a range's ends without
// changing its neighbours.

// Cuts the first `size` bytes off a free range that is longer, as a live range.
template <class Index>
Range* cut_front(Index& index, Range* free, uint64_t size) {
  Range* front = free->segment->records.make(Record{free->segment}, free->offset, size,
                                             free->before, free, Range::State::kLive);
  (free->before != nullptr ? free->before->after : free->segment->first) = front;
  free->before = front;
  index.resize(free, free->offset + size, free->size - size);
  return front;
}

// Makes the first `size` bytes of a free range live.
template <class Index>
Range* cut(Index& index, Range* free, uint64_t size) {
  if (size != free->size) return cut_front(index, free, size);
  index.erase(free);
  free->state = Range::State::kLive;
  return free;
}

inline void remove(Range* range) {
  (range->before != nullptr ? range->before->after : range->segment->first) = range->after;
  if (range->after != nullptr) range->after->before = range->before;
  range->segment->records.recycle(range);
}

// Frees a range, and returns the free range that it has become part of. Needs no memory.
template <class Index>
Range* merge(Index& index, Range* range) {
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
    remove(before);
  }
  remove(range);
  index.resize(kept, offset, end - offset);
  return kept;
}

// Makes `size` bytes at `offset`, within a free range, live.
template <class Index>
Range* cut_at(Index& index, Range* free, uint64_t offset, uint64_t size) {
  if (offset == free->offset) return cut(index, free, size);
  Range* gap = cut_front(index, free, offset - free->offset);
  try {
    Range* range = cut(index, free, size);
    merge(index, gap);
    return range;
  } catch (...) {
    merge(index, gap);
    throw;
  }
}

}  // namespace lamina::arena
