#include "pages/paged_heap.hpp"

namespace lamina::arena {
namespace {

// One long range packs best, so ranges are generous until the heap has reserved this much.
constexpr uint64_t kGenerousAddressSpace = 1024 * kGiB;
constexpr std::array<uint64_t, 2> kGenerousRange = {kGiB, 32 * kGiB};  // by kind
// Asking the device for its free memory costs about as much as making a page.
constexpr size_t kPagesWorthAsking = 4;

lamina_request_t page_request(const lamina_heap_t& heap, uint32_t index,
                              const lamina_pages_t& pages) {
  return {.alignment = std::max<uint64_t>(heap.min_alignment, 1),
          .memory_type = heap.memory_type,
          .usage = heap.allowed_usage & LAMINA_USAGE_DEFAULT,
          .access = LAMINA_ACCESS_ALL,
          .flags = LAMINA_REQUEST_PAGE,
          .heap = index,
          .source = pages.source};
}

// A range's slots, for the loops of a warm call. Unlike the range's members, its copies can stay in
// registers while a loop writes to pages.
class SlotView {
 public:
  explicit SlotView(const AddressRange& range)
      : slots_(range.slots.data()), slot_bits_(range.slot_bits) {}

  // `offset` must be below the range's `fresh_offset`.
  Mapping* at(uint64_t offset) const { return slots_[offset >> slot_bits_]; }

 private:
  Mapping* const* slots_;
  unsigned slot_bits_;
};

}  // namespace

PagedHeap::PagedHeap(Context& context, const lamina_heap_t& description, uint32_t index,
                     const lamina_pages_t& pages)
    : Heap(context, description),
      index_(index),
      policy_(context.settings, pages),
      store_(context, lock_, page_request(description, index, pages)),
      stream_heaps_(context.memory) {}

PagedHeap::~PagedHeap() {
  wait_for_leaked_blocks();
  store_.release_all();
  while (Segment* segment = segments_.oldest()) {
    segments_.remove(segment);
    const Owned<AddressRange> range(static_cast<AddressRange*>(segment), {context_.memory});
    if (range->mapping_count != 0) continue;
    store_.mapper()->release(store_.mapper().context, &range->base.span);
  }
}

[[gnu::flatten]] bool PagedHeap::allocate_warm(const lamina_request_t& request,
                                               lamina_stream_t* stream, lamina_block_t& out) {
  return allocate_warm_as<PagedHeap>(request, stream, out);
}

[[gnu::flatten]] lamina_status_t PagedHeap::free(Range* range, uint64_t bytes,
                                                 lamina_stream_t* stream) {
  return free_as<PagedHeap>(range, bytes, stream);
}

StreamHeap& PagedHeap::make_stream_heap() {
  reserve_more(stream_heaps_);
  return *stream_heaps_.emplace_back(make_owned<PagedStream>(context_.memory, *this));
}

inline Range* PagedHeap::occupy(Range* block) {
  const AddressRange& range = range_of(block);
  PagedStream& owner = owner_of(range);
  const SlotView slots(range);
  const uint64_t end = block->end();
  const uint64_t mapped_end = std::min(end, range.fresh_offset());
  uint64_t offset = block->offset;
  while (offset < mapped_end) {
    Mapping* mapping = slots.at(offset);
    const bool is_ready =
        mapping != nullptr && mapping->state == Mapping::State::kReady &&
        (mapping->blocks != 0 || mapping->page->idle_on.load(std::memory_order_relaxed) == &owner);
    if (!is_ready) [[unlikely]]
      break;
    if (mapping->blocks++ == 0) owner.take(*mapping->page, Page::State::kBusy);
    offset = mapping->end;
  }
  if (offset >= end) [[likely]]
    return block;
  vacate(block, offset);
  return nullptr;
}

[[gnu::noinline]] void PagedHeap::vacate(Range* block, uint64_t counted_end) {
  const AddressRange& range = range_of(block);
  PagedStream& owner = owner_of(range);
  for (uint64_t offset = block->offset; offset < counted_end;) {
    Mapping& mapping = *range.mapping_at(offset);
    if (--mapping.blocks == 0) store_.make_idle(*mapping.page, owner);
    offset = mapping.end;
  }
  merge(owner.of(range.kind).free, block);
}

Range* PagedHeap::reuse(StreamHeap& own, uint64_t size) {
  SizeBins& bins = static_cast<PagedStream&>(own).of(policy_.kind_for(size)).free;
  Range* free = bins.find(size);
  return free != nullptr ? occupy(cut(bins, free, size)) : nullptr;
}

Range* PagedHeap::cut_exactly(Range* free, uint64_t offset, uint64_t size) {
  const AddressRange& range = range_of(free);
  return occupy(cut_at(owner_of(range).of(range.kind).free, free, offset, size));
}

Range* PagedHeap::cut_anywhere(StreamHeap& owner, uint64_t size) {
  for (PagedStream::Addresses& addresses : static_cast<PagedStream&>(owner).addresses) {
    Range* found = nullptr;
    uint64_t offset = 0;
    // Looks before it cuts, since a cut would reorder the bins under the search.
    addresses.free.search(size, [&](Range* free) {
      const AddressRange& range = range_of(free);
      uint64_t next = offset = free->offset;
      while (next < offset + size && offset + size <= free->end() && next < range.fresh_offset()) {
        const Mapping* mapping = range.mapping_at(next);
        next = mapping != nullptr ? mapping->end : range.slot_start(next) + range.slot_size();
        const bool is_ready = mapping != nullptr && mapping->state == Mapping::State::kReady &&
                              (mapping->blocks != 0 || mapping->page->idle_on == &owner);
        if (!is_ready) offset = next;
      }
      if (next >= offset + size && offset + size <= free->end()) found = free;
      return found != nullptr;
    });
    if (Range* block = found != nullptr ? cut_exactly(found, offset, size) : nullptr) return block;
  }
  return nullptr;
}

void PagedHeap::release(Range* block, lamina_fence_t fence) {
  AddressRange& range = range_of(block);
  PagedStream& owner = owner_of(range);
  const SlotView slots(range);
  for (uint64_t offset = block->offset, end = block->end(); offset < end;) {
    Mapping& mapping = *slots.at(offset);
    if (fence.stream != nullptr) {
      // Field by field: GCC copies the whole struct through the stack, which stalls.
      mapping.last_use.stream = mapping.page->last_use.stream = fence.stream;
      mapping.last_use.epoch = mapping.page->last_use.epoch = fence.epoch;
    }
    if (--mapping.blocks == 0) {
      mapping.used_again = true;
      store_.make_idle(*mapping.page, owner);
    }
    offset = mapping.end;
  }
  PagedStream::Addresses& addresses = owner.of(range.kind);
  if (merge(addresses.free, block)->is_whole_segment()) addresses.last_idle = &range;
}

lamina_status_t PagedHeap::obtain(Miss& miss) {
  auto& own = static_cast<PagedStream&>(miss.own);
  {
    const std::lock_guard lock(lock_);
    const std::lock_guard own_lock(own.lock);
    const uint64_t requests = own.requests - std::exchange(own.requests_credited, own.requests);
    policy_.note_miss(miss.size, accounting_.held_bytes(), requests);
  }
  const RangeKind kind = policy_.kind_for(miss.size);
  lamina_status_t status = attempt(miss, kind, Effort::kUsual);
  if (status == LAMINA_OUT_OF_MEMORY) status = attempt(miss, kind, Effort::kEveryRange);
  if (status == LAMINA_OUT_OF_MEMORY && !context_.settings.hold) {
    // What is left is idle pages of a size that did not fit.
    const RangeKind other = kind == RangeKind::kFine ? RangeKind::kCoarse : RangeKind::kFine;
    if (policy_.mixes_sizes()) {
      status = attempt(miss, kind, Effort::kFreshAddresses);
    } else if (miss.capturing) {
      status = attempt(miss, other, Effort::kEveryRange);
    }
  }
  if (status != LAMINA_OK && !miss.capturing) release_unused_ranges(&own);
  check_invariants();
  return status;
}

Place PagedHeap::choose_place(Attempt& attempt, bool avoid_blocked) {
  const Place own_best = best_place(attempt, avoid_blocked);
  const bool may_adopt = !avoid_blocked && attempt.effort == Effort::kUsual;
  return may_adopt ? adopt_better_range(attempt, own_best) : own_best;
}

Place PagedHeap::install(Attempt& attempt, Owned<AddressRange> range) {
  PagedStream::Addresses& addresses = attempt.own.of(range->kind);
  Range* free = range->first;
  addresses.free.insert(free);
  addresses.reserved += free->size;
  reserved_bytes_ += free->size;
  segments_.push(range.release());
  return survey(attempt, free, 0);
}

lamina_status_t PagedHeap::attempt(Miss& miss, RangeKind kind, Effort effort) {
  auto& own = static_cast<PagedStream&>(miss.own);
  const bool is_usual = effort == Effort::kUsual;
  const bool device_waits = !miss.capturing && !(is_usual && context_.settings.overlap);
  Attempt attempt{context_,
                  store_,
                  own,
                  miss.size,
                  miss.capturing,
                  kind,
                  effort,
                  Ordering(context_, own.stream, device_waits),
                  Vector<PagedStream*>(context_.memory)};
  Owned<AddressRange> new_range;
  // Set once the best place has turned out to have a mapping in the way that work still uses.
  std::optional<lamina_fence_t> blocker;
  for (;;) {
    attempt.donors = store_.find_donors(own, is_usual ? miss.size : UINT64_MAX, attempt.ordering);
    std::optional<Transfers::Scope> transfer(context_.transfers);
    std::optional<Backing> backing(attempt);
    std::unique_lock lock(lock_);
    std::unique_lock own_lock(own.lock);
    if (!is_usual) policy_.note_running_out();
    attempt.terms = policy_.terms(miss.size, kind, accounting_, stream_count_, !is_usual);
    const Place place = new_range ? install(attempt, std::move(new_range))
                                  : choose_place(attempt, blocker.has_value());

    // Fresh addresses spare the host a wait, but cannot be had without end.
    uint64_t detour = 0;
    if (blocker && !miss.capturing && !context_.settings.hold) {
      const uint64_t fresh = place.free != nullptr ? range_of(place.free).fresh_offset() : 0;
      detour = excess(place.offset + miss.size, fresh);
    }
    const bool must_wait = detour != 0 && detoured_bytes_ >= std::max(attempt.terms.held, kGiB);
    const bool is_clear = place.free != nullptr && !place.is_blocked() && !must_wait;
    const bool is_planned = is_clear && backing->plan(place);
    if (is_planned) detoured_bytes_ += detour;
    own_lock.unlock();
    lock.unlock();

    if (is_planned) {
      const lamina_status_t status = back(attempt, *backing, miss);
      if (status != LAMINA_NOT_READY) return status;
    }
    backing.reset();
    transfer.reset();
    if (must_wait) {
      // Without a fence, the mapping in the way is one that another thread is removing.
      if (blocker->stream == nullptr) context_.transfers.await();
      if (const auto status = context_.wait(*std::exchange(blocker, std::nullopt))) return status;
    } else if (place.free == nullptr) {
      if (const auto status = reserve(own, kind, miss.size, new_range)) return status;
    } else if (place.is_blocked()) {
      if (place.blocker.stream == nullptr || !context_.poll(place.blocker)) blocker = place.blocker;
    }
  }
}

// Idle pages that did not fit go back only where that avoids a new peak, so a job settles.
lamina_status_t PagedHeap::make_room(Attempt& attempt, const Backing& backing) {
  const PageTerms& terms = attempt.terms;
  const bool is_usual = attempt.effort == Effort::kUsual;
  const uint64_t wanted = terms.held + backing.new_bytes();
  const bool asks = !is_usual || backing.new_pages() >= kPagesWorthAsking;
  uint64_t surplus = excess(wanted, terms.ceiling);
  if (!is_usual) {
    const uint64_t room = headroom_.bytes(attempt.capturing);
    surplus = std::max(surplus, excess(backing.new_bytes(), room));
  }
  if (surplus != 0 && !attempt.capturing && !context_.settings.hold) {
    PagedStream& own = attempt.own;
    std::unique_lock lock(own.lock);
    const lamina_fence_t last_use = own.idle.bytes() != 0 ? own.last_use : lamina_fence_t{};
    lock.unlock();
    context_.poll(last_use);
    const bool may_wait =
        wanted > terms.bound && !context_.settings.overlap && !context_.has_grace();
    attempt.donors.push_back(&own);
    if (const auto status = store_.shed(surplus, attempt.donors, may_wait ? &own : nullptr)) {
      return status;
    }
  }
  // A request that cannot fit must not take the device's memory from others on its way to failing.
  const bool is_hopeless = asks && backing.new_bytes() > headroom_.bytes(attempt.capturing);
  return is_hopeless ? LAMINA_OUT_OF_MEMORY : LAMINA_OK;
}

lamina_status_t PagedHeap::back(Attempt& attempt, Backing& backing, Miss& miss) {
  if (backing.new_pages() != 0) {
    if (const auto status = make_room(attempt, backing)) return status;
  }
  if (const auto status = backing.execute()) return status;
  {
    const std::lock_guard lock(lock_);
    const std::lock_guard own_lock(attempt.own.lock);
    miss.range = backing.commit(policy_);
    miss.grew = backing.new_pages() != 0;
    policy_.note_held(accounting_.held_bytes());
  }
  if (!miss.capturing) store_.limit_mappings();
  return LAMINA_OK;
}

lamina_status_t PagedHeap::reserve(PagedStream& own, RangeKind kind, uint64_t size,
                                   Owned<AddressRange>& out) {
  const uint64_t slot = policy_.slot_size(kind);
  auto range = make_owned<AddressRange>(context_.memory, context_.memory, own, kind, slot);
  range->tile(0);
  const uint64_t least = align_up(size, slot);
  std::unique_lock lock(lock_);
  // Each range doubles what the stream has, so it needs few.
  uint64_t wanted = std::max({2 * least, own.of(kind).reserved, 32 * slot});
  if (reserved_bytes_ < kGenerousAddressSpace) {
    // Just under a power of two, so that its free end stays in one size bin while it is little
    // used.
    wanted = std::max(wanted, kGenerousRange[static_cast<size_t>(kind)] - slot);
  }
  lock.unlock();

  const PageStore::Mapper& mapper = store_.mapper();
  for (;; wanted = std::max(least, align_up(wanted / 8, slot))) {
    const lamina_status_t status = mapper->reserve(mapper.context, index_, wanted, &range->base);
    if (status == LAMINA_OK) break;
    if (status != LAMINA_OUT_OF_MEMORY) return status;
    if (wanted == least) {
      return fail(LAMINA_OUT_OF_HOST_MEMORY, "out of address space: the arena could not reserve ",
                  format_size(least), "; raise the limit (ulimit -v), or use mode=slabs");
    }
  }
  range->first->size = wanted;
  out = std::move(range);
  return LAMINA_OK;
}

lamina_status_t PagedHeap::release_unused_ranges(const PagedStream* stream) {
  Segments unused;
  std::unique_lock lock(lock_);
  for (Segment* next = segments_.oldest(); next != nullptr;) {
    auto& range = static_cast<AddressRange&>(*std::exchange(next, Segments::newer(next)));
    if (range.mapping_count != 0 || (stream != nullptr && range.owner != stream)) continue;
    const std::lock_guard owner(range.owner->lock);
    if (!range.is_idle()) continue;
    PagedStream::Addresses& addresses = owner_of(range).of(range.kind);
    addresses.free.erase(range.first);
    addresses.reserved -= range.first->size;
    if (addresses.last_idle == &range) addresses.last_idle = nullptr;
    reserved_bytes_ -= range.first->size;
    segments_.remove(&range);
    unused.push(&range);
  }
  lock.unlock();

  lamina_status_t status = LAMINA_OK;
  while (Segment* segment = unused.oldest()) {
    unused.remove(segment);
    const Owned<AddressRange> range(static_cast<AddressRange*>(segment), {context_.memory});
    keep_first(status, store_.mapper()->release(store_.mapper().context, &range->base.span));
  }
  return status;
}

lamina_status_t PagedHeap::release_idle(uint64_t target_bytes) {
  if (context_.held_bytes() <= target_bytes) return LAMINA_OK;
  lamina_status_t status = LAMINA_OK;
  std::unique_lock lock(lock_);
  // By index, since other threads may add streams meanwhile.
  for (size_t index = 0, count = stream_heaps_.size(); index < count; ++index) {
    PagedStream& stream = *stream_heaps_[index];
    lock.unlock();
    const Transfers::Scope transfer(context_.transfers);
    keep_first(status, store_.trim(stream, target_bytes));
    lock.lock();
  }
  detoured_bytes_ = 0;
  lock.unlock();
  keep_first(status, release_unused_ranges(nullptr));
  check_invariants();
  return status;
}

}  // namespace lamina::arena
