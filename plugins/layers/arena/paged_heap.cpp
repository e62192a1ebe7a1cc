#include "paged_heap.hpp"

#include <algorithm>

namespace lamina::arena {
namespace {

constexpr std::array<uint64_t, 2> kSpaceSize = {kGiB, 32 * kGiB};  // by grain
// Coarse pages save driver calls, but below this many they would be much of a job's footprint.
constexpr uint64_t kLeastCoarsePages = 16;
// A few pages are simply mapped, so that the best fit is ready the next time.
constexpr size_t kLackWorthMapping = 3;
constexpr size_t kPlacesToCompare = 16;

}  // namespace

PagedHeap::PagedHeap(Books& books, Mapper mapper, const lamina_request_t& fine_page,
                     const lamina_request_t& coarse_page)
    : books_(books),
      mapper_(mapper),
      heap_index_(fine_page.heap),
      pools_{PagePool(books, fine_page), PagePool(books, coarse_page)},
      lanes_(books.memory),
      spaces_(books.memory),
      lacking_(books.memory),
      found_(books.memory) {}

PagedHeap::Grain PagedHeap::grain_for(uint64_t size) const {
  if (size < kSmallBlock) return kFine;
  const bool small_job = pools_[kCoarse].pages().empty() &&
                         held_bytes() + size <= kLeastCoarsePages * pools_[kCoarse].page_size();
  return small_job ? kFine : kCoarse;
}

Range* PagedHeap::reuse(uint64_t size, lamina_stream_t* stream) {
  moves_.count_allocation();
  SizeBins& bins = lanes_.of(stream)[grain_for(size)];
  Range* free = bins.find(size);
  if (free == nullptr) return nullptr;
  Range* range = cut(books_.ranges, bins, free, size);
  Space& space = space_of(range);
  PagePool& pool = space.pool();
  const std::span<Slot> slots = space.slots_under(range->offset, size);
  for (Slot& slot : slots) {
    if (slot.blocks == 0) {
      if (!slot.has_idle_page() || slot.page->fence.stream != stream) [[unlikely]] {
        for (Slot& taken : std::span(slots.data(), &slot)) {
          if (--taken.blocks == 0) pool.vacate(*taken.page);
        }
        merge(books_.ranges, bins, range);
        return nullptr;
      }
      pool.occupy(*slot.page);
    }
    ++slot.blocks;
  }
  return range;
}

void PagedHeap::release(Range* range, uint64_t epoch) {
  Space& space = space_of(range);
  PagePool& pool = space.pool();
  for (Slot& slot : space.slots_under(range->offset, range->size)) {
    if (epoch != 0) {
      slot.epoch = epoch;
      slot.page->fence = {space.stream, epoch};
    }
    if (--slot.blocks == 0) pool.vacate(*slot.page);
  }
  merge(books_.ranges, space.bins(), range);
}

PagedHeap::Place PagedHeap::best_place(const SizeBins& bins, uint64_t size) const {
  Range* best = bins.find(size);
  if (best == nullptr) return {};
  const auto lack = [&](Range* free) { return space_of(free).pages_lacking(free->offset, size); };
  size_t least = lack(best);
  const bool thrashing = moves_.is_spent(space_of(best).pool().pages().size());
  if (least <= kLackWorthMapping && !thrashing) return {best, best->offset};

  Range* free = bins.next(best);
  for (size_t looks = 1; free != nullptr && looks < kPlacesToCompare && least != 0; ++looks) {
    if (const size_t pages = free->size >= size ? lack(free) : least; pages < least) {
      least = pages;
      best = free;
    }
    free = bins.next(free);
  }
  return {best, best->offset};
}

PagedHeap::Place PagedHeap::fresh_place(const SizeBins& bins, uint64_t size) {
  for (Range* free = bins.find(size); free != nullptr; free = bins.next(free)) {
    const uint64_t offset = std::max(free->offset, space_of(free).fresh_offset());
    if (offset + size <= free->end()) return {free, offset};
  }
  return {};
}

lamina_status_t PagedHeap::add_space(uint64_t size, Grain grain, lamina_stream_t* stream,
                                     Place& out) {
  auto space = make_owned<Space>(books_.memory, books_.memory, mapper_, pools_[grain],
                                 lanes_.of(stream)[grain]);
  space->heap = this;
  space->stream = stream;
  const uint64_t least = align_up(size, pools_[grain].page_size());
  lamina_status_t status = space->reserve(heap_index_, std::max(least, kSpaceSize[grain]));
  if (status == LAMINA_OUT_OF_MEMORY && least < kSpaceSize[grain]) {
    status = space->reserve(heap_index_, least);
  }
  if (status != LAMINA_OK) return status;
  reserve_more(spaces_);
  space->first = books_.ranges.make(Record{space.get()}, uint64_t{0}, space->base.span.size,
                                    nullptr, nullptr, Range::State::kFree);
  space->bins().insert(space->first);
  out = {space->first, 0};
  spaces_.push_back(std::move(space));
  return LAMINA_OK;
}

lamina_status_t PagedHeap::find_pages(Space& space, bool& out_grew) {
  PagePool& pool = space.pool();
  const auto still_lacking = [&] { return lacking_.size() - found_.size(); };
  const bool thrashing = moves_.is_spent(pool.pages().size());
  if (!thrashing) {
    pool.take_idle(still_lacking(), space.stream, books_.device_waits, found_);
    const auto is_mapped = [](const Slot* slot) { return slot->page != nullptr; };
    const auto remaps = std::count_if(lacking_.begin(), lacking_.end(), is_mapped);
    moves_.count_remaps(std::min(found_.size(), static_cast<size_t>(remaps)));
  }
  if (still_lacking() == 0) return LAMINA_OK;

  if (&pool == &pools_[kCoarse]) shed_fine_pages(still_lacking() * pool.page_size());
  const uint64_t held = pool.held_bytes();
  const lamina_status_t status = pool.take_new(still_lacking(), found_);
  out_grew = pool.held_bytes() != held;
  if (status != LAMINA_OUT_OF_MEMORY) return status;
  // Slow is better than failing.
  pool.take_idle(still_lacking(), space.stream, true, found_);
  return still_lacking() == 0 ? LAMINA_OK : status;
}

lamina_status_t PagedHeap::back(const Range& range, bool& out_grew, lamina_fence_t& out_blocker) {
  Space& space = space_of(&range);
  PagePool& pool = space.pool();
  const std::span<Slot> slots = space.slots_under(range.offset, range.size);
  lacking_.clear();
  found_.clear();
  reserve_more(lacking_, slots.size());

  out_blocker = {space.stream, 0};
  FenceOrder order(space.stream, books_.device_waits);
  for (Slot& slot : slots) {
    if (slot.blocks++ != 0) continue;
    if (slot.has_idle_page() && order.follow(slot.page->fence)) {
      pool.occupy(*slot.page);
      continue;
    }
    lacking_.push_back(&slot);
    if (slot.page != nullptr) out_blocker.epoch = std::max(out_blocker.epoch, slot.epoch);
  }
  if (lacking_.empty()) return LAMINA_OK;

  lamina_status_t status = api().fence_order(out_blocker, LAMINA_HOST_STREAM);
  if (status == LAMINA_OK) status = guard([&] { return find_pages(space, out_grew); });
  if (status == LAMINA_OK) status = guard([&] { return space.map(lacking_, found_); });
  if (status == LAMINA_OK) return status;

  for (Page* page : found_) pool.vacate(*page);
  for (Slot& slot : slots) {
    const bool lacked = std::binary_search(lacking_.begin(), lacking_.end(), &slot);
    if (--slot.blocks == 0 && !lacked) pool.vacate(*slot.page);
  }
  return status;
}

lamina_status_t PagedHeap::obtain(const lamina_request_t& /*request*/, uint64_t size,
                                  lamina_stream_t* stream, Range*& out, bool& out_grew) {
  const Grain grain = grain_for(size);
  const lamina_status_t status = obtain_in(grain, size, stream, out, out_grew);
  if (status != LAMINA_OUT_OF_MEMORY || !books_.capturing()) return status;
  // No trim can now trade idle pages of one size for the other.
  const Grain other = grain == kFine ? kCoarse : kFine;
  return pools_[other].idle_bytes() != 0 ? obtain_in(other, size, stream, out, out_grew) : status;
}

lamina_status_t PagedHeap::obtain_in(Grain grain, uint64_t size, lamina_stream_t* stream,
                                     Range*& out, bool& out_grew) {
  SizeBins& bins = lanes_.of(stream)[grain];
  for (bool detour = false;;) {
    Place place = detour ? fresh_place(bins, size) : best_place(bins, size);
    if (place.free == nullptr) {
      if (const auto status = add_space(size, grain, stream, place)) return status;
    }
    out = cut_at(books_.ranges, bins, place.free, place.offset, size);
    lamina_fence_t blocker{};
    const lamina_status_t status = guard([&] { return back(*out, out_grew, blocker); });
    if (status == LAMINA_OK) return status;
    merge(books_.ranges, bins, out);
    if (status != LAMINA_NOT_READY) {
      drop_unused_spaces();
      return status;
    }
    // Fresh addresses spare the host a wait, but cannot be had without end.
    detour = detoured_bytes_ < std::max(held_bytes(), kGiB) || books_.capturing();
    if (detour) {
      detoured_bytes_ += align_up(size, pools_[grain].page_size());
      continue;
    }
    const Unlocked unlocked(books_);
    const lamina_status_t waited = api().fence_wait(blocker);
    if (waited != LAMINA_OK && waited != LAMINA_NOT_READY) return waited;
  }
}

// A job that has outgrown fine pages would otherwise keep them idle for good.
void PagedHeap::shed_fine_pages(uint64_t bytes) {
  PagePool& fine = pools_[kFine];
  if (fine.idle_bytes() < pools_[kCoarse].page_size() || books_.capturing()) return;
  const std::unique_lock dismissing(dismissal_mutex_, std::try_to_lock);
  if (!dismissing) return;
  FenceOrder order(LAMINA_HOST_STREAM);
  uint64_t shed = 0;
  for (Page* page : fine.pages()) {
    if (shed >= bytes || page->state != Page::State::kIdle || !order.follow(page->fence)) continue;
    fine.dismiss(*page);
    shed += fine.page_size();
  }
  // A page that cannot be given back stays idle, which is no reason to fail the allocation.
  if (shed != 0) free_dismissed_pages();
}

void PagedHeap::drop_unused_spaces() {
  std::erase_if(spaces_, [&](const Owned<Space>& space) {
    if (!space->is_unused()) return false;
    space->bins().erase(space->first);
    books_.ranges.recycle(space->first);
    return true;
  });
}

lamina_status_t PagedHeap::free_dismissed_pages() {
  lamina_status_t status = LAMINA_OK;
  for (const auto& space : spaces_) keep_first(status, space->unmap_dismissed_pages());
  for (PagePool& pool : pools_) keep_first(status, pool.free_dismissed());
  drop_unused_spaces();
  return status;
}

lamina_status_t PagedHeap::trim(uint64_t target_bytes) {
  const std::unique_lock dismissing = [&] {
    const Unlocked unlocked(books_);
    return std::unique_lock(dismissal_mutex_);
  }();
  lamina_status_t status = LAMINA_OK;
  uint64_t held = books_.statistics.held_bytes();
  for (const Grain grain : {kCoarse, kFine}) {
    PagePool& pool = pools_[grain];
    // By index, since other threads may add pages during a wait.
    for (size_t index = 0; index < pool.pages().size() && held > target_bytes; ++index) {
      Page& page = *pool.pages()[index];
      if (page.state != Page::State::kIdle) continue;
      pool.dismiss(page);
      if (api().fence_precedes(page.fence, LAMINA_HOST_STREAM) == 0) {
        const Unlocked unlocked(books_);
        keep_first(status, api().fence_wait(page.fence));
      }
      if (api().fence_precedes(page.fence, LAMINA_HOST_STREAM) != 0) {
        held -= pool.page_size();
      } else {
        pool.vacate(page);
      }
    }
  }
  detoured_bytes_ = 0;
  keep_first(status, free_dismissed_pages());
  return status;
}

void PagedHeap::walk(const Visitor& visitor) const {
  for (const auto& space : spaces_) space->walk(visitor);
  for (const PagePool& pool : pools_) {
    for (const Page* page : pool.pages()) {
      if (page->state != Page::State::kBusy) visitor(page->block, false, page->fence.stream);
    }
  }
}

}  // namespace lamina::arena
