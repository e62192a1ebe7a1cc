#include "slab_heap.hpp"

#include <algorithm>
#include <tuple>

namespace lamina::arena {
namespace {

constexpr uint64_t kSlabStep = 2 * kMiB;
constexpr uint64_t kSharedSlab = 20 * kMiB;
// Giving a slab back stalls the device. After this many times, the job is evidently not settling.
constexpr uint64_t kEvictionsBeforePadding = 256;

// The largest slab that may be given whole to a block of `size`.
constexpr uint64_t loosest_fit(uint64_t size) { return align_up(size + size / 16, kSlabStep); }

}  // namespace

SlabHeap::SlabHeap(Books& books, Policy policy)
    : books_(books), policy_(policy), lanes_(books.memory), slabs_(books.memory) {}

SlabHeap::~SlabHeap() {
  for (const auto& slab : slabs_) {
    // The host may still be using a block that it never freed.
    if (!slab->is_idle()) slab->fence = api().fence_mark(slab->stream);
    give_back(*slab);
  }
}

Range* SlabHeap::reuse(uint64_t size, lamina_stream_t* stream) {
  Lane& lane = lanes_.of(stream);
  const auto take = [&](auto& index) {
    Range* free = index.find(size);
    return free != nullptr ? cut(books_.ranges, index, free, size) : nullptr;
  };
  const Kind kind = kind_for(size);
  if (kind != Kind::kWhole) return kind == Kind::kSmall ? take(lane.small) : take(lane.large);
  Range* free = lane.whole.find(size);
  if (free == nullptr || free->size > loosest_fit(size)) return nullptr;
  return cut(books_.ranges, lane.whole, free, free->size);
}

void SlabHeap::release(Range* range, uint64_t epoch) {
  Slab& slab = static_cast<Slab&>(*range->region);
  if (epoch != 0) slab.fence = {slab.stream, epoch};
  slab.last_use = ++clock_;
  with_index(slab, [&](auto& index) { merge(books_.ranges, index, range); });
}

uint64_t SlabHeap::slab_size_for(uint64_t size) const {
  if (size <= kSmallBlock) return kSlabStep;
  if (size > policy_.split) return align_up(size, kSlabStep);
  // Blocks of a few MiB share a slab, once the heap is large enough not to notice the spare room.
  if (size <= kSharedSlab / 2) size = std::max(size, std::min(kSharedSlab, held_ / 8));
  if (size > kSharedSlab && evictions_ > kEvictionsBeforePadding) size += size / 8;
  return align_up(size, kSlabStep);
}

// The smallest that fits, and of those one that needs no wait.
bool SlabHeap::adopt_idle_slab(uint64_t size, lamina_stream_t* stream) {
  Lane& lane = lanes_.of(stream);
  Vector<std::tuple<uint64_t, bool, uint64_t, Slab*>> candidates(books_.memory);
  for (const auto& slab : slabs_) {
    if (slab->lane == &lane || slab->kind != kind_for(size)) continue;
    if (slab->kind == Kind::kWhole && slab->base.span.size > loosest_fit(size)) continue;
    if (!slab->is_idle() || slab->base.span.size < size) continue;
    candidates.emplace_back(slab->base.span.size, api().fence_precedes(slab->fence, stream) == 0,
                            slab->last_use, slab.get());
  }
  std::sort(candidates.begin(), candidates.end());
  FenceOrder order(stream, books_.device_waits);
  for (const auto& candidate : candidates) {
    Slab& slab = *std::get<Slab*>(candidate);
    if (!order.follow(slab.fence)) continue;
    with_index(slab, [&](auto& index) { index.erase(slab.first); });
    slab.lane = &lane;
    slab.stream = stream;
    with_index(slab, [&](auto& index) { index.insert(slab.first); });
    return true;
  }
  return false;
}

lamina_status_t SlabHeap::add_slab(lamina_request_t request, Kind kind, lamina_stream_t* stream) {
  auto slab = make_owned<Slab>(books_.memory);
  slab->heap = this;
  slab->stream = stream;
  slab->birth = slab->last_use = ++clock_;
  slab->lane = &lanes_.of(stream);
  slab->kind = kind;
  reserve_more(slabs_);
  slab->first = books_.ranges.make(Record{slab.get()}, uint64_t{0}, request.size, nullptr, nullptr,
                                   Range::State::kFree);
  if (const auto status = books_.upstream.allocate(request, stream, slab->base)) {
    books_.ranges.recycle(slab->first);
    return status;
  }
  slab->fence = api().fence_mark(stream);
  books_.statistics.acquired(slab->base);
  held_ += request.size;
  record_ = std::max(record_, held_);
  with_index(*slab, [&](auto& index) { index.insert(slab->first); });
  slabs_.push_back(std::move(slab));
  return LAMINA_OK;
}

// Idle slabs go back only where that saves a record, so a job that repeats itself settles. One that
// does not is given more room each time.
lamina_status_t SlabHeap::make_room(uint64_t size, Kind kind, lamina_stream_t* stream) {
  if (held_ + size > record_ && evictions_ > kEvictionsBeforePadding && kind != Kind::kWhole) {
    record_ += size / 8;
  }
  // Whole slabs come and go for as long as the job runs, so they are never waited for.
  FenceOrder host(LAMINA_HOST_STREAM);
  const auto may_go = [&](const Slab& slab) {
    const bool may_wait = books_.device_waits || slab.stream == stream;
    return (may_wait && slab.kind != Kind::kWhole) || host.follow(slab.fence);
  };
  while (held_ + size > record_ && !books_.capturing()) {
    const lamina_status_t status = free_longest_idle(may_go);
    if (status != LAMINA_OK) return status == LAMINA_NOT_FOUND ? LAMINA_OK : status;
    if (kind != Kind::kWhole) ++evictions_;
  }
  return LAMINA_OK;
}

lamina_status_t SlabHeap::obtain(const lamina_request_t& request, uint64_t size,
                                 lamina_stream_t* stream, Range*& out, bool& out_grew) {
  out_grew = !adopt_idle_slab(size, stream);
  if (out_grew) {
    const Kind kind = kind_for(size);
    lamina_request_t slab = request;
    slab.size = std::max(size, std::min(slab_size_for(size), policy_.largest_slab));
    if (kind != Kind::kSmall && !policy_.hold) {
      if (const auto status = make_room(slab.size, kind, stream)) return status;
    }
    lamina_status_t status = add_slab(slab, kind, stream);
    if (status == LAMINA_OUT_OF_MEMORY && slab.size != size) {
      slab.size = size;
      status = add_slab(slab, kind, stream);
    }
    if (status != LAMINA_OK) return status;
  }
  out = reuse(size, stream);
  return out != nullptr ? LAMINA_OK : LAMINA_OUT_OF_MEMORY;
}

Range* SlabHeap::claim(const lamina_span_t& place, uint64_t alignment, lamina_stream_t* stream) {
  for (const auto& slab : slabs_) {
    const lamina_span_t& whole = slab->base.span;
    const uint64_t offset = place.offset - whole.offset;
    if (place.handle != whole.handle || offset >= whole.size) continue;
    if ((position(slab->base) + offset) % alignment != 0) {
      throw Error(LAMINA_INVALID_ARGUMENT, "the place asked for is not aligned to ", alignment,
                  " bytes; pass the span of an earlier block");
    }
    Range* free = slab->first;
    while (free->end() <= offset) free = free->after;
    if (!free->is_free() || place.size > free->end() - offset) break;
    if (api().fence_order(slab->fence, stream) != LAMINA_OK) {
      throw Error(LAMINA_FAILED_PRECONDITION,
                  "another stream may still be using the place asked for; ask on that stream, or "
                  "synchronize the chain first");
    }
    return with_index(
        *slab, [&](auto& index) { return cut_at(books_.ranges, index, free, offset, place.size); });
  }
  throw Error(LAMINA_FAILED_PRECONDITION,
              "the place asked for is not idle memory of this arena; free what is there first");
}

lamina_status_t SlabHeap::give_back(const Slab& slab) {
  const bool passed = api().fence_precedes(slab.fence, LAMINA_HOST_STREAM) != 0;
  return books_.upstream.free(slab.base, passed ? LAMINA_HOST_STREAM : slab.fence.stream);
}

template <class Eligible>
lamina_status_t SlabHeap::free_longest_idle(Eligible is_eligible) {
  Owned<Slab>* oldest = nullptr;
  for (auto& slab : slabs_) {
    const bool older = oldest == nullptr || slab->last_use < (*oldest)->last_use;
    if (older && slab->is_idle() && is_eligible(*slab)) oldest = &slab;
  }
  if (oldest == nullptr) return LAMINA_NOT_FOUND;
  std::swap(*oldest, slabs_.back());
  const Owned<Slab> slab = std::move(slabs_.back());
  slabs_.pop_back();
  with_index(*slab, [&](auto& index) { index.erase(slab->first); });
  books_.ranges.recycle(slab->first);
  books_.statistics.released(slab->base);
  held_ -= slab->base.span.size;
  const Unlocked unlocked(books_);
  return give_back(*slab);
}

lamina_status_t SlabHeap::trim(uint64_t target_bytes) {
  return policy_.hold ? LAMINA_OK : release_idle(target_bytes);
}

lamina_status_t SlabHeap::release_idle(uint64_t target_bytes) {
  lamina_status_t first = LAMINA_OK;
  // Bounded, because other threads go on while a slab is being freed.
  for (size_t turns = slabs_.size(); turns != 0; --turns) {
    if (books_.statistics.held_bytes() <= target_bytes) break;
    const lamina_status_t status = free_longest_idle([](const Slab&) { return true; });
    if (status == LAMINA_NOT_FOUND) break;
    keep_first(first, status);
  }
  record_ = held_;
  evictions_ = 0;
  return first;
}

void SlabHeap::walk(const Visitor& visitor) const {
  for (const auto& slab : slabs_) {
    for (const Range* range = slab->first; range != nullptr; range = range->after) {
      visitor(slice(slab->base, range->offset, range->size), range->state == Range::State::kLive,
              slab->stream);
    }
  }
}

}  // namespace lamina::arena
