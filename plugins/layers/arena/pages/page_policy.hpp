// How large pages are, and when the heap grows rather than move them.
#pragma once

#include <algorithm>
#include <atomic>
#include <bit>

#include "context.hpp"
#include "pages/page.hpp"

namespace lamina::arena {

// What the policy allows one request.
struct PageTerms {
  uint64_t smallest;      // a block's end is rounded up to a multiple of this
  uint64_t largest;       // of new pages
  uint64_t largest_idle;  // of idle pages, unless the request is pressed
  bool mixes_sizes;
  uint64_t held;           // when the request began
  uint64_t ceiling;        // to hold more than this, idle pages that do not fit go back first
  uint64_t good_enough;    // a best fit that lacks no more bytes than this is simply backed
  uint64_t growth;         // bytes of new pages that are better than moving idle ones
  uint64_t bound;          // past this many held bytes, an idle page of any size is better
  size_t donors_compared;  // other streams whose idle pages may be better than the stream's own
};

// The heap's lock protects it, except that `kind_for` reads only an atomic.
class PagePolicy {
 public:
  PagePolicy(const Settings& settings, const lamina_pages_t& pages)
      : mixes_sizes_((pages.flags & LAMINA_PAGES_MIXED_SIZES) != 0 && !settings.page),
        fine_(std::max(pages.granularity, kFinePage)),
        // A held page never moves, so fine pages that a pool had outgrown would be lost to it.
        coarse_(std::max(
            pages.granularity,
            settings.page.value_or(settings.hold && !mixes_sizes_ ? kFinePage : kCoarsePage))),
        least_coarse_block_(mixes_sizes_ || settings.hold ? kSmallBlock : UINT64_MAX) {}

  bool mixes_sizes() const { return mixes_sizes_; }
  RangeKind kind_for(uint64_t size) const {
    const bool is_coarse = size >= least_coarse_block_.load(std::memory_order_relaxed);
    return is_coarse ? RangeKind::kCoarse : RangeKind::kFine;
  }
  uint64_t slot_size(RangeKind kind) const {
    return kind == RangeKind::kFine || mixes_sizes_ ? fine_ : coarse_;
  }

  // Coarse pages save driver calls, but a few of them would be much of a small job's footprint.
  void note_miss(uint64_t size, uint64_t held, uint64_t requests_since) {
    debt_ -= std::min(debt_, requests_since);
    if (size < kSmallBlock || held + size <= kLeastCoarsePages * coarse_) return;
    is_small_job_ = false;
    least_coarse_block_.store(kSmallBlock, std::memory_order_relaxed);
  }
  // The driver makes one move at a time, so each delays all the `threads` that need it just then.
  void note_moves(size_t remaps, size_t transfers, size_t threads) {
    debt_ += threads * (remaps * kRequestsPerRemap + transfers * kRequestsPerTransfer);
    debt_ = std::min(debt_, 2 * (kFreeRemaps + kRemapsToFullSlack) * kRequestsPerRemap);
  }
  void note_held(uint64_t held) { peak_held_ = std::max(peak_held_, held); }
  void note_running_out() { has_run_out_ = true; }

  // The heap moves pages for as long as that is rare. The deeper its debt of moves, the more of the
  // stated slack it may grow into instead.
  PageTerms terms(uint64_t size, RangeKind kind, const Accounting& totals, size_t streams,
                  bool has_run_out) const {
    const uint64_t held = totals.held_bytes();
    const uint64_t peak = std::max(totals.peak_live_bytes(), size);
    PageTerms terms = sizes(size, kind, held, peak);
    terms.largest_idle = kind == RangeKind::kCoarse && mixes_sizes_ ? kGiB : slot_size(kind);
    terms.mixes_sizes = mixes_sizes_;
    terms.held = held;
    terms.ceiling = peak_held_;
    if (has_run_out) terms.smallest = slot_size(kind);
    const uint64_t per_stream = 2 * streams * (is_small_job_ ? fine_ : coarse_);
    const uint64_t most_slack = std::max(peak / 1000 * kSlackPerMille, per_stream);
    terms.bound = peak + most_slack;
    terms.good_enough = kPagesLackedByGoodFit * terms.smallest;

    const uint64_t remaps = debt_ / kRequestsPerRemap;
    if (remaps <= kFreeRemaps || has_run_out) return terms;
    const uint64_t steps = std::min(remaps - kFreeRemaps, kRemapsToFullSlack);
    const uint64_t limit = peak + most_slack / kRemapsToFullSlack * steps;
    terms.growth = excess(limit, held);
    terms.ceiling = std::max(terms.ceiling, limit);
    terms.good_enough = 0;
    // A stream that keeps moving its own pages needs them all, so it is better off with another's.
    terms.donors_compared = kDonorsToCompare;
    return terms;
  }

 private:
  static constexpr uint64_t kFinePage = 2 * kMiB;
  static constexpr uint64_t kCoarsePage = 8 * kMiB;
  static constexpr uint64_t kLargestLoosePage = 64 * kMiB;
  static constexpr uint64_t kLargestPage = 256 * kMiB;
  static constexpr uint64_t kLeastCoarsePages = 8;
  static constexpr uint64_t kPagesLackedByGoodFit = 4;
  // Under the stated 10%, which leaves room for the rounding of blocks to pages.
  static constexpr uint64_t kSlackPerMille = 85;

  // A remap takes about 75 us, so this rate adds about 150 ns to each allocate and free.
  static constexpr uint64_t kRequestsPerRemap = 256;
  // Taking another stream's page where it is mapped costs only a wait on the device.
  static constexpr uint64_t kRequestsPerTransfer = 16;
  // A burst of remaps, as when a job changes shape, is no reason to hold more memory from then on.
  static constexpr uint64_t kFreeRemaps = 1024;
  static constexpr uint64_t kRemapsToFullSlack = 4096;

  // The driver's time goes by pages, whatever their size, so they are as large as the job can
  // afford: the peak of live bytes over one of these.
  static constexpr uint64_t kEndPagesPerPeak = 1024;
  static constexpr uint64_t kInnerPagesPerPeak = 160;
  static constexpr uint64_t kRegrownPagesPerPeak = 192;
  static constexpr uint64_t kIndebtedPagesPerPeak = 64;

  PageTerms sizes(uint64_t size, RangeKind kind, uint64_t held, uint64_t peak) const {
    const uint64_t slot = slot_size(kind);
    if (kind == RangeKind::kFine || !mixes_sizes_) return {slot, slot};
    if (is_small_job_) return {slot, std::clamp(std::bit_floor(size / 8), slot, coarse_)};
    const auto page = [&](uint64_t bytes) {
      return std::clamp(std::bit_floor(bytes), coarse_, std::max(coarse_, kLargestPage));
    };
    uint64_t end_page = peak / kEndPagesPerPeak;
    if (!has_run_out_ && debt_ > kFreeRemaps * kRequestsPerRemap) {
      // The heap is growing into its slack anyway, and larger pages take fewer moves.
      end_page = std::min(peak / kIndebtedPagesPerPeak, kLargestLoosePage);
    } else if (!has_run_out_ && held + size < peak_held_ - peak_held_ / 10) {
      // Well below its earlier peak, as after a trim, rounding up sets no new one.
      end_page = std::min(peak / kRegrownPagesPerPeak, kLargestLoosePage);
    }
    const uint64_t smallest = page(end_page);
    return {smallest, std::max(smallest, page(std::min(peak / kInnerPagesPerPeak, size)))};
  }

  const bool mixes_sizes_;
  const uint64_t fine_;
  const uint64_t coarse_;
  std::atomic<uint64_t> least_coarse_block_;
  bool is_small_job_ = true;
  bool has_run_out_ = false;
  uint64_t peak_held_ = 0;
  uint64_t debt_ = 0;  // in requests: each move adds some, and each request pays one off
};

}  // namespace lamina::arena
