#include "stream/stream.hpp"

#include <algorithm>
#include <memory>

#include "base/errors.hpp"
#include "stream/stream_set.hpp"

namespace lamina::loader {
namespace {

struct Unpin {
  void operator()(Stream* stream) const { stream->unpin(); }
};
using Pin = std::unique_ptr<Stream, Unpin>;

Pin pinned(Stream& stream) { return Pin(stream.pin() ? &stream : nullptr); }

}  // namespace

bool Stream::pin() {
  ++pins_;
  if (vouched_) return true;
  unpin();
  return false;
}

void Stream::pass(uint64_t epoch) {
  uint64_t known = passed_;
  while (known < epoch && !passed_.compare_exchange_weak(known, epoch)) {
  }
}

Stream::Event* Stream::event_covering(uint64_t epoch) {
  for (size_t position = 0; position < events_in_flight_; ++position) {
    if (events_[position].epoch >= epoch) return &events_[position];
  }
  return nullptr;
}

// With every event in flight the newest moves on, so that the older ones still come due.
lamina_status_t Stream::record(uint64_t closed_epoch) {
  const auto& driver = set_.driver();
  const size_t position = std::min(events_in_flight_, events_.size() - 1);
  Event& event = events_[position];
  if (event.native == nullptr) {
    void* created = nullptr;
    if (const auto status = driver->create_event(driver.context, &created)) return status;
    event.native = created;
  }
  if (const auto status = driver->record_event(driver.context, event.native, native)) return status;
  event.epoch = closed_epoch;
  events_in_flight_ = position + 1;
  return LAMINA_OK;
}

lamina_status_t Stream::poll(uint64_t epoch) {
  const auto& driver = set_.driver();
  const bool covered = event_covering(epoch) != nullptr;
  uint64_t closed = 0;
  if (!covered) {
    closed = close_epoch();
    const lamina_status_t status = driver->query_stream(driver.context, native);
    if (status == LAMINA_OK) {
      pass(closed);
      events_in_flight_ = 0;
    }
    if (status != LAMINA_NOT_READY) return status;
  }
  while (events_in_flight_ != 0 && !has_passed(epoch)) {
    if (!has_passed(events_[0].epoch)) {
      const lamina_status_t status = driver->query_event(driver.context, events_[0].native);
      if (status == LAMINA_NOT_READY) break;
      if (status != LAMINA_OK) return status;
      pass(events_[0].epoch);
    }
    std::rotate(events_.begin(), events_.begin() + 1, events_.begin() + events_in_flight_--);
  }
  if (!covered) {
    if (const auto status = record(closed)) return status;
  }
  return has_passed(epoch) ? LAMINA_OK : LAMINA_NOT_READY;
}

lamina_status_t Stream::hold_back(uint64_t epoch, Stream& waiter) {
  if (event_covering(epoch) == nullptr) {
    if (const auto status = record(close_epoch())) return status;
  }
  const auto& driver = set_.driver();
  const Event& event = *event_covering(epoch);
  if (const auto status = driver->wait_event(driver.context, event.native, waiter.native)) {
    return status;
  }
  followers_[waiter.index % followers_.size()] = {&waiter, event.epoch};
  set_.count_device_wait();
  return LAMINA_OK;
}

bool Stream::precedes(uint64_t epoch, const Stream* waiter) {
  if (waiter == this || has_passed(epoch)) return true;
  if (waiter == nullptr) return false;
  const std::lock_guard lock(mutex_);
  const Follower& follower = followers_[waiter->index % followers_.size()];
  return follower.stream == waiter && follower.epoch >= epoch;
}

lamina_status_t Stream::order(uint64_t epoch, Stream* waiter) {
  if (set_.birth().inherited()) return Birth::refuse();
  // A wait from before a capture does not order the graph's launches, so only a passed fence does.
  const CaptureGate::Pass outside_capture(set_.gate());
  if (!outside_capture) return LAMINA_NOT_READY;
  if (precedes(epoch, waiter)) return LAMINA_OK;
  const Pin pin = pinned(*this);
  if (!pin) return LAMINA_NOT_READY;
  const std::lock_guard lock(mutex_);
  // Another driver's stream cannot wait for this one's events.
  return waiter != nullptr && &waiter->set_ == &set_ ? hold_back(epoch, *waiter) : poll(epoch);
}

lamina_status_t Stream::wait(uint64_t epoch) {
  if (set_.birth().inherited()) return Birth::refuse();
  const CaptureGate::Pass outside_capture(set_.gate());
  if (!outside_capture) return LAMINA_NOT_READY;
  const Pin pin = pinned(*this);
  if (!pin) return set_.synchronize();

  std::unique_lock lock(mutex_);
  const Event* recorded = event_covering(epoch);
  const Event event = recorded != nullptr ? *recorded : Event{nullptr, close_epoch()};
  // Another thread may record the event anew, which only lengthens the wait.
  lock.unlock();
  const auto& driver = set_.driver();
  const StreamSet::HostWait timer(set_);
  const lamina_status_t status = event.native != nullptr
                                     ? driver->synchronize_event(driver.context, event.native)
                                     : driver->synchronize_stream(driver.context, native);
  if (status == LAMINA_OK) pass(event.epoch);
  return status;
}

lamina_status_t Stream::retire() {
  vouched_ = false;
  while (pins_ != 0) std::this_thread::sleep_for(std::chrono::microseconds(20));
  const auto& driver = set_.driver();
  const uint64_t closed = close_epoch();
  const lamina_status_t status = driver->synchronize_stream(driver.context, native);
  if (status == LAMINA_OK) pass(closed);
  // HIP's events read the stream that they were recorded on, so they cannot outlive it.
  const std::lock_guard lock(mutex_);
  for (Event& event : events_) {
    if (event.native != nullptr) driver->destroy_event(driver.context, event.native);
    event = {};
  }
  events_in_flight_ = 0;
  return status;
}

lamina_fence_t fence_mark(lamina_stream_t* stream) {
  return stream != nullptr ? Stream::of(stream)->mark() : lamina_fence_t{};
}

uint32_t fence_precedes(lamina_fence_t fence, lamina_stream_t* waiter) {
  Stream* stream = Stream::of(fence.stream);
  if (stream == nullptr || stream == waiter || stream->has_passed(fence.epoch)) return 1;
  return !stream->set().gate().capturing() && stream->precedes(fence.epoch, Stream::of(waiter));
}

lamina_status_t fence_order(lamina_fence_t fence, lamina_stream_t* waiter) {
  Stream* stream = Stream::of(fence.stream);
  if (stream == nullptr || stream == waiter || stream->has_passed(fence.epoch)) return LAMINA_OK;
  const lamina_status_t status = stream->order(fence.epoch, Stream::of(waiter));
  return status == LAMINA_NOT_READY ? status : explained(status);
}

lamina_status_t fence_wait(lamina_fence_t fence) {
  Stream* stream = Stream::of(fence.stream);
  if (stream == nullptr || stream->has_passed(fence.epoch)) return LAMINA_OK;
  const lamina_status_t status = stream->wait(fence.epoch);
  if (status != LAMINA_NOT_READY) return explained(status);
  return record_failure(status, "the host cannot wait for a stream during graph capture");
}

uint32_t stream_pin(lamina_stream_t* stream) {
  return stream == nullptr || Stream::of(stream)->pin();
}

void stream_unpin(lamina_stream_t* stream) {
  if (stream != nullptr) Stream::of(stream)->unpin();
}

lamina_status_t stream_call(lamina_stream_t* stream, void (*function)(void*), void* user) {
  if (stream != nullptr && Stream::of(stream)->set().birth().inherited()) return Birth::refuse();
  if (stream == nullptr || !Stream::of(stream)->set().driver()) {
    function(user);
    return LAMINA_OK;
  }
  const auto& driver = Stream::of(stream)->set().driver();
  return explained(driver->launch_host_function(driver.context, stream->native, function, user));
}

}  // namespace lamina::loader
