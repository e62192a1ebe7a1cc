// How far one stream's work has got, and the events that can tell.
#pragma once

#include <lamina/lamina.h>

#include <array>
#include <mutex>

#include "stream/device_timeline.hpp"

namespace lamina::loader {

// Marking a fence only reads the device's epoch. An event is recorded when somebody first needs to
// ask about that epoch or wait for it.
//
// `mutex_` protects the events and the waiters. It is held across the driver's calls that queue or
// query, and never across one that blocks. Members that take `native` need that stream pinned.
class Timeline {
 public:
  // The whole device's events are the driver's device marks, and it ignores `native`.
  enum class Scope : uint8_t { kOneStream, kWholeDevice };

  Timeline(DeviceTimeline& device, Scope scope) : device_(device), scope_(scope) {}

  DeviceTimeline& device() const { return device_; }

  bool has_passed(uint64_t epoch) const {
    return passed_.covers(epoch) || device_.has_passed(epoch);
  }
  // Whether `waiter` already waits, on the device, for `epoch`.
  bool is_awaited_by(const lamina_stream_t& waiter, uint64_t epoch);

  // Asks the device, without blocking: LAMINA_OK if `epoch` has passed, else LAMINA_NOT_READY.
  lamina_status_t poll(void* native, uint64_t epoch);
  // Makes later work on `waiter` wait, on the device, for `epoch`.
  lamina_status_t enqueue_wait(void* native, uint64_t epoch, const lamina_stream_t& waiter);
  // Blocks the host until `epoch` has passed.
  lamina_status_t wait(void* native, uint64_t epoch);

  // Waits for the stream and destroys its events, after which the stream may be destroyed.
  lamina_status_t finish(void* native);
  bool has_events() const { return events_[0].native != nullptr; }

  // Between these two the stream has no work and can get none, so even new fences have passed.
  void suspend() { passed_.advance_to(UINT64_MAX); }
  void resume();

 private:
  struct Event {
    void* native = nullptr;
    uint64_t epoch = 0;  // the newest that it covers
  };
  struct Waiter {
    const lamina_stream_t* stream = nullptr;
    uint64_t epoch = 0;
  };

  Event* event_covering(uint64_t epoch);
  lamina_status_t record(void* native, uint64_t closed_epoch);
  lamina_status_t poll_events(uint64_t epoch);
  lamina_status_t synchronize(void* native) const;

  DeviceTimeline& device_;
  const Scope scope_;
  PassedEpoch passed_;

  std::mutex mutex_;
  std::array<Event, 16> events_{};  // the pending ones come first, oldest first
  size_t pending_events_ = 0;
  // By stream index. A collision forgets a wait, which costs only a second one.
  std::array<Waiter, 16> waiters_{};
};

}  // namespace lamina::loader
