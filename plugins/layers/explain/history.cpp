#include "history.hpp"

#include <algorithm>
#include <lamina/block.hpp>
#include <mutex>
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

void History::note_held(uint16_t driver, uint64_t held_bytes) {
  const uint64_t before = std::exchange(drivers_[driver].held_bytes, held_bytes);
  if (before != held_bytes) append({.size = before, .driver = driver, .action = Action::kReserve});
}

void History::allocated(const BlockKey& key, const Event& event, uint64_t held_bytes) {
  const std::lock_guard lock(lock_);
  ++allocation_count_;
  note_held(event.driver, held_bytes);
  if (live_.size() == kMostLiveBlocks) {
    drivers_[event.driver].untracked_bytes += event.size;
    return;
  }
  Event& block = live_[key] = event;
  if (block.address == 0) block.address = kFirstStandIn + allocation_count_;
  append(block);
}

void History::freed(const BlockKey& key, uint16_t driver, uint64_t size, bool is_nested) {
  const std::lock_guard lock(lock_);
  if (const auto found = live_.find(key); found != live_.end()) {
    found->second.action = Action::kFree;
    append(found->second);
    live_.erase(found);
  } else if (!is_nested) {
    uint64_t& untracked = drivers_[driver].untracked_bytes;
    untracked = excess(untracked, size);
  }
}

void History::refused(Refusal& refusal) {
  const std::lock_guard lock(lock_);
  note_held(refusal.request.driver, refusal.held_bytes);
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
