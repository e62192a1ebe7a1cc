// Chooses a block's addresses. Address space is cheap and pages are not, so a block is placed
// first and backed later.
#pragma once

#include "pages/page_policy.hpp"
#include "pages/page_store.hpp"

namespace lamina::arena {

// How hard a request tries.
enum class Effort : uint8_t {
  kUsual,
  kEveryRange,      // compares every free range, and takes any idle page that fits
  kFreshAddresses,  // goes where idle pages of every size fit
};

// One attempt to serve a miss.
struct Attempt {
  Context& context;
  PageStore& store;
  PagedStream& own;
  const uint64_t size;
  const bool capturing;
  const RangeKind kind;
  const Effort effort;
  Ordering ordering;
  Vector<PagedStream*> donors;
  PageTerms terms{};

  // Both need the heap's lock and the stream's own.

  // Whether an idle page of `holder`, whose lock the caller has too, may be taken.
  bool may_take(const Page& page, const PagedStream& holder) const {
    return &holder == &own || (terms.growth < page.size() && ordering.allows(page.last_use));
  }
  // Whether a mapping without blocks may be unmapped now.
  bool may_replace(const Mapping& mapping) const {
    return mapping.state == Mapping::State::kReady && !capturing && !context.settings.hold &&
           context.has_passed(mapping.last_use);
  }
};

struct Place {
  bool is_blocked() const { return blocked_until != 0; }

  Range* free = nullptr;  // NULL for no place
  uint64_t offset = 0;
  uint64_t lack = 0;  // bytes that would have to be mapped
  // The end of the last mapping that is in the way and cannot go yet, and the latest of their
  // fences.
  uint64_t blocked_until = 0;
  lamina_fence_t blocker{};
};

// These need the heap's lock and the stream's own.

// What a block at `offset`, within `free`, would take.
Place survey(const Attempt& attempt, Range* free, uint64_t offset);
// Among the stream's own free ranges.
Place best_place(const Attempt& attempt, bool avoid_blocked);
// Takes a donor's idle range, with its mappings, if that lacks less than `own_best`.
Place adopt_better_range(const Attempt& attempt, const Place& own_best);

}  // namespace lamina::arena
