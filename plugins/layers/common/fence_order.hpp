// Orders one stream behind many fences, and asks the device about each busy stream only once.
#pragma once

#include <array>
#include <lamina/error.hpp>

namespace lamina::arena {

class FenceOrder {
 public:
  // Without `device_waits`, no new wait is queued: another stream's fence has to pass first.
  explicit FenceOrder(lamina_stream_t* waiter, bool device_waits = false)
      : waiter_(waiter), device_waits_(device_waits) {}

  // Returns whether the waiter's later work now runs after `fence`. Never blocks.
  bool follow(lamina_fence_t fence) {
    if (api().fence_precedes(fence, waiter_) != 0) return true;
    const lamina_stream_t*& busy = busy_[fence.stream->index % busy_.size()];
    if (busy == fence.stream) return false;
    if (api().fence_order(fence, device_waits_ ? waiter_ : LAMINA_HOST_STREAM) == LAMINA_OK) {
      return true;
    }
    busy = fence.stream;
    return false;
  }

 private:
  lamina_stream_t* waiter_;
  bool device_waits_;
  std::array<const lamina_stream_t*, 8> busy_{};  // by stream index
};

}  // namespace lamina::arena
