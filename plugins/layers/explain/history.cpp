#include "history.hpp"

#include <algorithm>
#include <lamina/block.hpp>
#include <lamina/error.hpp>
#include <mutex>
#include <span>
#include <utility>

namespace lamina::explain {
namespace {

// Blocks without an address get a made-up one from this number up, where no process or device has
// memory.
constexpr uint64_t kFirstStandIn = uint64_t{1} << 60;

}  // namespace

void History::append(const Event& event) {
  if (ring_.size() == kMostEvents) {
    ring_[event_count_ % kMostEvents] = event;
  } else {
    ring_.reserve(kMostEvents);
    ring_.push_back(event);
  }
  ++event_count_;
}

void History::apply(const Pending& call) {
  const Event& event = call.event;
  if (event.action == Action::kAllocate) {
    if (live_.size() < kMostLiveBlocks) return append(live_[call.key] = event);
    drivers_[event.driver].untracked_bytes += event.size;
  } else if (const auto found = live_.find(call.key); found != live_.end()) {
    found->second.action = Action::kFree;
    append(found->second);
    live_.erase(found);
  } else if (!call.is_nested) {
    uint64_t& untracked = drivers_[event.driver].untracked_bytes;
    untracked = excess(untracked, event.size);
  }
}

void History::apply_pending() {
  for (const Pending& call : std::span(pending_).first(std::exchange(pending_count_, 0))) {
    // A history that lacks memory must not fail the job.
    guard([&] { apply(call); });
  }
}

void History::defer(const Pending& call) {
  pending_[pending_count_++] = call;
  if (pending_count_ == pending_.size()) [[unlikely]] {
    apply_pending();
  }
}

void History::allocated(const BlockKey& key, Event event) {
  const std::lock_guard lock(lock_);
  ++allocation_count_;
  if (event.address == 0) event.address = kFirstStandIn + allocation_count_;
  defer({key, event});
}

void History::freed(const BlockKey& key, uint16_t driver, uint64_t size, bool is_nested) {
  const std::lock_guard lock(lock_);
  defer({key, {.size = size, .driver = driver, .action = Action::kFree}, is_nested});
}

void History::note_held(uint16_t driver, const lamina_counters_t& counters) {
  const std::lock_guard lock(lock_);
  Driver& known = drivers_[driver];
  const auto change_to = [&](uint64_t held_bytes) {
    if (held_bytes == known.held_bytes) return;
    apply_pending();
    append({.size = known.held_bytes, .driver = driver, .action = Action::kReserve});
    known.held_bytes = held_bytes;
  };
  if (known.peak_held_bytes != counters.peak_held_bytes) change_to(counters.peak_held_bytes);
  known.peak_held_bytes = counters.peak_held_bytes;
  change_to(counters.held_bytes);
}

void History::refused(Refusal& refusal) {
  const std::lock_guard lock(lock_);
  apply_pending();
  refusal.events_before = event_count_;
  refusal.allocations_before = allocation_count_;
}

uint64_t History::allocations_since(const Refusal& refusal) const {
  const std::lock_guard lock(lock_);
  return allocation_count_ - refusal.allocations_before;
}

std::optional<Window> History::window_up_to(const Refusal& refusal) const {
  const uint16_t driver = refusal.request.driver;
  const std::lock_guard lock(lock_);
  const uint64_t oldest = event_count_ - ring_.size();
  if (refusal.events_before < oldest) return std::nullopt;

  Window window{.untracked_bytes = drivers_.at(driver).untracked_bytes};
  window.live.reserve(live_.size());
  for (const auto& [key, block] : live_) {
    if (block.driver == driver) window.live.push_back(block);
  }
  // Winds the live blocks back to the refusal. Most later events are a dying job's frees.
  for (uint64_t number = event_count_; number-- > refusal.events_before;) {
    const Event& event = ring_[number % kMostEvents];
    if (event.driver != driver) continue;
    if (event.action == Action::kFree) window.live.push_back(event);
    if (event.action == Action::kAllocate) {
      std::erase_if(window.live,
                    [&](const Event& block) { return block.address == event.address; });
    }
  }
  window.events.reserve(refusal.events_before - oldest);
  for (uint64_t number = oldest; number < refusal.events_before; ++number) {
    const Event& event = ring_[number % kMostEvents];
    if (event.driver == driver) window.events.push_back(event);
  }
  return window;
}

}  // namespace lamina::explain
