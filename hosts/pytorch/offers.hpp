// The memory of one device that other processes have been offered.
#pragma once

#include <lamina/lamina.h>
#include <sys/random.h>
#include <sys/resource.h>

#include <array>
#include <atomic>
#include <lamina/external.hpp>
#include <lamina/sharing.hpp>
#include <map>
#include <memory>
#include <mutex>
#include <tuple>

namespace lamina::pytorch {

using Secret = std::array<uint64_t, 2>;

inline Secret make_secret() {
  Secret secret{};
  if (getrandom(secret.data(), sizeof(secret), 0) < 0) throw_system_failure("getrandom");
  return secret;
}

// A receiver maps whole pages or slabs. So blocks that lie within one window of the smallest page's
// size share an offer, and cost it one mapping. Any of them keeps that memory where it is.
//
// `mutex_` protects the private members.
class Offers {
 public:
  // `span` is that of the first block, and stays backed for as long as the offer stands.
  struct Offer {
    Secret secret;
    lamina_span_t span;
    size_t blocks = 0;
  };

  // Where the memory of the block's offer starts, as an offset in its span's handle.
  static uint64_t start_of(const lamina_span_t& block) {
    return is_in_one_window(block) ? block.offset / kWindow * kWindow : block.offset;
  }

  // Neighbouring offers, exported as one span so that the pages between them are mapped only once.
  struct Run {
    struct Member {
      Secret secret;
      uint64_t offset;  // of its memory, from the start of the run
    };
    std::vector<Member> members;
    Shared pieces;
  };

  Offer join(const lamina_span_t& block) {
    const std::lock_guard lock(mutex_);
    auto found = by_place_.find(place_of(block));
    if (found == by_place_.end()) {
      found = by_place_.emplace(place_of(block), Offer{make_secret(), block}).first;
      by_secret_.emplace(found->second.secret, found->first);
    }
    ++found->second.blocks;
    return found->second;
  }

  // Before the block is freed.
  void leave(const lamina_span_t& block) {
    const std::lock_guard lock(mutex_);
    const auto found = by_place_.find(place_of(block));
    if (--found->second.blocks != 0) return;
    by_secret_.erase(found->second.secret);
    by_place_.erase(found);
    forget_runs();
  }

  // The offer, and those that follow it in memory, up to `most` in all. The lock is held
  // throughout, so that none of them is freed meanwhile.
  std::shared_ptr<const Run> export_run(const Chain& chain, const Secret& first, size_t most) {
    const std::lock_guard lock(mutex_);
    const auto place = by_secret_.find(first);
    if (place == by_secret_.end()) {
      throw Error(LAMINA_NOT_FOUND, "the handle is stale: its tensor has been freed");
    }
    if (const auto kept = runs_.find({first, most}); kept != runs_.end()) return kept->second;

    auto next = by_place_.find(place->second);
    lamina_span_t span{next->second.span.handle, start_of(next->second.span), 0};
    std::vector<Run::Member> members;
    do {
      const Offer& offer = (next++)->second;
      members.push_back({offer.secret, start_of(offer.span) - span.offset});
      span.size = std::max(span.size, offer.span.offset + offer.span.size - span.offset);
    } while (members.size() < most && next != by_place_.end() && extends(span, next->second.span));

    auto run = std::make_shared<const Run>(Run{std::move(members), Shared::of(chain, span)});
    if (kept_by_all_ + run->pieces.pieces().size() <= most_kept()) {
      runs_.emplace(std::pair(first, most), run);
      kept_by_all_ += run->pieces.pieces().size();
    }
    return run;
  }

  // Around a fork, whose child must not keep the pages alive.
  void before_fork() { mutex_.lock(); }
  void after_fork(bool is_child) {
    if (is_child) forget_runs();
    mutex_.unlock();
  }

  // Whether an export has ever succeeded.
  std::atomic<bool> have_been_exported{false};

 private:
  using Place = std::tuple<uint64_t, uint64_t, bool>;
  static constexpr uint64_t kWindow = 2 * kMiB;
  // A receiver that keeps one tensor keeps its whole run from going back to the device.
  static constexpr uint64_t kLargestRun = 512 * kMiB;

  static bool is_in_one_window(const lamina_span_t& block) {
    return block.offset % kWindow + block.size <= kWindow;
  }
  static Place place_of(const lamina_span_t& block) {
    return {block.handle, start_of(block), is_in_one_window(block)};
  }
  // With no whole window between the two, everything between them is backed.
  static bool extends(const lamina_span_t& run, const lamina_span_t& block) {
    return block.handle == run.handle &&
           block.offset < align_up(run.offset + run.size, kWindow) + kWindow &&
           block.offset + block.size - run.offset <= kLargestRun;
  }
  // The program needs descriptors too.
  static size_t most_kept() {
    rlimit open_files{};
    getrlimit(RLIMIT_NOFILE, &open_files);
    return open_files.rlim_cur / 4;
  }

  void forget_runs() {
    for (const auto& [request, run] : runs_) kept_by_all_ -= run->pieces.pieces().size();
    runs_.clear();
  }

  static inline std::atomic<size_t> kept_by_all_{0};  // pieces, on all devices
  std::mutex mutex_;
  std::map<Place, Offer> by_place_;
  std::map<Secret, Place> by_secret_;
  // Weights are sent again and again. Descriptors keep their pages from the device, so all are
  // closed when any offer ends.
  std::map<std::pair<Secret, size_t>, std::shared_ptr<const Run>> runs_;
};

}  // namespace lamina::pytorch
