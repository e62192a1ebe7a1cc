// Keeps queries, waits and driver frees apart from graph capture (R7).
#pragma once

#include <atomic>
#include <mutex>
#include <utility>

namespace lamina::loader {

// Work that has to wait for the end of a capture. It is its own list node, so it needs no memory.
struct Postponed {
  void (*run)(void* subject) = nullptr;
  void* subject = nullptr;
  // The host's own code. It may block, so it runs after `run`, when a capture can begin again.
  void (*notify)(void* user) = nullptr;
  void* user = nullptr;
  Postponed* next = nullptr;

  void run_now() const {
    const Postponed copy = *this;  // `run` may free it
    copy.run(copy.subject);
    copy.finish();
  }
  void finish() const {
    if (notify != nullptr) notify(user);
  }
};

// Any number of captures, or any number of exclusions, but never both. Only `begin` blocks.
//
// `state_` counts exclusions if positive, and captures if negative. It returns from negative to
// zero only under `mutex_`, so work that is postponed under that lock is seen by the last `end`.
class CaptureGate {
 public:
  // While one that converts to true exists, no capture can begin. They nest.
  class Exclusion {
   public:
    explicit Exclusion(CaptureGate& gate) : gate_(gate.exclude() ? &gate : nullptr) {}
    Exclusion(const Exclusion&) = delete;
    Exclusion& operator=(const Exclusion&) = delete;
    ~Exclusion() {
      if (gate_ != nullptr) gate_->allow();
    }
    explicit operator bool() const { return gate_ != nullptr; }

   private:
    CaptureGate* gate_;
  };

  bool capturing() const { return state_.load(std::memory_order_acquire) < 0; }

  bool exclude() {
    int state = state_;
    while (state >= 0 && !state_.compare_exchange_weak(state, state + 1)) {
    }
    return state >= 0;
  }
  void allow() {
    if (--state_ == 0) state_.notify_all();
  }

  void begin() {
    for (int state = state_;; state = state_) {
      if (state > 0) {
        state_.wait(state);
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

  // Runs `now` under an exclusion and returns true, or else runs `postpone` while the capture
  // cannot end.
  template <class Now, class Postpone>
  bool now_or_later(Now now, Postpone postpone) {
    for (;;) {
      if (const Exclusion outside_capture{*this}) {
        now();
        return true;
      }
      const std::lock_guard lock(mutex_);
      if (!capturing()) continue;
      postpone();
      return false;
    }
  }

  // The caller keeps the gate alive, since `work` may drop references to its owner.
  void run_outside_capture(Postponed& work) {
    const Postponed copy = work;  // `run` may free it
    if (now_or_later([&] { copy.run(copy.subject); },
                     [&] { work.next = std::exchange(postponed_, &work); })) {
      copy.finish();
    }
  }

 private:
  std::atomic<int> state_{0};
  std::mutex mutex_;
  Postponed* postponed_ = nullptr;
};

}  // namespace lamina::loader
