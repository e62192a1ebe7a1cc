#include "pages/placement.hpp"

namespace lamina::arena {
namespace {

// Searches give up after this many, so that their cost does not grow with the heap.
constexpr size_t kPlacesToCompare = 16;
constexpr size_t kBlockersToSkip = 16;

// `held` is a second stream whose lock the caller has, or NULL.
bool is_usable(const Attempt& attempt, const Mapping& mapping, const PagedStream* held) {
  if (mapping.state != Mapping::State::kReady) return false;
  if (mapping.blocks != 0) return true;
  PagedStream* holder = mapping.page->idle_on.load(std::memory_order_relaxed);
  if (holder == nullptr) return false;
  const auto lock = lock_unless(*holder, holder == held ? held : &attempt.own);
  return mapping.page->idle_on.load(std::memory_order_relaxed) == holder &&
         attempt.may_take(*mapping.page, *holder);
}

Place survey(const Attempt& attempt, Range* free, uint64_t offset, const PagedStream* held) {
  const AddressRange& range = range_of(free);
  const uint64_t end = align_up(offset + attempt.size, range.slot_size());
  const uint64_t number = attempt.store.begin_survey();
  Place place{free, offset};
  uint64_t next = range.slot_start(offset);
  while (next < std::min(end, range.fresh_offset())) {
    const Mapping* mapping = range.mapping_at(next);
    const uint64_t start =
        std::exchange(next, mapping != nullptr ? mapping->end : next + range.slot_size());
    // A page that has two aliases here can serve only one of them.
    if (mapping != nullptr && is_usable(attempt, *mapping, held) &&
        std::exchange(mapping->page->last_survey, number) != number) {
      continue;
    }
    place.lack += std::min(next, end) - start;
    if (mapping == nullptr || attempt.may_replace(*mapping)) continue;
    place.blocked_until = next;
    if (mapping->last_use.epoch > place.blocker.epoch &&
        !attempt.context.has_passed(mapping->last_use)) {
      place.blocker = mapping->last_use;
    }
  }
  place.lack += excess(end, next);
  return place;
}

Place fresh_place(const Attempt& attempt, Range* free) {
  if (free == nullptr) return {};
  const uint64_t offset = std::max(free->offset, range_of(free).fresh_offset());
  return offset + attempt.size <= free->end() ? survey(attempt, free, offset) : Place{};
}

// The first place from `place` on, within its free range, where nothing is in the way.
Place past_blockers(const Attempt& attempt, Place place) {
  for (size_t skipped = 0; place.is_blocked(); ++skipped) {
    if (place.blocked_until + attempt.size > place.free->end()) return {};
    if (skipped == kBlockersToSkip) return fresh_place(attempt, place.free);
    place = survey(attempt, place.free, place.blocked_until);
  }
  return place;
}

void hand_over(AddressRange& range, PagedStream& taker) {
  PagedStream::Addresses& from = owner_of(range).of(range.kind);
  PagedStream::Addresses& to = taker.of(range.kind);
  from.free.erase(range.first);
  to.free.insert(range.first);
  from.reserved -= range.base.span.size;
  to.reserved += range.base.span.size;
  if (from.last_idle == &range) from.last_idle = nullptr;
  to.last_idle = &range;
  range.owner = &taker;
}

// In a holding arena each page has one address, so a range's pages go wherever it goes.
void hand_over_pages(const Attempt& attempt, const AddressRange& range, PagedStream& donor) {
  for (const Mapping* mapping : range.slots) {
    if (mapping == nullptr || mapping->page->idle_on != &donor) continue;
    donor.take(*mapping->page, Page::State::kInTransit);
    attempt.store.make_idle(*mapping->page, attempt.own);
  }
}

}  // namespace

Place survey(const Attempt& attempt, Range* free, uint64_t offset) {
  return survey(attempt, free, offset, nullptr);
}

Place best_place(const Attempt& attempt, bool avoid_blocked) {
  const SizeBins& bins = attempt.own.of(attempt.kind).free;
  if (attempt.effort == Effort::kFreshAddresses) return fresh_place(attempt, bins.largest());

  Place best;
  // Returns whether no better place can be had.
  const auto consider = [&](Range* free, uint64_t offset) {
    Place place = survey(attempt, free, offset);
    if (avoid_blocked) place = past_blockers(attempt, place);
    if (place.free != nullptr && (best.free == nullptr || place.lack < best.lack)) best = place;
    return best.free != nullptr && best.lack == 0;
  };
  if (attempt.effort == Effort::kEveryRange) {
    // Either end of a free range may share a page with its neighbour.
    bins.search(attempt.size, [&](Range* free) {
      return consider(free, free->offset) ||
             (free->after != nullptr && consider(free, free->end() - attempt.size));
    });
    return best;
  }
  // A best fit that lacks little is simply backed, so that it is ready the next time.
  Range* free = bins.find(attempt.size);
  for (size_t looks = 0; free != nullptr && looks < kPlacesToCompare; ++looks) {
    if (free->size >= attempt.size && consider(free, free->offset)) break;
    if (looks == 0 && best.free != nullptr && best.lack <= attempt.terms.good_enough) break;
    free = bins.next(free);
  }
  Range* largest = bins.largest();
  if (best.free == nullptr && largest != nullptr && largest->size >= attempt.size) {
    consider(largest, largest->offset);
  }
  return best;
}

// Addresses need no ordering. Each page there is ordered when it is taken, like any other.
Place adopt_better_range(const Attempt& attempt, const Place& own_best) {
  if (own_best.free != nullptr && (own_best.lack == 0 || !own_best.free->is_whole_segment())) {
    return own_best;
  }
  const bool holds = attempt.context.settings.hold;
  const auto offered_by = [&](PagedStream& donor) -> AddressRange* {
    AddressRange* range = donor.of(attempt.kind).last_idle;
    const bool suits = range != nullptr && range->is_idle() && range->first->size >= attempt.size &&
                       (!holds || attempt.context.has_passed(donor.last_use));
    return suits ? range : nullptr;
  };
  PagedStream* chosen = nullptr;
  uint64_t least = own_best.free != nullptr ? own_best.lack : UINT64_MAX;
  for (PagedStream* donor :
       std::span(attempt.donors).first(std::min(attempt.donors.size(), kDonorsToCompare))) {
    const std::lock_guard lock(donor->lock);
    AddressRange* range = offered_by(*donor);
    if (range == nullptr) continue;
    const uint64_t lack = holds ? excess(attempt.size, range->fresh_offset())
                                : survey(attempt, range->first, 0, donor).lack;
    if (lack >= std::min(least, attempt.size)) continue;
    least = lack;
    chosen = donor;
  }
  if (chosen == nullptr) return own_best;

  std::unique_lock lock(chosen->lock);
  AddressRange* range = offered_by(*chosen);
  if (range == nullptr) return own_best;
  hand_over(*range, attempt.own);
  if (holds) {
    hand_over_pages(attempt, *range, *chosen);
  } else if (own_best.free != nullptr) {
    // In exchange, so that ranges never pile up on one stream while others reserve more.
    hand_over(range_of(own_best.free), *chosen);
  }
  lock.unlock();
  return survey(attempt, range->first, 0);
}

}  // namespace lamina::arena
