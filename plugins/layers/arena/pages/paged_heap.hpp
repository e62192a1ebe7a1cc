// The arena with virtual memory. Each stream places blocks in address ranges of its own, and idle
// pages move to where they are needed.
#pragma once

#include "heap.hpp"
#include "pages/backing.hpp"

namespace lamina::arena {

class PagedHeap final : public Heap {
 public:
  PagedHeap(Context& context, const lamina_heap_t& description, uint32_t index,
            const lamina_pages_t& pages);
  ~PagedHeap();

  bool allocate_warm(const lamina_request_t& request, lamina_stream_t* stream,
                     lamina_block_t& out) override;
  lamina_status_t free(Range* range, uint64_t bytes, lamina_stream_t* stream) override;
  lamina_status_t release_idle(uint64_t target_bytes) override;

 private:
  friend class Heap;

  Range* reuse(StreamHeap& own, uint64_t size) override;
  Range* cut_anywhere(StreamHeap& owner, uint64_t size) override;
  Range* cut_exactly(Range* free, uint64_t offset, uint64_t size) override;
  void release(Range* range, lamina_fence_t fence) override;
  lamina_status_t obtain(Miss& miss) override;
  StreamHeap& make_stream_heap() override;
  void walk_frozen(const Visitor& visitor) const override;

  // Counts a block that has just been cut on its mappings. If one is not ready, vacates it and
  // returns NULL. Needs the owner's lock.
  Range* occupy(Range* block);
  // Merges such a block again, and takes it off the mappings that lie before `counted_end`.
  void vacate(Range* block, uint64_t counted_end);

  lamina_status_t attempt(Miss& miss, RangeKind kind, Effort effort);
  // These two need the heap's lock and the stream's own.
  Place choose_place(Attempt& attempt, bool avoid_blocked);
  Place install(Attempt& attempt, Owned<AddressRange> range);
  lamina_status_t back(Attempt& attempt, Backing& backing, Miss& miss);
  lamina_status_t make_room(Attempt& attempt, const Backing& backing);

  lamina_status_t reserve(PagedStream& own, RangeKind kind, uint64_t size,
                          Owned<AddressRange>& out);
  // Of one stream, or with NULL of all.
  lamina_status_t release_unused_ranges(const PagedStream* stream);

  // In debug builds, aborts if the bookkeeping is inconsistent. Needs no lock held.
  void check_invariants();

  const uint32_t index_;
  PagePolicy policy_;
  PageStore store_;
  Vector<Owned<PagedStream>> stream_heaps_;
  uint64_t reserved_bytes_ = 0;
  uint64_t detoured_bytes_ = 0;  // of fresh addresses, taken to pass mappings that were in use
  std::atomic<int64_t> calls_until_check_{0};
};

}  // namespace lamina::arena
