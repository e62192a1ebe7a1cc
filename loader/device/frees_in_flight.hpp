// Frees that have begun but not ended. Their memory is neither in use nor available.
#pragma once

#include <array>
#include <atomic>
#include <utility>

#include "device/reclaim_lock.hpp"

namespace lamina::loader {

// Each free counts in one of two counters. A waiter sends new frees to one while the other empties,
// so it waits for no free that began much later, and a quick free cannot stand in for a slow one.
class FreesInFlight {
 public:
  class Extension;

  class Scope {
   public:
    explicit Scope(FreesInFlight& frees) : frees_(frees), count_(&frees.begin()) {}
    Scope(FreesInFlight& frees, std::atomic<uint32_t>& begun) : frees_(frees), count_(&begun) {}
    Scope(const Scope&) = delete;
    Scope& operator=(const Scope&) = delete;
    ~Scope() {
      Extension* extension = extension_;
      if (extension != nullptr && &extension->frees_ == &frees_)
        std::swap(extension->count_, count_);
      if (count_ != nullptr) frees_.end(*count_);
    }

   private:
    FreesInFlight& frees_;
    std::atomic<uint32_t>* count_;
  };

  // Keeps a free that this thread makes meanwhile in flight, until the extension ends. It costs no
  // atomic instruction if there is none.
  class Extension {
   public:
    explicit Extension(FreesInFlight& frees)
        : frees_(frees), innermost_(extension_), outer_(std::exchange(innermost_, this)) {}
    Extension(const Extension&) = delete;
    Extension& operator=(const Extension&) = delete;
    ~Extension() {
      innermost_ = outer_;
      if (count_ == nullptr) return;
      // Ends the free, or passes it to the next extension out.
      const Scope ending(frees_, *count_);
    }

   private:
    friend class Scope;
    FreesInFlight& frees_;
    Extension*& innermost_;  // kept, because finding a thread-local takes a call
    Extension* outer_;
    std::atomic<uint32_t>* count_ = nullptr;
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

  std::atomic<uint32_t>& begin() {
    std::atomic<uint32_t>& count = counts_[current_.load(std::memory_order_relaxed)];
    ++count;
    return count;
  }
  void end(std::atomic<uint32_t>& count) {
    lock_.note_progress();
    if (--count == kAwaited) count.notify_all();
  }

  static inline constinit thread_local Extension* extension_ = nullptr;  // the innermost
  ReclaimLock& lock_;
  std::atomic<uint32_t> current_{0};
  std::array<std::atomic<uint32_t>, 2> counts_{};
};

}  // namespace lamina::loader
