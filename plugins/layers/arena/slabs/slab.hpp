// Slabs, and the indexes in which one stream finds their free ranges.
#pragma once

#include <array>
#include <bit>

#include "size_bins.hpp"
#include "slabs/age_tree.hpp"
#include "stream_heap.hpp"

namespace lamina::arena {

// Shared slabs are indexed by size, so that a block can leave out those that it must not pin.
// Tier 0 has those up to 32 MiB, and each later one those up to four times as large.
inline constexpr unsigned kTiers = 7;
constexpr unsigned tier_of(uint64_t slab_size) {
  const auto width = static_cast<unsigned>(std::bit_width((slab_size - 1) >> 25));
  return std::min((width + 1) / 2, kTiers - 1);
}

struct Slab : Segment {
  using Segment::Segment;

  enum class Kind : uint8_t {
    kSmall,   // for small blocks
    kShared,  // for several larger ones
    kWhole,   // for one block at a time
  };

  uint64_t size() const { return base.span.size; }

  Kind kind = Kind::kSmall;
  uint8_t tier = 0;
  bool listed = false;        // in IdleSlabs
  bool used_again = false;    // since it was listed
  lamina_fence_t last_use{};  // behind every use of its free ranges
  Link<Slab> by_age;
  Link<Slab> by_size;
};

struct SlabStream : StreamHeap {
  using StreamHeap::StreamHeap;

  SizeBins small;
  std::array<AgeTree, kTiers> shared;
  SizeBins whole;
};

// Calls `use` with the index that has the slab's free ranges.
template <class Use>
auto with_index(const Slab& slab, Use use) {
  auto& owner = static_cast<SlabStream&>(*slab.owner);
  if (slab.kind == Slab::Kind::kShared) return use(owner.shared[slab.tier]);
  return use(slab.kind == Slab::Kind::kSmall ? owner.small : owner.whole);
}

}  // namespace lamina::arena
