// Lets one thread at a time give a device's memory back.
#pragma once

#include <atomic>
#include <condition_variable>
#include <cstdint>
#include <mutex>
#include <thread>

namespace lamina::loader {

// Threads get the lock in the order in which they ask, so none starves. It is recursive, since a
// plugin's `destroy` may release other chains.
//
// `mutex_` protects the tickets, and is never held for long. Only the owner touches `depth_`.
class ReclaimLock {
 public:
  // Returns whether it had to wait.
  bool lock() {
    if (is_held_by_this_thread()) return ++depth_, false;
    std::unique_lock lock(mutex_);
    const uint64_t ticket = next_ticket_++;
    const bool waits = ticket != now_serving_;
    served_.wait(lock, [&] { return ticket == now_serving_; });
    owner_ = std::this_thread::get_id();
    depth_ = 1;
    return waits;
  }

  void unlock() {
    if (--depth_ != 0) return;
    const std::lock_guard lock(mutex_);
    owner_ = std::thread::id();
    ++now_serving_;
    served_.notify_all();
  }

  bool is_held_by_this_thread() const { return owner_ == std::this_thread::get_id(); }

  // Tells the owner, if that is another thread, that memory may have come free behind its back.
  // Call it after the free. The layer's own lock then ensures that an owner whose trim came before
  // the free is seen here.
  void note_progress() {
    if (owner_.load(std::memory_order_relaxed) != std::thread::id()) [[unlikely]]
      count_progress();
  }
  uint64_t progress() const { return progress_; }

 private:
  [[gnu::noinline]] void count_progress() {
    if (!is_held_by_this_thread()) ++progress_;
  }

  std::atomic<std::thread::id> owner_{};
  std::atomic<uint64_t> progress_{0};
  uint32_t depth_ = 0;
  std::mutex mutex_;
  std::condition_variable served_;
  uint64_t next_ticket_ = 0;
  uint64_t now_serving_ = 0;
};

}  // namespace lamina::loader
