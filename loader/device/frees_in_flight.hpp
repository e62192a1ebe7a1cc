// Frees that have begun but not ended. Their memory is neither in use nor available.
#pragma once

#include <array>
#include <atomic>

#include "device/reclaim_lock.hpp"

namespace lamina::loader {

// Each free counts in one of two counters. A waiter sends new frees to one while the other empties,
// so it waits for no free that began much later, and a quick free cannot stand in for a slow one.
class FreesInFlight {
 public:
  class Scope {
   public:
    explicit Scope(FreesInFlight& frees)
        : lock_(frees.lock_),
          count_(frees.counts_[frees.current_.load(std::memory_order_relaxed)]) {
      ++count_;
    }
    Scope(const Scope&) = delete;
    Scope& operator=(const Scope&) = delete;
    ~Scope() {
      lock_.note_progress();
      if (--count_ == kAwaited) count_.notify_all();
    }

   private:
    ReclaimLock& lock_;
    std::atomic<uint32_t>& count_;
  };

  explicit FreesInFlight(ReclaimLock& lock) : lock_(lock) {}

  // Waits for every free that has begun. The caller holds the reclaim lock, and is in no Scope.
  void await() {
    // Both counters, since a free may read `current_` long before it counts itself.
    for (int turn = 0; turn < 2; ++turn) {
      std::atomic<uint32_t>& count = counts_[current_.fetch_xor(1)];
      for (uint32_t seen = count |= kAwaited; seen != kAwaited; seen = count) count.wait(seen);
      count &= ~kAwaited;
    }
  }

 private:
  static constexpr uint32_t kAwaited = 1U << 31;

  ReclaimLock& lock_;
  std::atomic<uint32_t> current_{0};
  std::array<std::atomic<uint32_t>, 2> counts_{};
};

}  // namespace lamina::loader
