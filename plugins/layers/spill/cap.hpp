// The most host memory that the layer may hold.
#pragma once

#include <algorithm>
#include <mutex>

#include "common/available_memory.hpp"

namespace lamina::spill {

class Cap {
 public:
  // `root` is as for `available_host_memory`, and must outlive this.
  explicit Cap(uint64_t max_bytes, const char* root = "/") : root_(root) { set(max_bytes, 0); }

  // The cap that the latest `set` or `read` found.
  uint64_t bytes() const {
    const std::lock_guard lock(mutex_);
    return bytes_;
  }

  // `held` is what the layer holds now.
  void set(uint64_t max_bytes, uint64_t held) {
    std::unique_lock lock(mutex_);
    setting_ = max_bytes;
    lock.unlock();
    read(held);
  }

  uint64_t read(uint64_t held) {
    const std::lock_guard lock(mutex_);
    const uint64_t available = available_host_memory(root_);
    // Linux kills a process that pins more than there is, so even a stated cap leaves a reserve.
    if (setting_ != LAMINA_SPILL_DEFAULT_MAX) {
      return bytes_ = std::min(setting_, held + available - available / kAvailablePerReserve);
    }
    // The layer's own memory is added back, so that only other users lower the cap. The kernel does
    // not count pages that were never touched, so the sum may not exceed what was there at first.
    if (held == 0) available_at_start_ = available;
    return bytes_ = std::clamp(available_at_start_, available, available + held) / 2;
  }

 private:
  static constexpr uint64_t kAvailablePerReserve = 8;

  const char* root_;
  mutable std::mutex mutex_;  // guards all that follows
  uint64_t setting_ = 0;
  uint64_t bytes_ = 0;
  uint64_t available_at_start_ = 0;
};

}  // namespace lamina::spill
