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
  bool try_lock() noexcept { return held_.exchange(1, std::memory_order_acquire) == 0; }
  [[gnu::always_inline]] void unlock() noexcept {
    if (has_waiters_.load(std::memory_order_relaxed)) [[unlikely]]
      return unlock_and_wake();
    held_.store(0, std::memory_order_release);
  }

 private:
  // Backing off lets the holder keep the guarded data in its cache for a run of calls.
  bool spin_to_lock() noexcept {
    constexpr unsigned kRounds = 8;
    for (unsigned round = 0; round < kRounds; ++round) {
      for (unsigned spin = 0; spin < (8U << round); ++spin) pause();
      if (held_.load(std::memory_order_relaxed) == 0 && try_lock()) return true;
    }
    return false;
  }

  [[gnu::noinline]] void lock_contended() noexcept {
    // `unlock` misses a waiter that arrives between its load and its store. This bounds the delay.
    constexpr timespec kLostWakeUp{0, 2'000'000};
    if (spin_to_lock()) return;
    do {
      has_waiters_ = true;
      futex(FUTEX_WAIT_PRIVATE, 1, &kLostWakeUp);
    } while (!try_lock() && !spin_to_lock());
    // A thread that has blocked cannot tell whether others still do, so it assumes so.
    has_waiters_.store(true, std::memory_order_relaxed);
  }

  // The lock may be destroyed once it is free, so nothing reads or writes it after that.
  [[gnu::noinline]] void unlock_and_wake() noexcept {
    has_waiters_.store(false, std::memory_order_relaxed);
    held_.store(0, std::memory_order_release);
    futex(FUTEX_WAKE_PRIVATE, 1, nullptr);
  }

  [[gnu::cold]] void futex(int operation, uint32_t value, const timespec* timeout) noexcept {
    syscall(SYS_futex, &held_, operation, value, timeout);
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

  std::atomic<uint32_t> held_{0};
  // Apart from `held_`, because reading a word that was just exchanged is slow.
  std::atomic<bool> has_waiters_{false};
};

}  // namespace lamina
