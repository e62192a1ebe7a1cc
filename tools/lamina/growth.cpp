// A trace does not mark steps, and a model's layers pile up memory as steps do. So all that happens
// within one call into the model counts as one step, and outside a model each allocation does.
#include "growth.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <lamina/block.hpp>
#include <numeric>
#include <utility>

#include "frames.hpp"

namespace lamina::cli {
namespace {

using traces::Moment;
using traces::Trace;

// How many steps must show growth: more where the stack says less about what a step is.
constexpr uint64_t kLeastModelCalls = 3;
constexpr uint64_t kLeastRepeats = 6;
constexpr uint64_t kLeastRepeatsWithoutStack = 16;
// Without stacks, only this tells steps from layers: a step frees far more than it leaves behind.
constexpr uint64_t kLeastFreedPerKeptByte = 16;

// By stack: a number for its call into the model, or 0 if it is in none.
std::vector<uint32_t> number_calls(const Trace& trace) {
  const auto is_python = [](const traces::Stack& stack) {
    return std::any_of(stack.begin(), stack.end(),
                       [](const std::string& frame) { return frame.find(".py:") != frame.npos; });
  };
  const bool has_python = std::any_of(trace.stacks.begin(), trace.stacks.end(), is_python);
  std::map<traces::Stack, uint32_t> numbers;
  std::vector<uint32_t> calls;
  for (const traces::Stack& stack : trace.stacks) {
    const std::span<const std::string> call = call_into_model(stack);
    // PyTorch's backward pass runs on a thread without Python, and counts as one call.
    const bool is_backward = has_python && !is_python(stack);
    const traces::Stack callers(call.begin() + (call.empty() ? 0 : 1), call.end());
    const auto next = static_cast<uint32_t>(numbers.size() + 1);
    calls.push_back(
        call.empty() && !is_backward ? 0 : numbers.try_emplace(callers, next).first->second);
  }
  return calls;
}

// A stretch of steps in each of which something was true of a site.
struct Run {
  uint64_t steps = 0;
  Moment first = 0;
  Moment last = 0;
  Moment longest_gap = 0;

  void extend(Moment now) {
    if (steps++ == 0) first = last = now;
    longest_gap = std::max(longest_gap, now - std::exchange(last, now));
  }
  bool is_steady() const { return longest_gap <= (last - first) / 4; }
  bool lasts_until(Moment moment, uint64_t least_steps) const {
    return steps >= least_steps && moment - last <= 3 * (last - first) / (steps - 1);
  }
};

// The bytes that have been freed, by how many events they had lived through.
class FreedByAge {
 public:
  void add(Moment age, uint64_t bytes) { bytes_[std::bit_width(age)] += bytes; }
  // Ages are told apart only to a power of two, so some may be as little as half of `age`.
  uint64_t at_least(Moment age) const {
    return std::accumulate(bytes_.begin() + std::bit_width(age), bytes_.end(), uint64_t{0});
  }

 private:
  std::array<uint64_t, 65> bytes_{};
};

struct SiteHistory {
  uint64_t live = 0;
  uint64_t highest = 0;
  uint64_t deepest_fall = 0;

  Run keeping;  // blocks that are still live
  uint64_t last_keeping_step = 0;
  uint64_t freed_before_keeping = 0;  // these two are of the whole job
  uint64_t live_before_keeping = 0;

  Run enlarging;
  uint64_t last_step = 0;
  uint64_t first_size_of_step = 0;
};

class Scan {
 public:
  Scan(const Trace& trace, Moment moment)
      : trace_(trace), moment_(moment), calls_(number_calls(trace)), is_kept_(moment) {
    for (const uint32_t index : trace.live_at(moment)) {
      is_kept_[index] = true;
      sites_.try_emplace(Site::of(trace, index));
    }
    std::vector<LiveBlock> live(trace.slot_count);
    for (Moment now = 0; now < moment; ++now) {
      const traces::Event& event = trace.events[now];
      if (event.is_free) {
        note_free(now, live[event.slot]);
      } else {
        live[event.slot] = {now, note_allocation(now)};
      }
    }
  }

  std::map<Site, Growth> growth() const {
    std::map<Site, Growth> found;
    for (const auto& [site, history] : sites_) {
      if (keeps_blocks(site, history)) {
        found[site] = {history.live, history.keeping.steps};
      } else if (history.enlarging.lasts_until(moment_, kLeastRepeats)) {
        found[site] = {history.live, history.enlarging.steps, true};
      }
    }
    return found;
  }

 private:
  struct LiveBlock {
    Moment birth = 0;
    SiteHistory* site = nullptr;  // NULL unless the site has a block at the moment
  };

  void note_free(Moment now, LiveBlock block) {
    const uint64_t size = trace_.events[now].size;
    live_ -= size;
    freed_ += size;
    freed_by_age_.add(now - block.birth, size);
    SiteHistory* const site = block.site;
    if (site == nullptr) return;
    site->live -= size;
    site->deepest_fall = std::max(site->deepest_fall, site->highest - site->live);
  }

  SiteHistory* note_allocation(Moment now) {
    const uint64_t size = trace_.events[now].size;
    const uint32_t call = calls_[trace_.stack_of(now)];
    if (call == 0 || call != current_call_) ++step_;
    current_call_ = call;
    live_ += size;
    const auto found = sites_.find(Site::of(trace_, now));
    if (found == sites_.end()) return nullptr;
    SiteHistory& site = found->second;
    const bool has_older_block = site.live != 0;
    site.highest = std::max(site.highest, site.live += size);
    if (now < trace_.prior_blocks) return &site;  // their order is unknown

    if (is_kept_[now] && std::exchange(site.last_keeping_step, step_) != step_) {
      if (site.keeping.steps == 0) {
        site.freed_before_keeping = freed_;
        site.live_before_keeping = live_;
      }
      site.keeping.extend(now);
    }
    if (std::exchange(site.last_step, step_) != step_) {
      const uint64_t before = std::exchange(site.first_size_of_step, size);
      if (size < before || !has_older_block) site.enlarging = {};
      if (size > before) site.enlarging.extend(now);
    }
    return &site;
  }

  bool keeps_blocks(Site site, const SiteHistory& history) const {
    // A site that has freed this much before is only at the high point of a cycle.
    if (history.deepest_fall > history.live / 2) return false;
    if (calls_[site.stack] != 0) return history.keeping.lasts_until(moment_, kLeastModelCalls);
    if (site.stack != 0) return history.keeping.lasts_until(moment_, kLeastRepeats);
    // A size may be new in each step, so the job's other blocks must show what it gives back.
    if (freed_by_age_.at_least(moment_ - history.keeping.first) > history.live / 2) return false;
    const uint64_t kept = excess(live_, history.live_before_keeping);
    return history.keeping.lasts_until(moment_, kLeastRepeatsWithoutStack) &&
           history.keeping.is_steady() &&
           (freed_ - history.freed_before_keeping) / kLeastFreedPerKeptByte >= kept;
  }

  const Trace& trace_;
  Moment moment_;
  std::vector<uint32_t> calls_;
  std::vector<bool> is_kept_;          // by event: its block is live at the moment
  std::map<Site, SiteHistory> sites_;  // of those blocks
  uint32_t current_call_ = 0;
  uint64_t step_ = 0;
  uint64_t live_ = 0;
  uint64_t freed_ = 0;
  FreedByAge freed_by_age_;
};

}  // namespace

std::map<Site, Growth> find_growth(const Trace& trace, Moment moment) {
  return Scan(trace, moment).growth();
}

}  // namespace lamina::cli
