// A stretch of reserved addresses, and the page that is mapped at each of its slots.
#pragma once

#include <span>

#include "page_pool.hpp"
#include "size_bins.hpp"

namespace lamina::arena {

using Mapper = Capability<lamina_virtual_memory_table_t>;

// One page's worth of addresses. Its mapping outlives its blocks, as an alias of a page that may be
// in use elsewhere, so that a layout which recurs needs no driver call.
struct Slot {
  bool has_idle_page() const { return page != nullptr && page->state == Page::State::kIdle; }

  Page* page = nullptr;
  uint64_t epoch = 0;  // of the last free here
  uint32_t blocks = 0;
};

class Space : public Region {
 public:
  Space(HostMemory memory, Mapper mapper, PagePool& pool, SizeBins& bins);
  Space(const Space&) = delete;
  Space& operator=(const Space&) = delete;
  // Waits for the work that uses it.
  ~Space();

  lamina_status_t reserve(uint32_t heap_index, uint64_t size);

  PagePool& pool() const { return pool_; }
  SizeBins& bins() const { return bins_; }
  // Nothing was ever mapped from here on.
  uint64_t fresh_offset() const { return fresh_offset_; }
  bool is_unused() const { return mapped_slots_ == 0 && first->is_whole_free_region(); }

  std::span<Slot> slots_under(uint64_t offset, uint64_t size) {
    return {&slots_[offset >> page_bits_], &slots_[(offset + size - 1) >> page_bits_] + 1};
  }
  // How many pages would have to be mapped for a block there.
  size_t pages_lacking(uint64_t offset, uint64_t size);

  // Maps each page at its slot, in place of any mapping there, which no work may still use.
  lamina_status_t map(std::span<Slot* const> slots, std::span<Page* const> pages);
  lamina_status_t unmap_dismissed_pages();
  void walk(const Visitor& visitor) const;

 private:
  uint64_t offset_of(const Slot* slot) const {
    return static_cast<uint64_t>(slot - slots_.data()) << page_bits_;
  }
  lamina_status_t unmap(Slot& slot);

  Vector<Slot> slots_;
  unsigned page_bits_;
  PagePool& pool_;
  SizeBins& bins_;
  Mapper mapper_;
  uint64_t fresh_offset_ = 0;
  size_t mapped_slots_ = 0;
};

}  // namespace lamina::arena
