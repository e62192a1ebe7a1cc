// A lock for hot paths: one atomic instruction to take and release, where std::mutex needs two.
#pragma once

#include <linux/futex.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <atomic>
#include <chrono>
#include <cstdint>
#include <ctime>
#include <thread>

namespace lamina {

// A waiter spins briefly, then blocks until `unlock` wakes it.
class SpinLock {
 public:
  void lock() noexcept {
    if (!try_lock()) [[unlikely]]
      lock_contended();
  }
  bool try_lock() noexcept { return try_lock_as(kHeld); }
  void unlock() noexcept {
    const uint32_t state = state_.load(std::memory_order_relaxed);
    state_.store(kFree, std::memory_order_release);
    if (state == kHeldWithWaiters) [[unlikely]]
      futex(FUTEX_WAKE_PRIVATE, 1, nullptr);
  }

 private:
  static constexpr uint32_t kFree = 0;
  static constexpr uint32_t kHeld = 1;
  static constexpr uint32_t kHeldWithWaiters = 2;

  bool try_lock_as(uint32_t held) noexcept {
    uint32_t expected = kFree;
    return state_.compare_exchange_strong(expected, held, std::memory_order_acquire,
                                          std::memory_order_relaxed);
  }

  // Backing off lets the holder keep the guarded data in its cache for a run of calls.
  bool spin_to_lock_as(uint32_t held) noexcept {
    constexpr unsigned kRounds = 8;
    for (unsigned round = 0; round < kRounds; ++round) {
      for (unsigned spin = 0; spin < (8U << round); ++spin) pause();
      if (state_.load(std::memory_order_relaxed) == kFree && try_lock_as(held)) return true;
    }
    return false;
  }

  [[gnu::noinline]] void lock_contended() noexcept {
    // `unlock` misses a waiter that arrives between its load and its store. This bounds the delay.
    constexpr timespec kLostWakeUp{0, 2'000'000};
    if (spin_to_lock_as(kHeld)) return;
    // A thread that has blocked cannot tell whether others still do, so it assumes so.
    while (state_.exchange(kHeldWithWaiters, std::memory_order_acquire) != kFree) {
      futex(FUTEX_WAIT_PRIVATE, kHeldWithWaiters, &kLostWakeUp);
      if (spin_to_lock_as(kHeldWithWaiters)) return;
    }
  }

  [[gnu::cold]] void futex(int operation, uint32_t value, const timespec* timeout) noexcept {
    syscall(SYS_futex, &state_, operation, value, timeout);
  }

  static void pause() noexcept {
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    __asm__ volatile("isb");
#else
    std::atomic_signal_fence(std::memory_order_seq_cst);
#endif
  }

  std::atomic<uint32_t> state_{kFree};
};

}  // namespace lamina
