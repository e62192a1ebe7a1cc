// Reading a paged heap as a whole: the walk, and the invariants that debug builds check.
#include <cstdio>
#include <cstdlib>

#include "pages/paged_heap.hpp"

namespace lamina::arena {
namespace {

#ifdef NDEBUG
constexpr bool kChecksInvariants = false;
#else
constexpr bool kChecksInvariants = true;
#endif

void require(bool holds, const char* invariant) {
  if (holds) return;
  std::fprintf(stderr, "lamina: arena: broken invariant: %s\n", invariant);
  std::abort();
}

void check_page(const Page& page, bool holds) {
  size_t mappings = 0;
  size_t in_use = 0;
  for (const Mapping& mapping : page.mappings) {
    ++mappings;
    in_use += mapping.blocks != 0 ? 1 : 0;
    require(mapping.end - mapping.offset == page.size(), "a page maps whole");
    require(page.state != Page::State::kLeaving || mapping.blocks == 0,
            "no block lies on a page that is leaving");
  }
  require(in_use <= 1, "at most one mapping of a page has blocks");
  require(!holds || mappings <= 1, "a held page has one address");
  require((page.state == Page::State::kIdle) == (page.idle_on != nullptr),
          "exactly the idle pages have a stream that they are idle on");
  require(page.state != Page::State::kIdle || (in_use == 0 && page.exists()),
          "an idle page has memory and no blocks");
  require(page.state != Page::State::kBusy || (in_use == 1 && page.exists()),
          "a busy page has memory and blocks");
}

// Returns the number of ranges. One of them may still be waiting for its mappings.
size_t check_range(const AddressRange& addresses) {
  size_t count = 0;
  uint64_t end = 0;
  const Mapping* current = nullptr;
  uint32_t blocks = 0;
  const auto move_to = [&](const Mapping* next) {
    if (next == current) return;
    require(current == nullptr || current->blocks == blocks, "a mapping counts its blocks");
    current = next;
    blocks = 0;
  };
  for (const Range* range = addresses.first; range != nullptr; range = range->after, ++count) {
    require(range->offset == std::exchange(end, range->end()), "ranges tile their segment");
    require(!range->is_free() || range->after == nullptr || !range->after->is_free(),
            "free neighbours are merged");
    for (uint64_t offset = range->offset; !range->is_free() && offset < end;
         offset = current->end) {
      move_to(addresses.mapping_at(offset));
      if (current == nullptr || current->blocks == 0) return count;
      require(current->offset <= offset && offset < current->end, "a slot lies in its mapping");
      ++blocks;
    }
  }
  move_to(nullptr);
  require(end == addresses.base.span.size, "ranges cover their segment");
  return count;
}

}  // namespace

void PagedHeap::check_invariants() {
  if (!kChecksInvariants) return;
  // A check reads everything, so a large heap is checked less often.
  if (calls_until_check_-- > 0) return;
  const Freeze freeze(*this);
  size_t records = stream_count_ + store_.mapping_count();
  uint64_t idle_bytes = 0;
  for (const Page& page : store_.pages()) {
    check_page(page, context_.settings.hold);
    idle_bytes += page.state == Page::State::kIdle ? page.size() : 0;
  }
  for (const auto& stream : stream_heaps_) {
    require(stream->idle.bytes() == 0 || stream->is_donor, "a stream with idle pages is a donor");
    idle_bytes -= stream->idle.bytes();
  }
  require(idle_bytes == 0, "the streams list exactly the idle pages");
  for (const Segment& segment : segments_) {
    records += check_range(static_cast<const AddressRange&>(segment));
  }
  calls_until_check_ = static_cast<int64_t>(records / 64);
}

void PagedHeap::walk_frozen(const Visitor& visitor) const {
  // A held page never moves, so it is shown at its address even while it is idle.
  const auto is_shown = [&](const Mapping& mapping) {
    return mapping.page->exists() && (mapping.blocks != 0 || context_.settings.hold);
  };
  for (const Segment& segment : segments_) {
    const auto& addresses = static_cast<const AddressRange&>(segment);
    for (const Range* range = segment.first; range != nullptr; range = range->after) {
      uint64_t start = range->offset;
      const auto visit_up_to = [&](uint64_t end) {
        if (end == start) return;
        visitor(slice(segment.base, start, end - start), range->state == Range::State::kLive,
                segment.owner->stream);
      };
      uint64_t offset = start;
      while (offset < std::min(range->end(), addresses.fresh_offset())) {
        const Mapping* mapping = addresses.mapping_at(offset);
        const uint64_t next =
            std::min(range->end(), mapping != nullptr
                                       ? mapping->end
                                       : addresses.slot_start(offset) + addresses.slot_size());
        if (mapping == nullptr || !is_shown(*mapping)) {
          visit_up_to(offset);
          start = next;
        }
        offset = next;
      }
      visit_up_to(offset);
    }
  }
  for (const Page& page : store_.pages()) {
    if (!page.exists() || page.has_mapping(is_shown)) continue;
    const PagedStream* holder = page.idle_on;
    visitor(page.block, false, holder != nullptr ? holder->stream : nullptr);
  }
}

}  // namespace lamina::arena
