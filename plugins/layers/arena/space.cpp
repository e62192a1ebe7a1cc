#include "space.hpp"

#include <algorithm>
#include <bit>

namespace lamina::arena {

Space::Space(HostMemory memory, Mapper mapper, PagePool& pool, SizeBins& bins)
    : slots_(memory),
      page_bits_(static_cast<unsigned>(std::countr_zero(pool.page_size()))),
      pool_(pool),
      bins_(bins),
      mapper_(mapper) {}

Space::~Space() {
  for (Slot& slot : slots_) {
    if (slot.page == nullptr) continue;
    // The host may still be using a block that it never freed.
    api().fence_wait(slot.blocks != 0 ? api().fence_mark(stream)
                                      : lamina_fence_t{stream, slot.epoch});
    unmap(slot);
  }
  if (base.span.size != 0 && mapped_slots_ == 0) mapper_->release(mapper_.context, &base.span);
}

lamina_status_t Space::reserve(uint32_t heap_index, uint64_t size) {
  lamina_block_t reserved{};
  if (const auto status = mapper_->reserve(mapper_.context, heap_index, size, &reserved)) {
    return status;
  }
  base = reserved;
  slots_.resize(size >> page_bits_);
  return LAMINA_OK;
}

size_t Space::pages_lacking(uint64_t offset, uint64_t size) {
  const std::span<Slot> slots = slots_under(offset, size);
  return static_cast<size_t>(std::count_if(slots.begin(), slots.end(), [](const Slot& slot) {
    return slot.blocks == 0 && !slot.has_idle_page();
  }));
}

lamina_status_t Space::unmap(Slot& slot) {
  const lamina_span_t target = slice(base.span, offset_of(&slot), pool_.page_size());
  if (const auto status = mapper_->unmap(mapper_.context, &target)) return status;
  --std::exchange(slot.page, nullptr)->mappings;
  --mapped_slots_;
  return LAMINA_OK;
}

lamina_status_t Space::map(std::span<Slot* const> slots, std::span<Page* const> pages) {
  for (Slot* slot : slots) {
    if (slot->page == nullptr) continue;
    if (const auto status = unmap(*slot)) return status;
  }
  // Neighbouring slots go in one call, which saves the driver setting access on each.
  Vector<lamina_span_t> run(slots_.get_allocator());
  for (size_t start = 0; start < slots.size(); start += run.size()) {
    run.clear();
    do {
      run.push_back(pages[start + run.size()]->block.span);
    } while (start + run.size() < slots.size() &&
             slots[start + run.size()] == slots[start] + run.size());
    const uint64_t offset = offset_of(slots[start]);
    const lamina_span_t target = slice(base.span, offset, run.size() << page_bits_);
    if (const auto status =
            mapper_->map(mapper_.context, &target, run.data(), static_cast<uint32_t>(run.size()))) {
      return status;
    }
    for (size_t index = start; index < start + run.size(); ++index) {
      slots[index]->page = pages[index];
      ++pages[index]->mappings;
    }
    mapped_slots_ += run.size();
    fresh_offset_ = std::max(fresh_offset_, offset + target.size);
  }
  return LAMINA_OK;
}

lamina_status_t Space::unmap_dismissed_pages() {
  lamina_status_t status = LAMINA_OK;
  for (Slot& slot : std::span(slots_).first(fresh_offset_ >> page_bits_)) {
    if (slot.page == nullptr || slot.page->state != Page::State::kLeaving) continue;
    keep_first(status, unmap(slot));
  }
  return status;
}

void Space::walk(const Visitor& visitor) const {
  for (const Range* range = first; range != nullptr; range = range->after) {
    const auto visit = [&](uint64_t offset, uint64_t end) {
      if (offset == end) return;
      visitor(slice(base, offset, end - offset), range->state == Range::State::kLive, stream);
    };
    // Of a free range, only the ends that share a page with a block have memory.
    const uint64_t hollow = align_up(range->offset, pool_.page_size());
    const uint64_t hollow_end = range->end() & ~(pool_.page_size() - 1);
    if (range->is_free() && hollow < hollow_end) {
      visit(range->offset, hollow);
      visit(hollow_end, range->end());
    } else {
      visit(range->offset, range->end());
    }
  }
}

}  // namespace lamina::arena
