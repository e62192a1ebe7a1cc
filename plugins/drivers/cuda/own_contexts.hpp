// Contexts that the host made with cuCtxCreate. A wait for the primary context covers green ones,
// but not these.
#pragma once

#include <condition_variable>
#include <latch>
#include <list>
#include <mutex>
#include <thread>

#include "gpu/runtime.hpp"
#include "symbols.hpp"

namespace lamina::cuda {

// `mutex_` protects `contexts_`, and is held while they are waited for.
class OwnContexts {
 public:
  OwnContexts(const gpu::Runtime& runtime, const Calls& calls) : runtime_(runtime), calls_(calls) {}

  // `context` is current on this thread. Throws if no thread can be started.
  void add(void* context, uint64_t id) {
    if (id == last_added_) return;
    const std::lock_guard lock(mutex_);
    if (std::none_of(contexts_.begin(), contexts_.end(),
                     [&](const Kept& kept) { return kept.id == id; })) {
      contexts_.emplace_back(calls_, context, id);
    }
    last_added_ = id;
  }

  lamina_status_t synchronize() {
    if (last_added_ == 0) return LAMINA_OK;
    lamina_status_t status = LAMINA_OK;
    const std::lock_guard lock(mutex_);
    contexts_.remove_if([&](const Kept& kept) {
      const auto& wait = runtime_.calls().device_synchronize;
      int code = calls_.push_context(kept.context);
      if (code == gpu::kSuccess) {
        code = wait();
        void* popped = nullptr;
        calls_.pop_context(&popped);
      }
      const bool is_gone = code == kErrorContextIsDestroyed || code == kErrorInvalidContext;
      if (!is_gone) keep_first(status, runtime_.result(wait.name, code));
      return is_gone;
    });
    return status;
  }

 private:
  // Nobody says when a context is destroyed. Its handle stays safe to use only while it is current
  // on some thread, so a thread of ours does nothing but keep it so.
  struct Kept {
    Kept(const Calls& calls, void* handle, uint64_t context_id) : context(handle), id(context_id) {
      keeper = std::jthread([this, &calls](const std::stop_token& stop) {
        const bool pushed = calls.push_context(context) == gpu::kSuccess;
        is_current.count_down();
        std::mutex unshared;
        std::unique_lock lock(unshared);
        std::condition_variable_any().wait(lock, stop, [] { return false; });
        void* popped = nullptr;
        if (pushed) calls.pop_context(&popped);
      });
      is_current.wait();
    }

    void* context;
    uint64_t id;
    std::latch is_current{1};
    std::jthread keeper;
  };

  const gpu::Runtime& runtime_;
  const Calls& calls_;
  std::atomic<uint64_t> last_added_{0};
  std::mutex mutex_;
  std::list<Kept> contexts_;
};

}  // namespace lamina::cuda
