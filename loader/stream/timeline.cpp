#include "stream/timeline.hpp"

#include <algorithm>

namespace lamina::loader {

Timeline::Event* Timeline::event_covering(uint64_t epoch) {
  for (size_t position = 0; position < pending_events_; ++position) {
    if (events_[position].epoch >= epoch) return &events_[position];
  }
  return nullptr;
}

// When all events are pending, the newest is recorded again, so that the older ones still finish.
lamina_status_t Timeline::record(void* native, uint64_t closed_epoch) {
  const auto& driver = device_.driver();
  const size_t position = std::min(pending_events_, events_.size() - 1);
  Event& event = events_[position];
  if (event.native == nullptr) {
    void* created = nullptr;
    if (const auto status = driver->create_event(driver.context, &created)) return status;
    event.native = created;
  }
  const lamina_status_t status = scope_ == Scope::kWholeDevice
                                     ? driver->record_device_event(driver.context, event.native)
                                     : driver->record_event(driver.context, event.native, native);
  if (status != LAMINA_OK) return status;
  event.epoch = closed_epoch;
  pending_events_ = position + 1;
  return LAMINA_OK;
}

// Drops finished events, oldest first, until `epoch` has passed or one is still pending.
lamina_status_t Timeline::poll_events(uint64_t epoch) {
  const auto& driver = device_.driver();
  while (pending_events_ != 0 && !has_passed(epoch)) {
    if (!has_passed(events_[0].epoch)) {
      const lamina_status_t status = driver->query_event(driver.context, events_[0].native);
      if (status != LAMINA_OK) return status == LAMINA_NOT_READY ? LAMINA_OK : status;
      passed_.advance_to(events_[0].epoch);
    }
    std::rotate(events_.begin(), events_.begin() + 1, events_.begin() + pending_events_--);
  }
  return LAMINA_OK;
}

lamina_status_t Timeline::synchronize(void* native) const {
  const auto& driver = device_.driver();
  return scope_ == Scope::kWholeDevice ? driver->synchronize_device(driver.context)
                                       : driver->synchronize_stream(driver.context, native);
}

lamina_status_t Timeline::poll(void* native, uint64_t epoch) {
  const auto& driver = device_.driver();
  const std::lock_guard lock(mutex_);
  // Only a mark can tell that the device is idle.
  if (scope_ == Scope::kWholeDevice && event_covering(epoch) == nullptr) {
    if (const auto status = record(native, device_.close_epoch())) return status;
  }
  const bool covered = event_covering(epoch) != nullptr;
  uint64_t closed = 0;
  if (!covered) {
    // An idle stream needs no event.
    closed = device_.close_epoch();
    const lamina_status_t status = driver->query_stream(driver.context, native);
    if (status == LAMINA_OK) {
      passed_.advance_to(closed);
      pending_events_ = 0;
    }
    if (status != LAMINA_NOT_READY) return status;
  }
  if (const auto status = poll_events(epoch)) return status;
  if (!covered) {
    if (const auto status = record(native, closed)) return status;
  }
  return has_passed(epoch) ? LAMINA_OK : LAMINA_NOT_READY;
}

lamina_status_t Timeline::enqueue_wait(void* native, uint64_t epoch,
                                       const lamina_stream_t& waiter) {
  const auto& driver = device_.driver();
  const std::lock_guard lock(mutex_);
  if (event_covering(epoch) == nullptr) {
    if (const auto status = record(native, device_.close_epoch())) return status;
  }
  const Event& event = *event_covering(epoch);
  if (const auto status = driver->wait_event(driver.context, event.native, waiter.native)) {
    return status;
  }
  waiters_[waiter.index % waiters_.size()] = {&waiter, event.epoch};
  device_.count_device_wait();
  return LAMINA_OK;
}

bool Timeline::is_awaited_by(const lamina_stream_t& waiter, uint64_t epoch) {
  const std::lock_guard lock(mutex_);
  const Waiter& known = waiters_[waiter.index % waiters_.size()];
  return known.stream == &waiter && known.epoch >= epoch;
}

lamina_status_t Timeline::wait(void* native, uint64_t epoch) {
  std::unique_lock lock(mutex_);
  const Event* recorded = event_covering(epoch);
  const Event event = recorded != nullptr ? *recorded : Event{nullptr, device_.close_epoch()};
  // Another thread may record the event again, which only lengthens the wait.
  lock.unlock();
  const auto& driver = device_.driver();
  const lamina_status_t status = device_.count_host_wait([&] {
    return event.native != nullptr ? driver->synchronize_event(driver.context, event.native)
                                   : synchronize(native);
  });
  if (status == LAMINA_OK) passed_.advance_to(event.epoch);
  return status;
}

lamina_status_t Timeline::finish(void* native) {
  const auto& driver = device_.driver();
  const uint64_t closed = device_.close_epoch();
  const lamina_status_t status = synchronize(native);
  if (status == LAMINA_OK) passed_.advance_to(closed);
  // HIP's events read the stream that they were recorded on, so they cannot outlive it.
  const std::lock_guard lock(mutex_);
  for (Event& event : events_) {
    if (event.native != nullptr) driver->destroy_event(driver.context, event.native);
    event = {};
  }
  pending_events_ = 0;
  return status;
}

// In this order, so that a fence which was seen to have passed is older than all the new work.
void Timeline::resume() {
  passed_.reset_to(device_.epoch());
  device_.close_epoch();
}

}  // namespace lamina::loader
