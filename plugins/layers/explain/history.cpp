#include "history.hpp"

#include <algorithm>
#include <lamina/block.hpp>
#include <lamina/error.hpp>
#include <mutex>
#include <span>
#include <utility>

namespace lamina::explain {

Event& History::append(const Event& event) {
  const size_t place = event_count_ % kMostEvents;
  if (place == ring_.size()) [[unlikely]] {
    ring_.reserve(kMostEvents);
    ring_.emplace_back();
  }
  ++event_count_;
  return ring_[place] = event;
}

void History::change(Event& block, Action action) {
  if (std::exchange(block.action, action) != action) append(block);
}

void History::apply_allocation(const Pending& call, Young& young) {
  const size_t reserved = call.event.size < kLargeBlockBytes ? kPlacesForLargeBlocks : 0;
  if (live_.size() + young.count + reserved >= kMostLiveBlocks) {
    drivers_[call.event.driver].untracked_bytes += call.event.size;
    return;
  }
  append(call.event);
  young.calls[young.count++] = &call;
}

void History::apply_free(const Pending& call, Young& young) {
  for (size_t index = young.count; index-- > 0;) {
    if (young.calls[index]->key != call.key) continue;
    append(young.calls[index]->event).action = Action::kFree;
    young.calls[index] = young.calls[--young.count];
    return;
  }
  if (const auto found = live_.find(call.key); found != live_.end()) {
    change(found->second, Action::kFree);
    live_.erase(found);
  } else if (!call.is_nested) {
    uint64_t& untracked = drivers_[call.event.driver].untracked_bytes;
    untracked = excess(untracked, call.event.size);
  }
}

// A history that lacks memory must not fail the job, so it loses the event instead.
void History::apply_pending() {
  Young young;
  for (const Pending& call : std::span(pending_).first(std::exchange(pending_count_, 0))) {
    const bool is_free = call.event.action == Action::kFree;
    guard([&] { is_free ? apply_free(call, young) : apply_allocation(call, young); });
  }
  for (const Pending* call : std::span(young.calls).first(young.count)) {
    guard([&] { live_[call->key] = call->event; });
  }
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

void History::note_sleep(const void* layer, bool is_asleep) {
  const std::lock_guard lock(lock_);
  apply_pending();
  for (auto& [key, block] : live_) {
    if (key.layer != layer || !block.can_sleep) continue;
    change(block, is_asleep ? Action::kFree : Action::kAllocate);
  }
}

void History::forget(const void* layer) {
  const std::lock_guard lock(lock_);
  apply_pending();
  for (auto& [key, block] : live_) {
    if (key.layer == layer) change(block, Action::kFree);
  }
  std::erase_if(live_, [&](const auto& entry) { return entry.first.layer == layer; });
}

void History::refused(Refusal& refusal) {
  const std::lock_guard lock(lock_);
  apply_pending();
  refusal.untracked_bytes = drivers_[refusal.request.driver].untracked_bytes;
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

  Window window;
  window.live.reserve(live_.size());
  for (const auto& [key, block] : live_) {
    if (block.driver == driver && block.action != Action::kFree) window.live.push_back(block);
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
