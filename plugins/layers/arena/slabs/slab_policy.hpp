// How large slabs are, which blocks may share them, and when idle ones go back.
#pragma once

#include <atomic>

#include "context.hpp"
#include "slabs/slab.hpp"

namespace lamina::arena {

// The heap's lock protects it, except that the members which a warm call needs read only atomics.
class SlabPolicy {
 public:
  SlabPolicy(const Settings& settings, const lamina_heap_t& heap, uint64_t quantum)
      : holds_(settings.hold),
        largest_small_block_(settings.never_splits ? 0 : kSmallBlock),
        largest_slab_(heap.max_allocation_size / quantum * quantum),
        // Where a free stalls the device, or never comes, large slabs are better cut up than
        // traded.
        roomy_split_(
            settings.never_splits
                ? 0
                : settings.split.value_or((heap.flags & LAMINA_HEAP_CHEAP_FREE) != 0 && !holds_
                                              ? kCheapFreeSplit
                                              : UINT64_MAX)),
        split_(roomy_split_) {}

  Slab::Kind kind_for(uint64_t size) const {
    if (size <= largest_small_block_) return Slab::Kind::kSmall;
    return size <= split() ? Slab::Kind::kShared : Slab::Kind::kWhole;
  }

  // A block keeps its whole slab from going back, so it shares only slabs up to this tier.
  unsigned last_tier_for(uint64_t size) const {
    if (holds_) return kTiers - 1;
    const uint64_t largest = std::bit_floor(std::min(size, kGiB)) * kSlabPerBlock;
    return std::min(tier_of(largest), tier_of(std::max(split(), kStep)));
  }

  // The largest idle slab that a block may take.
  uint64_t loosest_fit(uint64_t size) const {
    if (size <= kSmallBlock) return kStep;
    if (size > split()) return align_up(size + size / kLoosestFit, kStep);
    const unsigned tier = last_tier_for(size);
    return tier == kTiers - 1 ? LAMINA_MAX_SIZE : 32 * kMiB << 2 * tier;
  }

  uint64_t new_slab_size(uint64_t size) const {
    uint64_t wanted = size;
    if (kind_for(size) == Slab::Kind::kShared) {
      // Blocks of a few MiB share a slab, once the heap is too large to notice the spare room.
      if (size <= kSharedSlab / 2) wanted = std::max(size, std::min(kSharedSlab, held_ / 8));
      if (size > kSharedSlab && is_creeping()) wanted += size / 8;
    }
    return std::max(size, std::min(align_up(wanted, kStep), largest_slab_));
  }

  // The bytes that should go back before a new slab comes. They go only where that avoids a new
  // peak, so a job that repeats itself settles.
  uint64_t excess_with(uint64_t slab_size, Slab::Kind kind) {
    if (holds_) return 0;
    if (kind == Slab::Kind::kShared && is_creeping() && held_ + slab_size > peak_held_) {
      peak_held_ += slab_size / 8;
    }
    // One small slab is not worth a stall, but many are.
    const uint64_t most = peak_held_ + (kind == Slab::Kind::kSmall ? peak_held_ / 64 : 0);
    return excess(held_ + slab_size, most);
  }

  // Asking whether the streams are idle takes longer the more there are. So among many, only one
  // new slab in several asks, and the others leave their excess to it.
  bool defer_eviction(size_t streams_to_ask) {
    deferred_ = deferred_ < streams_to_ask / kStreamsPerDeferral ? deferred_ + 1 : 0;
    return deferred_ != 0;
  }

  // `room` is what the upstream has left. Near the end of that, large blocks stop sharing slabs.
  // That costs driver calls, and lets all idle memory go back.
  void note_room(uint64_t room, uint64_t slab_size) {
    const uint64_t wanted = held_ + slab_size;
    if (holds_ || is_tight_ || (room >= slab_size && room - slab_size >= wanted / 2)) return;
    is_tight_ = true;
    const uint64_t split = std::max((held_ + room) / kTightSlabsPerDevice, kSharedSlab);
    split_.store(std::min(split, roomy_split_), std::memory_order_relaxed);
  }
  bool is_tight() const { return is_tight_; }

  void note_added(const Slab& slab) {
    held_ += slab.size();
    if (slab.kind != Slab::Kind::kSmall && deferred_ == 0) peak_held_ = std::max(peak_held_, held_);
  }
  void note_removed(const Slab& slab) { held_ -= slab.size(); }
  // The smallest slabs go by the dozen when a job changes phase, which says nothing of its sizes.
  void note_eviction(Slab::Kind wanted, uint64_t slab_size) {
    if (wanted == Slab::Kind::kShared && slab_size > kStep) ++evictions_;
  }
  void note_trim() {
    peak_held_ = held_;
    deferred_ = 0;
    evictions_ = 0;
    is_tight_ = false;
    split_.store(roomy_split_, std::memory_order_relaxed);
  }

 private:
  static constexpr uint64_t kStep = 2 * kMiB;
  static constexpr uint64_t kSharedSlab = 20 * kMiB;
  static constexpr uint64_t kCheapFreeSplit = 32 * kMiB;
  static constexpr uint64_t kSlabPerBlock = 256;  // before rounding up to a tier
  static constexpr uint64_t kLoosestFit = 16;     // a whole slab may be larger by this part
  static constexpr uint64_t kTightSlabsPerDevice = 64;
  static constexpr size_t kStreamsPerDeferral = 128;

  // A larger block has a slab to itself.
  uint64_t split() const { return split_.load(std::memory_order_relaxed); }
  // Giving a slab back stalls the device. After this many times the job is evidently not settling,
  // and gets more room each time. A split means that driver calls are preferred to spare room.
  bool is_creeping() const { return evictions_ > 256 && split() == UINT64_MAX; }

  const bool holds_;
  const uint64_t largest_small_block_;
  const uint64_t largest_slab_;
  const uint64_t roomy_split_;
  std::atomic<uint64_t> split_;
  bool is_tight_ = false;
  uint64_t held_ = 0;
  uint64_t peak_held_ = 0;  // since the last trim, less the slabs whose eviction was deferred
  size_t deferred_ = 0;
  uint64_t evictions_ = 0;
};

}  // namespace lamina::arena
