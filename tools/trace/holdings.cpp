#include "holdings.hpp"

#include <algorithm>
#include <tuple>

namespace lamina::traces {

std::map<Holder, uint64_t> Holdings::held_at(Moment moment, bool inclusive) const {
  std::map<Holder, uint64_t> held = at_end;
  for (const Change& change : changes) {
    if (change.moment >= moment + (inclusive ? 1 : 0)) {
      held[change.holder] -= static_cast<uint64_t>(change.bytes);
    }
  }
  // A sum is negative if events were skipped.
  std::erase_if(held, [](const auto& entry) { return entry.second > kMaxBlockBytes; });
  return held;
}

void Holdings::find_idle_memory(const Trace& trace, const std::vector<Holder>& holders,
                                Holder requester, RecordedFailure& failure) const {
  std::map<Holder, uint64_t> idle = held_at(failure.moment, true);
  for (const uint32_t index : trace.live_at(failure.moment)) {
    uint64_t& bytes = idle[holders[trace.events[index].stream]];
    bytes -= std::min(bytes, trace.events[index].size);
  }
  for (const auto& [holder, bytes] : idle) {
    if (holder.pool != 0 && holder.pool != requester.pool) failure.idle_in_pools += bytes;
    // Before an arena fails it has tried the memory of every stream.
    if (holder.pool == 0 && holder.stream != requester.stream && !trace.recorded_on_lamina) {
      failure.idle_on_other_streams += bytes;
    }
  }
}

std::vector<PoolChange> Holdings::pool_changes(const Trace& trace) const {
  struct Life {
    uint64_t bytes_at_start = 0;
    uint64_t bytes_at_end = 0;
    std::optional<Moment> first_use;
    Moment last_use = 0;
  };
  std::map<uint32_t, Life> lives;
  for (const auto& [holder, bytes] : held_at(0, false)) lives[holder.pool].bytes_at_start += bytes;
  for (const auto& [holder, bytes] : at_end) lives[holder.pool].bytes_at_end += bytes;
  for (Moment now = trace.prior_blocks; now < trace.events.size(); ++now) {
    const uint32_t pool = trace.stream_pools[trace.events[now].stream];
    if (pool == 0) continue;
    Life& life = lives[pool];
    if (!life.first_use && !trace.events[now].is_free) life.first_use = now;
    life.last_use = now + 1;
  }
  lives.erase(0);

  std::vector<PoolChange> all;
  for (const auto& [pool, life] : lives) {
    // A pool on Lamina's pages has no events for its growth, so it is known only at the end.
    const Moment start = trace.recorded_on_lamina ? life.first_use.value_or(0) : 0;
    if (life.bytes_at_start != 0) all.push_back({start, pool, life.bytes_at_start});
    if (life.bytes_at_end == 0 && trace.recorded_on_lamina) all.push_back({life.last_use, pool, 0});
  }
  for (const Change& change : changes) {
    if (change.holder.pool == 0 || change.bytes >= 0) continue;
    const PoolChange release{change.moment, change.holder.pool, 0};
    if (all.empty() || all.back() != release) all.push_back(release);
  }
  // At one moment a pool is filled before it is released.
  std::sort(all.begin(), all.end(), [](const PoolChange& a, const PoolChange& b) {
    return std::tie(a.moment, b.bytes, a.pool) < std::tie(b.moment, a.bytes, b.pool);
  });
  return all;
}

}  // namespace lamina::traces
