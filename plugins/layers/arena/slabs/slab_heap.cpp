#include "slabs/slab_heap.hpp"

namespace lamina::arena {
namespace {

// A search gives up after this many slabs, so that its cost does not grow with the heap.
constexpr size_t kSlabsToCompare = 32;

Slab& slab_of(const Range* range) { return static_cast<Slab&>(*range->segment); }

}  // namespace

SlabHeap::SlabHeap(Context& context, const lamina_heap_t& description)
    : Heap(context, description),
      frees_block_((description.flags & LAMINA_HEAP_CHEAP_FREE) == 0),
      policy_(context.settings, description, quantum_),
      stream_heaps_(context.memory) {}

SlabHeap::~SlabHeap() {
  wait_for_leaked_blocks();
  while (Segment* segment = segments_.oldest()) {
    segments_.remove(segment);
    const Owned<Slab> slab(static_cast<Slab*>(segment), {context_.memory});
    give_back(*slab);
  }
}

[[gnu::flatten]] bool SlabHeap::allocate_warm(const lamina_request_t& request,
                                              lamina_stream_t* stream, lamina_block_t& out) {
  return allocate_warm_as<SlabHeap>(request, stream, out);
}

[[gnu::flatten]] lamina_status_t SlabHeap::free(Range* range, uint64_t bytes,
                                                lamina_stream_t* stream) {
  return free_as<SlabHeap>(range, bytes, stream);
}

StreamHeap& SlabHeap::make_stream_heap() {
  reserve_more(stream_heaps_);
  return *stream_heaps_.emplace_back(make_owned<SlabStream>(context_.memory, *this));
}

Range* SlabHeap::reuse(StreamHeap& own, uint64_t size) {
  auto& indexes = static_cast<SlabStream&>(own);
  const Slab::Kind kind = policy_.kind_for(size);
  if (kind == Slab::Kind::kSmall) {
    Range* free = indexes.small.find(size);
    return free != nullptr ? cut(indexes.small, free, size) : nullptr;
  }
  if (kind == Slab::Kind::kWhole) {
    Range* free = indexes.whole.find(size);
    if (free == nullptr || free->size > policy_.loosest_fit(size)) return nullptr;
    return cut(indexes.whole, free, free->size);
  }
  // The oldest slab that fits, so that the newer ones have a chance to fall idle.
  Range* oldest = nullptr;
  for (unsigned tier = tier_of(size), last = policy_.last_tier_for(size); tier <= last; ++tier) {
    Range* free = indexes.shared[tier].find(size);
    if (free != nullptr && (oldest == nullptr || free->links.birth < oldest->links.birth)) {
      oldest = free;
    }
  }
  return oldest != nullptr ? cut(indexes.shared[slab_of(oldest).tier], oldest, size) : nullptr;
}

Range* SlabHeap::cut_anywhere(StreamHeap& owner, uint64_t size) {
  auto& indexes = static_cast<SlabStream&>(owner);
  Range* found = nullptr;
  const auto take = [&](Range* free) { return (found = free) != nullptr; };
  indexes.small.search(size, take);
  for (unsigned tier = 0; tier < kTiers && found == nullptr; ++tier) {
    found = indexes.shared[tier].find(size);
  }
  if (found == nullptr) indexes.whole.search(size, take);
  return found != nullptr ? cut_exactly(found, found->offset, size) : nullptr;
}

Range* SlabHeap::cut_exactly(Range* free, uint64_t offset, uint64_t size) {
  if (context_.settings.never_splits) size = free->end() - offset;
  return with_index(slab_of(free), [&](auto& index) { return cut_at(index, free, offset, size); });
}

void SlabHeap::release(Range* range, lamina_fence_t fence) {
  Slab& slab = slab_of(range);
  if (fence.stream != nullptr) slab.last_use = fence;
  const Range* merged = with_index(slab, [&](auto& index) { return merge(index, range); });
  if (!merged->is_whole_segment()) return;
  slab.used_again = true;
  if (!slab.listed) [[unlikely]] {
    idle_.add(slab);
  }
}

Owned<Slab> SlabHeap::detach(Slab& slab) {
  idle_.remove(slab);
  with_index(slab, [&](auto& index) { index.erase(slab.first); });
  segments_.remove(&slab);
  policy_.note_removed(slab);
  return {&slab, {context_.memory}};
}

void SlabHeap::attach(Owned<Slab> slab) {
  slab->tier = static_cast<uint8_t>(tier_of(slab->size()));
  with_index(*slab, [&](auto& index) { index.insert(slab->first); });
  idle_.add(*slab);
  policy_.note_added(*slab);
  segments_.push(slab.release());
}

void SlabHeap::settle_in(Owned<Slab> slab, Slab::Kind kind, Miss& miss) {
  const std::lock_guard lock(lock_);
  const std::lock_guard own(miss.own.lock);
  slab->owner = &miss.own;
  slab->kind = kind;
  if (slab->birth == 0) slab->birth = ++births_;
  // This covers whatever the stream was made to wait for, to have the slab.
  slab->last_use = miss.own.last_use = api().fence_mark(miss.own.stream);
  Range* free = slab->first;
  attach(std::move(slab));
  miss.range = cut_exactly(free, 0, kind == Slab::Kind::kWhole ? free->size : miss.size);
}

// The smallest that fits, and of those one that needs no wait. Fences that might have passed, had
// the device been asked, go to `unknown`.
Owned<Slab> SlabHeap::take_idle_slab(const Miss& miss, Ordering& ordering,
                                     Vector<lamina_fence_t>& unknown) {
  const uint64_t most = policy_.loosest_fit(miss.size);
  const auto is_own = [&](const Slab& slab) { return slab.owner == &miss.own; };
  const auto is_usable = [&](const Slab& slab) {
    return is_own(slab) || ordering.allows(slab.last_use);
  };
  const std::lock_guard lock(lock_);
  Slab* best = nullptr;
  std::pair<uint64_t, bool> best_rank;
  size_t looks = 0;
  idle_.search_by_size(miss.size, most, [&](Slab& slab) {
    if (best != nullptr && slab.size() > best->size() + best->size() / 8) return true;
    if (slab.size() < miss.size || slab.size() > most) return ++looks == kSlabsToCompare;
    const std::pair rank(slab.size(), !is_own(slab) && !context_.has_passed(slab.last_use));
    if (!is_usable(slab)) {
      unknown.push_back(slab.last_use);
    } else if (best == nullptr || rank < best_rank) {
      best = &slab;
      best_rank = rank;
    }
    return ++looks == kSlabsToCompare;
  });
  if (best == nullptr) return nullptr;
  const std::lock_guard owner(best->owner->lock);
  if (!best->is_idle() || !is_usable(*best)) return nullptr;
  if (!is_own(*best)) ordering.require(best->last_use);
  return detach(*best);
}

lamina_status_t SlabHeap::adopt_idle_slab(Miss& miss, bool device_waits) {
  const Transfers::Scope transfer(context_.transfers);
  Ordering ordering(context_, miss.own.stream, device_waits && !miss.capturing);
  Vector<lamina_fence_t> unknown(context_.memory);
  Owned<Slab> slab = take_idle_slab(miss, ordering, unknown);
  if (!slab && std::any_of(unknown.begin(), unknown.end(),
                           [&](lamina_fence_t fence) { return context_.poll(fence); })) {
    slab = take_idle_slab(miss, ordering, unknown);
  }
  if (!slab) return LAMINA_NOT_FOUND;
  if (const auto status = ordering.enqueue_waits()) {
    const std::lock_guard lock(lock_);
    const std::lock_guard owner(slab->owner->lock);
    attach(std::move(slab));
    return status == LAMINA_NOT_READY ? LAMINA_NOT_FOUND : status;
  }
  settle_in(std::move(slab), policy_.kind_for(miss.size), miss);
  return LAMINA_OK;
}

lamina_status_t SlabHeap::add_slab(Miss& miss, uint64_t size) {
  auto slab = make_owned<Slab>(context_.memory, context_.memory, miss.own);
  slab->tile(size);
  lamina_request_t request = miss.request;
  request.size = size;
  request.alignment = quantum_;
  if (const auto status = context_.upstream.allocate(request, miss.own.stream, slab->base)) {
    return status;
  }
  accounting_.acquired(size);
  miss.grew = true;
  settle_in(std::move(slab), policy_.kind_for(miss.size), miss);
  return LAMINA_OK;
}

lamina_status_t SlabHeap::give_back(const Slab& slab) {
  accounting_.released(slab.size());
  // The upstream knows nothing of a grace period, so that has to end here.
  const lamina_status_t waited = context_.has_grace() ? context_.wait(slab.last_use) : LAMINA_OK;
  const bool passed = api().fence_precedes(slab.last_use, LAMINA_HOST_STREAM) != 0;
  const lamina_status_t status =
      context_.upstream.free(slab.base, passed ? LAMINA_HOST_STREAM : slab.last_use.stream);
  return waited != LAMINA_OK ? waited : status;
}

lamina_status_t SlabHeap::evict(Patience patience, const StreamHeap* own, uint64_t& freed_bytes) {
  const Transfers::Scope transfer(context_.transfers);
  Vector<lamina_fence_t> unknown(context_.memory);
  Owned<Slab> slab;
  const auto take = [&](Slab& idle) {
    // Whole slabs come and go for as long as the job runs, so they are not worth a wait.
    const bool may_wait =
        patience == Patience::kAnyStream ||
        (patience == Patience::kOwnStream && idle.owner == own && idle.kind != Slab::Kind::kWhole);
    if (may_wait || context_.has_passed(idle.last_use)) {
      slab = detach(idle);
    } else {
      unknown.push_back(idle.last_use);
    }
    return slab || unknown.size() == kSlabsToCompare;
  };
  const auto search = [&] {
    unknown.clear();
    const std::lock_guard lock(lock_);
    idle_.search_by_age(take);
  };
  search();
  if (!slab && std::any_of(unknown.begin(), unknown.end(),
                           [&](lamina_fence_t fence) { return context_.poll(fence); })) {
    search();
  }
  if (!slab) return LAMINA_NOT_FOUND;
  freed_bytes += slab->size();
  return give_back(*slab);
}

lamina_status_t SlabHeap::avoid_new_peak(Miss& miss, uint64_t slab_size) {
  const Slab::Kind kind = policy_.kind_for(miss.size);
  std::unique_lock lock(lock_);
  const uint64_t surplus = policy_.excess_with(slab_size, kind);
  const bool is_tight = policy_.is_tight();
  const bool must_be_idle = frees_block_ && !is_tight;
  const bool is_deferred = policy_.defer_eviction(must_be_idle && surplus != 0 ? stream_count_ : 0);
  lock.unlock();
  if (surplus == 0 || is_deferred || miss.capturing || idle_.empty()) return LAMINA_OK;
  // Such a free waits for every stream. If another has work, that may be a collective which waits
  // for a rank that waits for this one. So with room to spare, the heap grows instead. A grace
  // period says that there are streams which Lamina cannot ask.
  const bool has_grace = context_.has_grace();
  if (must_be_idle &&
      (has_grace || api().other_streams_are_idle(context_.self, miss.own.stream) == 0)) {
    return LAMINA_OK;
  }
  // In a grace period even the stream's own slabs await the whole device.
  const Patience patience = has_grace && !is_tight ? Patience::kNone : Patience::kOwnStream;
  for (uint64_t freed = 0; freed < surplus;) {
    const uint64_t freed_before = freed;
    const lamina_status_t status = evict(patience, &miss.own, freed);
    if (status != LAMINA_OK) return status == LAMINA_NOT_FOUND ? LAMINA_OK : status;
    lock.lock();
    policy_.note_eviction(kind, freed - freed_before);
    lock.unlock();
  }
  return LAMINA_OK;
}

lamina_status_t SlabHeap::obtain(Miss& miss) {
  lamina_status_t status = adopt_idle_slab(miss, !context_.settings.overlap);
  if (status != LAMINA_NOT_FOUND) return status;

  const bool is_small = miss.size <= kSmallBlock;
  const uint64_t room = is_small ? UINT64_MAX : headroom_.bytes(miss.capturing);
  std::unique_lock lock(lock_);
  policy_.note_room(room, miss.size);
  const uint64_t slab_size = policy_.new_slab_size(miss.size);
  lock.unlock();
  if (const auto failed = avoid_new_peak(miss, slab_size)) return failed;
  status = add_slab(miss, slab_size);
  if (status != LAMINA_OUT_OF_MEMORY) return status;

  // Waiting and stalling are now better than failing.
  status = adopt_idle_slab(miss, /*device_waits=*/true);
  if (status != LAMINA_NOT_FOUND) return status;
  const bool may_evict = !miss.capturing && !context_.settings.hold;
  for (uint64_t freed = 0;
       may_evict && evict(Patience::kAnyStream, &miss.own, freed) == LAMINA_OK;) {
    status = add_slab(miss, slab_size);
    if (status != LAMINA_OUT_OF_MEMORY) return status;
    // Someone else is taking what goes back, and the loader can stop that.
    if (freed >= 2 * slab_size) return status;
  }
  return slab_size != miss.size ? add_slab(miss, miss.size) : LAMINA_OUT_OF_MEMORY;
}

lamina_status_t SlabHeap::release_idle(uint64_t target_bytes) {
  lamina_status_t first = LAMINA_OK;
  // Bounded, because other threads go on while a slab is being freed.
  const uint64_t held = accounting_.held_bytes();
  for (uint64_t freed = 0; freed < held && context_.held_bytes() > target_bytes;) {
    const lamina_status_t status = evict(Patience::kAnyStream, nullptr, freed);
    if (status == LAMINA_NOT_FOUND) break;
    keep_first(first, status);
  }
  const std::lock_guard lock(lock_);
  policy_.note_trim();
  return first;
}

void SlabHeap::walk_frozen(const Visitor& visitor) const {
  for (const Segment& slab : segments_) {
    for (const Range* range = slab.first; range != nullptr; range = range->after) {
      visitor(slice(slab.base, range->offset, range->size), range->state == Range::State::kLive,
              slab.owner->stream);
    }
  }
}

}  // namespace lamina::arena
