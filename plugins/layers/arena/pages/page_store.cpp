#include "pages/page_store.hpp"

namespace lamina::arena {
namespace {

// Pages and aliases go in batches, so that no lock is held for long.
constexpr size_t kBatch = 64;
constexpr size_t kMappingsPerPage = 4;
constexpr size_t kSpareMappings = 4096;

bool has_settled_mappings(const Page& page) {
  return !page.has_mapping(
      [](const Mapping& mapping) { return mapping.state != Mapping::State::kReady; });
}

void set_state(Mapping& mapping, Mapping::State state, const StreamHeap* held) {
  const auto lock = lock_unless(*mapping.range->owner, held);
  mapping.state = state;
}

}  // namespace

PageStore::PageStore(Context& context, SpinLock& heap_lock, const lamina_request_t& page_request)
    : context_(context),
      accounting_(context.accounting_for(page_request.memory_type)),
      heap_lock_(heap_lock),
      mapper_(context.upstream.capability<lamina_virtual_memory_table_t>()),
      page_request_(page_request),
      page_records_(context.memory),
      mapping_records_(context.memory) {}

void PageStore::release_all() {
  for (Page& page : pages_) {
    context_.wait(page.last_use);
    bool is_mapped = false;
    for (Mapping& mapping : page.mappings) {
      if (unmap(mapping) == LAMINA_OK) {
        --mapping.range->mapping_count;
      } else {
        is_mapped = true;
      }
    }
    if (!is_mapped) destroy(page);
  }
}

Mapping& PageStore::add_mapping(AddressRange& range, uint64_t offset, uint64_t page_size) {
  Page* page = page_records_.make(static_cast<uint8_t>(std::countr_zero(page_size)));
  pages_.push(page);
  ++page_count_;
  try {
    return add_mapping(range, offset, *page);
  } catch (...) {
    forget_page(*page);
    throw;
  }
}

void PageStore::forget_page(Page& page) {
  pages_.remove(&page);
  --page_count_;
  page_records_.recycle(&page);
}

Mapping& PageStore::add_mapping(AddressRange& range, uint64_t offset, Page& page) {
  const uint64_t end = offset + page.size();
  if (end > range.fresh_offset()) range.slots.resize(end >> range.slot_bits);
  Mapping* mapping = mapping_records_.make(&page, offset, end, &range);
  range.fill_slots(*mapping, mapping);
  page.mappings.push(mapping);
  mappings_.push(mapping);
  ++range.mapping_count;
  ++mapping_count_;
  return *mapping;
}

void PageStore::forget_mapping(Mapping& mapping) {
  mapping.page->mappings.remove(&mapping);
  mappings_.remove(&mapping);
  --mapping.range->mapping_count;
  --mapping_count_;
  mapping_records_.recycle(&mapping);
}

lamina_status_t PageStore::create(Page& page) {
  lamina_request_t request = page_request_;
  request.size = page.size();
  lamina_block_t block{};
  if (const auto status = context_.upstream.allocate(request, LAMINA_HOST_STREAM, block)) {
    return status;
  }
  accounting_.acquired(page.size());
  const std::lock_guard lock(heap_lock_);
  page.block = block;
  return LAMINA_OK;
}

lamina_status_t PageStore::destroy(Page& page) {
  std::unique_lock lock(heap_lock_);
  const lamina_block_t block = std::exchange(page.block, {});
  lock.unlock();
  const lamina_status_t status = context_.upstream.free(block, LAMINA_HOST_STREAM);
  accounting_.released(block.span.size);
  return status;
}

lamina_status_t PageStore::unmap(const Mapping& mapping) const {
  const lamina_span_t target =
      slice(mapping.range->base.span, mapping.offset, mapping.end - mapping.offset);
  return mapper_->unmap(mapper_.context, &target);
}

void PageStore::add_donor(PagedStream& stream) {
  const std::lock_guard lock(donors_lock_);
  stream.is_donor = true;
  donors_.push(&stream);
  ++donor_count_;
}

PagedStream* PageStore::next_donor() {
  const std::lock_guard lock(donors_lock_);
  PagedStream* donor = donors_.oldest();
  if (donor == nullptr) return nullptr;
  donors_.remove(donor);
  donors_.push(donor);
  return donor;
}

bool PageStore::confirm_donor(PagedStream& stream) {
  if (stream.idle.bytes() != 0) return true;
  if (std::exchange(stream.is_donor, false)) {
    const std::lock_guard lock(donors_lock_);
    donors_.remove(&stream);
    --donor_count_;
  }
  return false;
}

Vector<PagedStream*> PageStore::find_donors(const PagedStream& own, uint64_t bytes,
                                            const Ordering& ordering) {
  Vector<PagedStream*> found(context_.memory);
  const size_t most_refusals = bytes == UINT64_MAX ? SIZE_MAX : kDonorsToCompare;
  uint64_t found_bytes = 0;
  size_t refusals = 0;
  for (size_t turns = donor_count_; turns != 0 && refusals < most_refusals; --turns) {
    if (found_bytes >= bytes && found.size() + refusals >= kDonorsToCompare) break;
    PagedStream* donor = next_donor();
    if (donor == nullptr) break;
    std::unique_lock lock(donor->lock);
    if (donor == &own || !confirm_donor(*donor)) continue;
    const uint64_t idle_bytes = donor->idle.bytes();
    const lamina_fence_t newest = donor->last_use;
    lamina_fence_t oldest = newest;
    for (unsigned bits = IdlePages::kLeastBits; bits <= IdlePages::kMostBits; ++bits) {
      const Page* page = donor->idle.oldest(bits);
      if (page != nullptr && page->last_use.epoch < oldest.epoch) oldest = page->last_use;
    }
    lock.unlock();
    // Asking about the newest fence also finds out how far a busy stream has got.
    const bool gives_all = ordering.allows(newest) || context_.poll(newest);
    if (gives_all || context_.has_passed(oldest)) found.push_back(donor);
    found_bytes += gives_all ? idle_bytes : 0;
    refusals += gives_all ? 0 : 1;
  }
  return found;
}

// The smallest page that is enough, or else the largest, so that few go.
size_t PageStore::begin_release(PagedStream& stream, uint64_t& bytes, bool may_wait,
                                std::span<Page*> out) {
  const std::lock_guard lock(stream.lock);
  size_t count = 0;
  while (bytes != 0 && count < out.size()) {
    Page* chosen = nullptr;
    for (unsigned bits = IdlePages::kLeastBits; bits <= IdlePages::kMostBits; ++bits) {
      Page* page = stream.idle.oldest(bits);
      while (page != nullptr && !has_settled_mappings(*page)) page = page->in_idle.newer;
      if (page == nullptr || !(may_wait || context_.has_passed(page->last_use))) continue;
      chosen = page;
      if (page->size() >= bytes) break;
    }
    if (chosen == nullptr) break;
    stream.take(*chosen, Page::State::kLeaving);
    for (Mapping& mapping : chosen->mappings) {
      set_state(mapping, Mapping::State::kUnmapping, &stream);
    }
    out[count++] = chosen;
    bytes -= std::min(bytes, chosen->size());
  }
  return count;
}

lamina_status_t PageStore::finish_unmapping(Mapping& mapping, bool wanted) {
  const lamina_status_t status = wanted ? unmap(mapping) : LAMINA_OK;
  const std::lock_guard lock(heap_lock_);
  const std::lock_guard owner(mapping.range->owner->lock);
  if (wanted && status == LAMINA_OK) {
    mapping.range->fill_slots(mapping, nullptr);
    forget_mapping(mapping);
  } else {
    mapping.state = Mapping::State::kReady;
  }
  return status;
}

// A page that cannot be awaited or unmapped becomes idle again.
lamina_status_t PageStore::give_back(std::span<Page* const> pages, PagedStream& from) {
  lamina_status_t first = LAMINA_OK;
  for (Page* page : pages) {
    lamina_status_t status = context_.wait(page->last_use);
    std::unique_lock lock(heap_lock_);
    for (Mapping* next = page->mappings.oldest(); next != nullptr;) {
      Mapping& mapping = *std::exchange(next, next->of_page.newer);
      lock.unlock();
      keep_first(status, finish_unmapping(mapping, status == LAMINA_OK));
      lock.lock();
    }
    if (status == LAMINA_OK) {
      lock.unlock();
      status = destroy(*page);
      lock.lock();
      forget_page(*page);
    } else {
      const std::lock_guard owner(from.lock);
      make_idle(*page, from);
    }
    keep_first(first, status);
  }
  return first;
}

lamina_status_t PageStore::shed(uint64_t bytes, std::span<PagedStream* const> streams,
                                const PagedStream* awaited) {
  std::array<Page*, kBatch> batch{};
  for (PagedStream* stream : streams) {
    while (bytes != 0) {
      std::unique_lock lock(heap_lock_);
      const size_t count = begin_release(*stream, bytes, stream == awaited, batch);
      lock.unlock();
      if (count == 0) break;
      if (const auto status = give_back(std::span(batch).first(count), *stream)) return status;
    }
  }
  return LAMINA_OK;
}

lamina_status_t PageStore::trim(PagedStream& stream, uint64_t target_bytes) {
  const uint64_t held = context_.held_bytes();
  std::unique_lock lock(stream.lock);
  // No more than is idle now, because other threads go on freeing.
  const uint64_t bytes = std::min(excess(held, target_bytes), stream.idle.bytes());
  lock.unlock();
  return shed(bytes, std::array{&stream}, &stream);
}

// Three in four mappings are then aliases, so the search for one is short.
void PageStore::limit_mappings() {
  for (bool progressed = true; progressed;) {
    std::array<Mapping*, kBatch> batch{};
    size_t count = 0;
    std::unique_lock lock(heap_lock_);
    const size_t limit = kMappingsPerPage * page_count_ + kSpareMappings;
    if (mapping_count_ <= limit) return;
    const bool may_wait = mapping_count_ > limit + kSpareMappings;
    for (size_t turns = 2 * mapping_count_; turns != 0 && count < kBatch; --turns) {
      Mapping& mapping = *mappings_.oldest();
      mappings_.remove(&mapping);
      mappings_.push(&mapping);
      const std::lock_guard owner(mapping.range->owner->lock);
      const bool is_alias = mapping.state == Mapping::State::kReady && mapping.blocks == 0 &&
                            mapping.page->mappings.oldest() != mapping.page->mappings.newest();
      if (!is_alias || std::exchange(mapping.used_again, false)) continue;
      mapping.state = Mapping::State::kUnmapping;
      batch[count++] = &mapping;
    }
    lock.unlock();

    progressed = false;
    for (Mapping* mapping : std::span(batch).first(count)) {
      const bool passed = context_.poll(mapping->last_use) ||
                          (may_wait && context_.wait(mapping->last_use) == LAMINA_OK);
      // An alias that stays is no reason to fail the request.
      progressed = (finish_unmapping(*mapping, passed) == LAMINA_OK && passed) || progressed;
    }
  }
}

}  // namespace lamina::arena
