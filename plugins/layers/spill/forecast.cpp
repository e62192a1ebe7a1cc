#include "forecast.hpp"

#include <algorithm>
#include <utility>

#include "range_max.hpp"

namespace lamina::spill {
namespace {

constexpr uint32_t kOverflowsToTrust = 2;
// Each allocation pays for this many entries to be planned, which bounds the cost of any job.
constexpr uint64_t kCreditPerAllocation = 8;

uint64_t combine(uint64_t hash, uint64_t value) {
  constexpr uint64_t kGoldenRatio = 0x9E3779B97F4A7C15;
  hash = (hash ^ value) * kGoldenRatio;
  return hash ^ (hash >> 32);
}

}  // namespace

Forecast::Forecast(HostMemory memory)
    : memory_(memory), log_(memory), sites_(memory), live_in_context_(memory), live_(memory) {}

void Forecast::forget() { *this = Forecast(memory_); }

uint64_t Forecast::context_of(uint64_t size) const {
  uint64_t context = combine(0, size);
  for (const uint64_t call : recent_calls_) context = combine(context, call);
  return context;
}

uint64_t Forecast::site_of(uint64_t context) const {
  const auto live = live_in_context_.find(context);
  return combine(context, live != live_in_context_.end() ? live->second : 0);
}

void Forecast::remember_call(uint64_t call) {
  std::shift_right(recent_calls_.begin(), recent_calls_.end(), 1);
  recent_calls_.front() = call;
}

uint64_t Forecast::predict_rise(uint64_t size, uint64_t capacity) {
  const auto found = sites_.find(site_of(context_of(size)));
  if (found == sites_.end() || found->second.overflows_in_a_row < kOverflowsToTrust) return 0;
  // The site has come round again, so the time since its last block is a whole step.
  const uint64_t start = found->second.last_freed;
  if (start >= first_ && log_[start - first_].awaits_plan && now() - start <= planning_credit_) {
    planning_credit_ -= now() - start;
    plan(start, capacity);
  }
  return found->second.rise;
}

// Goes through the blocks since `start` that lived through an overflow, best first. One whose life
// still has too high a peak is taken off the demand, which lowers the rise of those that follow.
void Forecast::plan(uint64_t start, uint64_t capacity) {
  const std::span<Life> step = std::span(log_).subspan(start - first_);
  Vector<int64_t> demands(memory_);
  Vector<size_t> ranking(memory_);
  for (size_t index = 0; index < step.size(); ++index) {
    Life& life = step[index];
    demands.push_back(static_cast<int64_t>(life.demand));
    life.awaits_plan = false;
    if (!life.overflowed) continue;
    Site& site = sites_.at(life.site);
    if (site.overflows_in_a_row < kOverflowsToTrust) continue;
    ranking.push_back(index);
    // A loop within a step, as over a model's layers, must not undo what the whole step showed.
    if (2 * step.size() < site.planned_over) continue;
    site.rise = UINT64_MAX;
    site.planned_over = step.size();
  }
  // A block that waits long is read least for the room that it makes. Of two that wait as long,
  // the larger slows fewer kernels.
  const auto worth = [&](size_t index) {
    const uint64_t lifetime = step[index].freed_at - start - index;
    return static_cast<double>(step[index].size) * static_cast<double>(lifetime);
  };
  std::sort(ranking.begin(), ranking.end(), [&](size_t one, size_t other) {
    return std::pair(worth(other), one) < std::pair(worth(one), other);
  });

  RangeMax demand(demands, memory_);
  for (const size_t index : ranking) {
    const Life& life = step[index];
    const size_t end = life.freed_at - start;
    const int64_t peak = demand.largest(index, end);
    const int64_t further = peak - demand.largest(index, index + 1);
    uint64_t& rise = sites_.at(life.site).rise;
    rise = std::min(rise, life.size + static_cast<uint64_t>(further));
    if (std::cmp_greater(peak, capacity)) demand.add(index, end, -static_cast<int64_t>(life.size));
  }
}

void Forecast::drop_oldest() {
  log_.erase(log_.begin(), log_.begin() + kHorizon);
  first_ += kHorizon;
  std::erase_if(sites_, [&](const auto& entry) { return entry.second.last_seen < first_; });
}

void Forecast::note_allocation(const lamina_span_t& span, uint64_t demand, bool overflows) {
  if (log_.size() == 2 * kHorizon) drop_oldest();
  const uint64_t context = context_of(span.size);
  const uint64_t site = site_of(context);
  sites_[site].last_seen = now();
  if (live_.emplace(place_of(span), Live{context, now()}).second) ++live_in_context_[context];
  log_.push_back({site, span.size, demand});
  if (overflows) last_overflow_end_ = now();
  planning_credit_ = std::min(planning_credit_ + kCreditPerAllocation, 4 * kHorizon);
  remember_call(span.size);
}

void Forecast::note_free(const lamina_span_t& span) {
  remember_call(~span.size);
  const auto found = live_.find(place_of(span));
  if (found == live_.end()) return;
  const auto [context, made_at] = found->second;
  live_.erase(found);
  if (--live_in_context_.at(context) == 0) live_in_context_.erase(context);
  if (made_at < first_) return;

  Life& life = log_[made_at - first_];
  life.freed_at = now();
  life.awaits_plan = life.overflowed = last_overflow_end_ > made_at;
  Site& site = sites_.at(life.site);
  site.last_freed = made_at;
  site.overflows_in_a_row =
      life.overflowed ? std::min(site.overflows_in_a_row + 1, kOverflowsToTrust) : 0;
}

}  // namespace lamina::spill
