// Keeps queries, waits and driver frees apart from graph capture (R7).
#pragma once

#include <atomic>
#include <chrono>
#include <mutex>
#include <thread>
#include <utility>

namespace lamina::loader {

// Work that has to wait for the end of a capture. It is its own list node, so it needs no memory.
struct Postponed {
  void (*run)(void* subject) = nullptr;
  void* subject = nullptr;
  // The host's own code, which may block, so no capture has to wait for it. It follows `run`.
  void (*notify)(void* user) = nullptr;
  void* user = nullptr;
  Postponed* next = nullptr;
};

class CaptureGate {
 public:
  // While a pass that converts to true exists, no capture can begin. Passes nest.
  class Pass {
   public:
    explicit Pass(CaptureGate& gate) : gate_(gate.try_enter() ? &gate : nullptr) {}
    Pass(const Pass&) = delete;
    Pass& operator=(const Pass&) = delete;
    ~Pass() {
      if (gate_ != nullptr) --gate_->state_;
    }
    explicit operator bool() const { return gate_ != nullptr; }

   private:
    CaptureGate* gate_;
  };

  bool capturing() const { return state_.load(std::memory_order_acquire) < 0; }

  void begin() {
    for (int state = state_;; state = state_) {
      if (state > 0) {
        std::this_thread::sleep_for(std::chrono::microseconds(20));
      } else if (state_.compare_exchange_weak(state, state - 1)) {
        return;
      }
    }
  }

  // Returns false if no capture was under way.
  bool end() {
    std::unique_lock lock(mutex_);
    if (!capturing()) return false;
    Postponed* work = ++state_ == 0 ? std::exchange(postponed_, nullptr) : nullptr;
    lock.unlock();
    while (work != nullptr) run_outside_capture(*std::exchange(work, work->next));
    return true;
  }

  // The caller keeps the gate alive, since `work` may drop references to its owner.
  void run_outside_capture(Postponed& work) {
    const Postponed copy = work;  // `run` may free it
    for (;;) {
      if (const Pass pass{*this}) {
        copy.run(copy.subject);
        break;
      }
      const std::lock_guard lock(mutex_);
      if (!capturing()) continue;
      work.next = std::exchange(postponed_, &work);
      return;
    }
    if (copy.notify != nullptr) copy.notify(copy.user);
  }

 private:
  bool try_enter() {
    int state = state_;
    while (state >= 0 && !state_.compare_exchange_weak(state, state + 1)) {
    }
    return state >= 0;
  }

  std::atomic<int> state_{0};  // passes if positive, captures if negative
  std::mutex mutex_;
  Postponed* postponed_ = nullptr;
};

}  // namespace lamina::loader
