// Freeing pinned memory makes the vendor wait for every stream. One of them may be running a
// collective that waits for a rank that waits for this thread. So while the host has room, the
// layer gives memory back only at a moment when the device is idle.
#pragma once

#include <chrono>
#include <lamina/error.hpp>
#include <thread>

namespace lamina::spill {

// Not thread-safe.
class IdleCheck {
 public:
  explicit IdleCheck(const lamina_allocator_t* self) : self_(self) {}

  // `device_fence` is the present moment on all streams, for a host that has some which Lamina
  // cannot ask. It is zeroed for any other host.
  bool device_is_idle(lamina_fence_t device_fence) {
    if (api().other_streams_are_idle(self_, LAMINA_HOST_STREAM) == 0) return false;
    if (device_fence.stream == nullptr) return true;
    if (Clock::now() < next_poll_) return false;
    const auto has_passed = [&] {
      return api().fence_order(device_fence, LAMINA_HOST_STREAM) == LAMINA_OK;
    };
    // The first question records an event, which is no part of the time allowed.
    if (has_passed()) return true;
    for (const Clock::time_point deadline = Clock::now() + kLongestPoll; !has_passed();) {
      if (Clock::now() > deadline) {
        next_poll_ = deadline + kPauseAfterFailure;
        return false;
      }
      std::this_thread::yield();
    }
    return true;
  }

 private:
  using Clock = std::chrono::steady_clock;

  // Even an idle device takes some microseconds to pass a new event.
  static constexpr std::chrono::microseconds kLongestPoll{200};
  // Keeps the failed polls to a hundredth of the job's time.
  static constexpr auto kPauseAfterFailure = 100 * kLongestPoll;

  const lamina_allocator_t* self_;
  Clock::time_point next_poll_;
};

}  // namespace lamina::spill
