// What the original allocator held for each stream and pool, over time.
#pragma once

#include <compare>
#include <lamina_traces/trace.hpp>
#include <map>

namespace lamina::traces {

struct Holder {
  uint64_t stream = 0;  // as the file names it
  uint32_t pool = 0;

  auto operator<=>(const Holder&) const = default;
};

struct Holdings {
  struct Change {
    Moment moment;
    Holder holder;
    int64_t bytes;
  };

  // `holders` has one for each of the trace's streams, and `requester` made the failed request.
  void find_idle_memory(const Trace& trace, const std::vector<Holder>& holders, Holder requester,
                        RecordedFailure& failure) const;
  std::vector<PoolChange> pool_changes(const Trace& trace) const;

  std::map<Holder, uint64_t> at_end;
  std::vector<Change> changes;

 private:
  // After the changes that come before `moment`, and with `inclusive` those at it too.
  std::map<Holder, uint64_t> held_at(Moment moment, bool inclusive) const;
};

}  // namespace lamina::traces
