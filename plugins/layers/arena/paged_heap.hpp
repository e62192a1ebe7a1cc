// The arena with virtual memory. Address space is free and pages are not, so a block is placed
// first and backed later. Each stream has address space of its own; only pages change streams.
#pragma once

#include <array>
#include <mutex>

#include "heap.hpp"
#include "move_budget.hpp"
#include "space.hpp"

namespace lamina::arena {

class PagedHeap final : public Heap {
 public:
  // `fine_page` and `coarse_page` are requests for one page each.
  PagedHeap(Books& books, Mapper mapper, const lamina_request_t& fine_page,
            const lamina_request_t& coarse_page);

  Range* reuse(uint64_t size, lamina_stream_t* stream) override;
  lamina_status_t obtain(const lamina_request_t& request, uint64_t size, lamina_stream_t* stream,
                         Range*& out, bool& out_grew) override;
  void release(Range* range, uint64_t epoch) override;
  lamina_status_t trim(uint64_t target_bytes) override;
  void walk(const Visitor& visitor) const override;

 private:
  enum Grain : size_t { kFine, kCoarse };
  using Lane = std::array<SizeBins, 2>;  // by grain

  struct Place {
    Range* free = nullptr;
    uint64_t offset = 0;
  };

  static Space& space_of(const Range* range) { return static_cast<Space&>(*range->region); }
  uint64_t held_bytes() const { return pools_[kFine].held_bytes() + pools_[kCoarse].held_bytes(); }
  Grain grain_for(uint64_t size) const;
  lamina_status_t obtain_in(Grain grain, uint64_t size, lamina_stream_t* stream, Range*& out,
                            bool& out_grew);

  // Placing. The first two return no range if none fits.
  Place best_place(const SizeBins& bins, uint64_t size) const;
  static Place fresh_place(const SizeBins& bins, uint64_t size);
  lamina_status_t add_space(uint64_t size, Grain grain, lamina_stream_t* stream, Place& out);

  // Backing. LAMINA_NOT_READY means that a mapping which has to go is in use until `out_blocker`.
  lamina_status_t back(const Range& range, bool& out_grew, lamina_fence_t& out_blocker);
  lamina_status_t find_pages(Space& space, bool& out_grew);

  // Giving back.
  void shed_fine_pages(uint64_t bytes);
  lamina_status_t free_dismissed_pages();
  void drop_unused_spaces();

  Books& books_;
  Mapper mapper_;
  uint32_t heap_index_;
  std::array<PagePool, 2> pools_;
  Lanes<Lane> lanes_;
  Vector<Owned<Space>> spaces_;  // after the pools, so that pages are unmapped before they go
  MoveBudget moves_;
  uint64_t detoured_bytes_ = 0;
  std::mutex dismissal_mutex_;  // held while any page is dismissed

  // For the block being backed: its slots that lack a page, and the pages found for them.
  Vector<Slot*> lacking_;
  Vector<Page*> found_;
};

}  // namespace lamina::arena
