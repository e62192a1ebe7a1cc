#include "pages/backing.hpp"

namespace lamina::arena {
namespace {

unsigned bits_of(uint64_t size) { return static_cast<unsigned>(std::bit_width(size)) - 1; }

}  // namespace

Backing::Backing(Attempt& attempt)
    : attempt_(attempt),
      store_(attempt.store),
      steps_(attempt.context.memory),
      retired_(attempt.context.memory) {}

Backing::~Backing() {
  if (block_ != nullptr) roll_back();
}

// Returns whether the mapping can serve the block.
bool Backing::pin(Mapping& mapping) {
  if (mapping.state != Mapping::State::kReady) return false;
  reserve_more(steps_);
  Step step{Step::Kind::kKeep, &mapping, &attempt_.own, true};
  if (mapping.blocks == 0) {
    Page& page = *mapping.page;
    step.source = page.idle_on.load(std::memory_order_relaxed);
    if (step.source == nullptr) return false;
    const auto lock = lock_unless(*step.source, &attempt_.own);
    if (page.idle_on != step.source || !attempt_.may_take(page, *step.source)) return false;
    if (step.source != &attempt_.own) {
      attempt_.ordering.require(page.last_use);
      step.kind = Step::Kind::kReorder;
      mapping.state = Mapping::State::kPending;
    }
    step.source->take(
        page, step.kind == Step::Kind::kKeep ? Page::State::kBusy : Page::State::kInTransit);
  }
  ++mapping.blocks;
  steps_.push_back(step);
  return true;
}

void Backing::retire(Mapping& mapping) {
  retired_.push_back(&mapping);
  mapping.state = Mapping::State::kUnmapping;
  mapping.range->fill_slots(mapping, nullptr);
}

// How far the block's last page may reach past `offset`, over nothing that is worth keeping.
uint64_t Backing::room_after(uint64_t offset, uint64_t limit) const {
  const AddressRange& range = range_of(block_);
  while (offset < std::min(limit, range.fresh_offset())) {
    const Mapping* mapping = range.mapping_at(offset);
    if (mapping != nullptr && (mapping->blocks != 0 || !attempt_.may_replace(*mapping) ||
                               mapping->page->idle_on == &attempt_.own)) {
      return offset;
    }
    offset += range.slot_size();
  }
  return std::max(offset, limit);
}

bool Backing::plan(const Place& place) {
  AddressRange& range = range_of(place.free);
  const uint64_t free_end = range.slot_start(place.free->end());
  block_ = cut_at(attempt_.own.of(range.kind).free, place.free, place.offset, attempt_.size);

  // First all that is there, so that no gap takes a page which is already beneath the block.
  const uint64_t end = align_up(block_->end(), range.slot_size());
  Vector<Gap> gaps(attempt_.context.memory);
  for (uint64_t offset = range.slot_start(block_->offset); offset < end;) {
    Mapping* mapping = range.mapping_at(offset);
    if (mapping != nullptr && pin(*mapping)) {
      offset = mapping->end;
      continue;
    }
    if (mapping != nullptr && !attempt_.may_replace(*mapping)) return false;
    if (mapping != nullptr) retire(*mapping);
    if (gaps.empty() || gaps.back().end != offset) gaps.push_back({offset, offset});
    offset = gaps.back().end = offset < range.fresh_offset() ? offset + range.slot_size() : end;
  }
  for (const Gap gap : gaps) {
    const bool is_last = gap.end == end;
    fill(gap, is_last ? room_after(end, std::min(free_end, end + kGiB)) : gap.end);
  }
  return true;
}

// The longest idle is the least likely to be missed. Needs the holder's lock.
Page* Backing::oldest_idle(const PagedStream& holder, unsigned first_bits,
                           unsigned last_bits) const {
  for (unsigned bits = first_bits;; bits += first_bits < last_bits ? 1 : -1) {
    Page* page = holder.idle.oldest(bits);
    if (page != nullptr && attempt_.may_take(*page, holder)) return page;
    if (bits == last_bits) return nullptr;
  }
}

// The stream's own pages come first, since they need no wait. Among the first `donors_compared`
// others, a larger page is better, and then one from a stream that has more to spare.
Backing::IdlePage Backing::find_idle(unsigned first_bits, unsigned last_bits,
                                     size_t donors_compared) {
  const auto rank = [](const IdlePage& idle) {
    return std::pair(idle.page->size(), idle.holder->idle.bytes());
  };
  IdlePage best;
  for (size_t next = 0; next <= attempt_.donors.size(); ++next) {
    if (best.page != nullptr && next > donors_compared) break;
    PagedStream* holder = next == 0 ? &attempt_.own : attempt_.donors[next - 1];
    // A donor may be listed twice, and its lock must not be taken again.
    if (holder == best.holder) continue;
    IdlePage found{nullptr, holder, lock_unless(*holder, &attempt_.own)};
    found.page = oldest_idle(*holder, first_bits, last_bits);
    if (found.page != nullptr) {
      if (best.page == nullptr || rank(found) > rank(best)) best = std::move(found);
    } else if (next != 0 && holder->idle.bytes() == 0) {
      // A donor that has nothing left is not worth another look.
      attempt_.donors[--next] = attempt_.donors.back();
      attempt_.donors.pop_back();
    }
  }
  return best;
}

void Backing::fill(Gap gap, uint64_t room_end) {
  AddressRange& range = range_of(block_);
  PageTerms& terms = attempt_.terms;
  const unsigned slot_bits = range.slot_bits;
  for (uint64_t offset = gap.start; offset < gap.end;) {
    const uint64_t room = std::min(room_end - offset, kGiB);
    const uint64_t fit =
        std::min(std::max(room, range.slot_size()), align_up(gap.end - offset, terms.smallest));
    const uint64_t new_size = std::bit_floor(std::min(fit, terms.largest));
    const bool grows = new_size <= terms.growth;
    const bool is_pressed =
        attempt_.effort != Effort::kUsual || terms.held + new_bytes_ + new_size > terms.bound;

    reserve_more(steps_);
    IdlePage idle;
    if (!grows && !attempt_.context.settings.hold) {
      const unsigned fitting = bits_of(std::min(fit, terms.largest_idle));
      idle = find_idle(fitting, slot_bits, terms.donors_compared);
      const unsigned reaching = bits_of(std::max(room, fit));
      if (idle.page == nullptr && is_pressed && terms.mixes_sizes && reaching > fitting) {
        idle = find_idle(fitting + 1, reaching, /*donors_compared=*/0);
      }
    }

    const auto& [page, source, source_lock] = idle;
    const uint64_t size = page != nullptr ? page->size() : new_size;
    for (uint64_t slot = gap.end; slot < offset + size; slot += range.slot_size()) {
      if (Mapping* in_the_way = range.mapping_at(slot)) retire(*in_the_way);
    }
    Mapping* mapping = nullptr;
    if (page != nullptr) {
      if (source != &attempt_.own) attempt_.ordering.require(page->last_use);
      mapping = &store_.add_mapping(range, offset, *page);
      source->take(*page, Page::State::kInTransit);
    } else {
      mapping = &store_.add_mapping(range, offset, size);
      terms.growth -= std::min(terms.growth, size);
      new_bytes_ += size;
      ++new_pages_;
    }
    mapping->blocks = 1;
    steps_.push_back(page != nullptr ? Step{Step::Kind::kMove, mapping, source, false}
                                     : Step{Step::Kind::kCreate, mapping, nullptr, false});
    offset += size;
  }
}

// Neighbouring pages go in one call, which saves the driver setting access on each.
lamina_status_t Backing::map_runs() {
  const PageStore::Mapper& mapper = store_.mapper();
  Vector<lamina_span_t> run(attempt_.context.memory);
  auto first =
      std::find_if(steps_.begin(), steps_.end(), [](Step step) { return !step.is_mapped; });
  while (first != steps_.end()) {
    run.clear();
    auto last = first;
    uint64_t end = first->mapping->offset;
    for (; last != steps_.end() && last->mapping->offset == end; ++last) {
      run.push_back(last->mapping->page->block.span);
      end = last->mapping->end;
    }
    const uint64_t offset = first->mapping->offset;
    const lamina_span_t target = slice(block_->segment->base.span, offset, end - offset);
    if (const auto status =
            mapper->map(mapper.context, &target, run.data(), static_cast<uint32_t>(run.size()))) {
      return status;
    }
    for (; first != last; ++first) first->is_mapped = true;
  }
  return LAMINA_OK;
}

// What can run out comes first, so that such a failure has changed nothing.
lamina_status_t Backing::execute() {
  for (const Step& step : steps_) {
    if (step.kind != Step::Kind::kCreate) continue;
    if (const auto status = store_.create(*step.mapping->page)) return status;
  }
  if (const auto status = attempt_.ordering.enqueue_waits()) return status;
  for (; unmapped_ < retired_.size(); ++unmapped_) {
    if (const auto status = store_.unmap(*retired_[unmapped_])) return status;
  }
  return map_runs();
}

Range* Backing::commit(PagePolicy& policy) {
  PagedStream& own = attempt_.own;
  for (Mapping* mapping : retired_) store_.forget_mapping(*mapping);
  size_t remaps = 0;
  size_t transfers = 0;
  for (const Step& step : steps_) {
    if (step.kind == Step::Kind::kKeep) continue;
    Page& page = *step.mapping->page;
    step.mapping->state = Mapping::State::kReady;
    page.state = Page::State::kBusy;
    // The stream now waits for the page's last user, so its own fence covers that.
    if (step.source != &own && !attempt_.context.has_passed(page.last_use)) {
      page.last_use = own.last_use = api().fence_mark(own.stream);
    }
    remaps += step.kind == Step::Kind::kMove ? 1 : 0;
    transfers += step.kind == Step::Kind::kReorder ? 1 : 0;
  }
  policy.note_moves(remaps, transfers, attempt_.context.transfers.open_count());
  return std::exchange(block_, nullptr);
}

void Backing::roll_back() {
  // During capture a free would wait for the end, and meanwhile serve no one.
  for (const Step& step : steps_) {
    const bool is_spare = step.kind == Step::Kind::kCreate && !step.is_mapped;
    if (is_spare && step.mapping->page->exists() && !attempt_.capturing &&
        !attempt_.context.settings.hold) {
      store_.destroy(*step.mapping->page);
    }
  }
  attempt_.ordering.forget_waits();
  PagedStream& own = attempt_.own;
  const std::lock_guard heap_lock(store_.heap_lock());
  const std::lock_guard own_lock(own.lock);
  AddressRange& range = range_of(block_);
  for (const Step& step : steps_) {
    Page& page = *step.mapping->page;
    step.mapping->state = Mapping::State::kReady;
    if (--step.mapping->blocks != 0) continue;
    if (!step.is_mapped) {
      range.fill_slots(*step.mapping, nullptr);
      store_.forget_mapping(*step.mapping);
    }
    if (page.exists()) {
      PagedStream& holder = step.source != nullptr ? *step.source : own;
      const auto lock = lock_unless(holder, &own);
      store_.make_idle(page, holder);
    } else {
      store_.forget_page(page);
    }
  }
  for (size_t index = 0; index < retired_.size(); ++index) {
    Mapping& mapping = *retired_[index];
    if (index < unmapped_) {
      store_.forget_mapping(mapping);
    } else {
      mapping.state = Mapping::State::kReady;
      range.fill_slots(mapping, &mapping);
    }
  }
  merge(own.of(range.kind).free, block_);
}

}  // namespace lamina::arena
