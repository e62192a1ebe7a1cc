#include "builder.hpp"

#include <algorithm>

#include "errors.hpp"

namespace lamina::traces {
namespace {

void check_event_count(size_t count) {
  if (count >= kMaxEvents) {
    refuse("it has more than the limit of {} events; record a shorter stretch", kMaxEvents);
  }
}

// `positions` is sorted.
template <class T>
void erase_positions(std::vector<T>& items, const std::vector<size_t>& positions) {
  size_t kept = 0;
  auto next = positions.begin();
  for (size_t i = 0; i < items.size(); ++i) {
    if (next != positions.end() && *next == i) {
      ++next;
    } else {
      items[kept++] = items[i];
    }
  }
  items.resize(kept);
}

}  // namespace

Builder::Builder(std::string format, std::string place_name) : place_name_(std::move(place_name)) {
  trace_.format = std::move(format);
}

uint16_t Builder::stream_of(Holder holder, uint64_t place) {
  const auto [entry, is_new] = streams_.try_emplace(holder, static_cast<uint16_t>(holders_.size()));
  if (!is_new) return entry->second;
  holders_.push_back(holder);
  trace_.stream_pools.push_back(holder.pool);
  recorded_streams_.insert(holder.stream);
  if (recorded_streams_.size() > kMaxStreams || holders_.size() > UINT16_MAX) {
    refuse("{} {}: more than the limit of {} streams", place_name_, place, kMaxStreams);
  }
  return entry->second;
}

Event Builder::make_event(const Call& call, uint32_t slot, bool is_free) {
  check_event_count(trace_.events.size() + prior_.size());
  if (call.size > kMaxBlockBytes) {
    refuse("{} {}: a size of {} bytes is over the limit of 2^56", place_name_, call.place,
           call.size);
  }
  const uint16_t stream = stream_of({call.stream, call.pool}, call.place);
  return {call.size, slot, stream, call.alignment_log2, is_free};
}

void Builder::append(const Event& event, uint32_t stack) {
  if (stack != 0) {
    trace_.event_stacks.resize(trace_.events.size());
    trace_.event_stacks.push_back(stack);
  }
  trace_.events.push_back(event);
}

void Builder::allocate(const Call& call) {
  ++trace_.allocations;
  if (call.size == 0) return;
  const auto [entry, is_new] = live_.try_emplace(call.address);
  Block& block = entry->second;
  if (!is_new) {
    allocated_twice_.note(call.place);
    append({block.size, block.slot, block.stream, 0, true}, 0);
  } else if (spare_slots_.empty()) {
    block.slot = trace_.slot_count++;
  } else {
    block.slot = spare_slots_.back();
    spare_slots_.pop_back();
  }
  const Event event = make_event(call, block.slot, false);
  block = {event.size, event.slot, event.stream};
  append(event, call.stack);
}

void Builder::free(const Call& call) {
  ++trace_.frees;
  Event event{};
  if (const auto found = live_.find(call.address); found != live_.end()) {
    Call in_its_pool = call;
    in_its_pool.pool = holders_[found->second.stream].pool;
    event = make_event(in_its_pool, found->second.slot, true);
    if (call.size != 0 && call.size != found->second.size) wrong_size_.note(call.place);
    event.size = found->second.size;
    live_.erase(found);
  } else {
    if (call.size == 0) return;
    // No earlier event has this slot, so the block can have it from the start.
    event = make_event(call, trace_.slot_count++, true);
    unmatched_.push_back({call.address, call.place, trace_.events.size(), freed_addresses_.size()});
  }
  spare_slots_.push_back(event.slot);
  freed_addresses_.push_back(call.address);
  append(event, 0);
}

void Builder::live_at_end(const Call& call) {
  if (call.size == 0 || live_.contains(call.address)) return;
  prior_.push_back(make_event(call, trace_.slot_count++, false));
  prior_stacks_.push_back(call.stack);
}

void Builder::fail(Holder requester, RecordedFailure failure) {
  check_event_count(trace_.failures.size());
  failure.moment = trace_.events.size();
  trace_.failures.push_back(failure);
  last_requester_ = requester;
}

void Builder::change_holding(Holder holder, int64_t bytes) {
  holdings_.changes.push_back({trace_.events.size(), holder, bytes});
}

void Builder::reserve(uint64_t total_bytes) {
  trace_.reservations.push_back({trace_.events.size(), total_bytes});
}

uint32_t Builder::add_stack(Stack stack) {
  trace_.stacks.push_back(std::move(stack));
  return static_cast<uint32_t>(trace_.stacks.size() - 1);
}

void Builder::report(const Oddity& oddity, std::string_view what, std::string_view consequence) {
  if (oddity.count == 0) return;
  const std::string others =
      oddity.count > 1 ? fmt::format(" and {} more", oddity.count - 1) : std::string();
  warn(fmt::format("{} {}{}: {}; {}", place_name_, oddity.first_place, others, what, consequence));
}

// Makes prior blocks of the frees that have no allocation. An address that was already freed cannot
// be such a block's: returns the events of those.
std::vector<size_t> Builder::resolve_unmatched() {
  if (unmatched_.empty()) return {};
  std::unordered_map<uint64_t, size_t> first_free;
  for (const Unmatched& free : unmatched_) first_free.try_emplace(free.address, SIZE_MAX);
  for (size_t i = 0; i < freed_addresses_.size(); ++i) {
    const auto found = first_free.find(freed_addresses_[i]);
    if (found != first_free.end()) found->second = std::min(found->second, i);
  }

  std::vector<size_t> repeats;
  Oddity older;
  Oddity repeated;
  for (const Unmatched& free : unmatched_) {
    if (first_free[free.address] < free.earlier_frees) {
      repeated.note(free.place);
      repeats.push_back(free.event);
    } else {
      older.note(free.place);
      prior_.push_back(trace_.events[free.event]);
      prior_.back().is_free = false;
      prior_stacks_.push_back(0);
    }
  }
  report(older, "a free with no allocation", "its block counts as live from the start");
  report(repeated, "a second free of one address", "it is left out");
  return repeats;
}

void Builder::measure() {
  uint64_t live = 0;
  auto failure = trace_.failures.begin();
  for (Moment moment = 0;; ++moment) {
    for (; failure != trace_.failures.end() && failure->moment == moment; ++failure) {
      failure->live_bytes = live;
    }
    if (moment == trace_.prior_blocks) trace_.prior_bytes = live;
    if (live > trace_.peak_live_bytes) {
      if (live > kMaxBlockBytes * 16) refuse("its live bytes pass the limit of 2^60");
      trace_.peak_live_bytes = live;
      trace_.peak_moment = moment;
    }
    if (moment == trace_.events.size()) return;
    const Event& event = trace_.events[moment];
    live = event.is_free ? live - event.size : live + event.size;
  }
}

// A job that survives a refusal, as it does cuDNN's probes, goes on allocating. One that dies only
// frees, though its handler may make a few scalars.
void Builder::judge_last_failure() {
  constexpr uint64_t kMostBytesAfterDeath = 16 << 10;
  if (trace_.failures.empty()) return;
  RecordedFailure& failure = trace_.failures.back();
  uint64_t allocated = 0;
  for (Moment now = failure.moment; now < trace_.events.size(); ++now) {
    if (!trace_.events[now].is_free) allocated += trace_.events[now].size;
    if (allocated > std::min(kMostBytesAfterDeath, failure.size >> 10)) return;
  }
  failure.is_fatal = failure.size != 0;
  failure.stream = stream_of(last_requester_, 0);
  holdings_.find_idle_memory(trace_, holders_, last_requester_, failure);

  // An allocator frees what it can and tries again, and a log has a line for each try.
  Moment frees_begin = failure.moment;
  while (frees_begin > 0 && trace_.events[frees_begin - 1].is_free) --frees_begin;
  for (auto earlier = trace_.failures.rbegin(); earlier != trace_.failures.rend(); ++earlier) {
    if (earlier->size != failure.size || earlier->moment < frees_begin) break;
    earlier->is_fatal = failure.is_fatal;
  }
}

Trace Builder::finish() && {
  const std::vector<size_t> repeats = resolve_unmatched();
  report(allocated_twice_, "an allocation at an address that is still live",
         "events are missing or out of order, and the older block counts as freed there");
  report(wrong_size_, "a free with another size than its allocation", "the allocation's counts");

  if (trace_.stacks.size() > 1) {
    std::vector<uint32_t>& stacks = trace_.event_stacks;
    stacks.resize(trace_.events.size());
    erase_positions(stacks, repeats);
    stacks.insert(stacks.begin(), prior_stacks_.begin(), prior_stacks_.end());
  }
  erase_positions(trace_.events, repeats);
  trace_.events.insert(trace_.events.begin(), prior_.begin(), prior_.end());

  const auto shift = [&](Moment& moment) {
    const auto dropped = std::lower_bound(repeats.begin(), repeats.end(), moment) - repeats.begin();
    moment = moment - static_cast<Moment>(dropped) + prior_.size();
  };
  for (RecordedFailure& failure : trace_.failures) shift(failure.moment);
  for (Reservation& reservation : trace_.reservations) shift(reservation.moment);
  for (Holdings::Change& change : holdings_.changes) shift(change.moment);
  if (!trace_.reservations.empty()) trace_.reservations.front().moment = 0;

  trace_.recorded_streams = static_cast<uint32_t>(recorded_streams_.size());
  trace_.unmatched_frees = unmatched_.size();
  trace_.prior_blocks = prior_.size();
  measure();
  judge_last_failure();
  trace_.stream_count = static_cast<uint32_t>(holders_.size());
  trace_.pool_changes = holdings_.pool_changes(trace_);
  return std::move(trace_);
}

}  // namespace lamina::traces
