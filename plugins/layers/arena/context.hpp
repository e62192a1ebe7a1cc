// What all parts of one arena share.
#pragma once

#include <lamina/lamina.h>

#include <atomic>
#include <condition_variable>
#include <lamina/plugin.hpp>
#include <mutex>

#include "accounting.hpp"
#include "settings.hpp"

namespace lamina::arena {

// Below this size blocks are kept apart, so that long-lived small ones pin no large memory.
inline constexpr uint64_t kSmallBlock = kMiB;

// Memory that has left the idle lists, and has not yet reached its next place. A trim waits for it,
// or the loader would report running out while that memory is on its way.
//
// `mutex_` protects the list, which is in order of `number`. No other lock is taken under it.
class Transfers {
 public:
  class Scope {
   public:
    explicit Scope(Transfers& all) : all_(all) {
      const std::lock_guard lock(all_.mutex_);
      number_ = ++all_.last_number_;
      all_.open_.push(this);
      ++all_.open_count_;
    }
    Scope(const Scope&) = delete;
    Scope& operator=(const Scope&) = delete;
    ~Scope() {
      const std::lock_guard lock(all_.mutex_);
      all_.open_.remove(this);
      --all_.open_count_;
      all_.ended_.notify_all();
    }

   private:
    friend class Transfers;
    Transfers& all_;
    uint64_t number_ = 0;
    Link<Scope> link_;
  };

  // A thread has at most one open. Takes no lock.
  size_t open_count() const { return open_count_.load(std::memory_order_relaxed); }

  // Returns once those that had begun have ended. The caller must have no scope of its own.
  void await() {
    std::unique_lock lock(mutex_);
    const uint64_t last = last_number_;
    ended_.wait(lock, [&] { return open_.empty() || open_.oldest()->number_ > last; });
  }

 private:
  std::mutex mutex_;
  std::condition_variable ended_;
  List<Scope, &Scope::link_> open_;
  std::atomic<size_t> open_count_{0};
  uint64_t last_number_ = 0;
};

struct Context {
  explicit Context(const lamina_create_info_t& info)
      : self(info.self),
        upstream(info),
        memory(info.host_allocator),
        settings(Options(info)),
        grace(settings.grace) {}

  bool has_grace() const { return grace.load(std::memory_order_relaxed) != Grace::kOff; }

  // What memory whose last use precedes `fence` must await to change streams or to be unmapped.
  lamina_fence_t with_grace(lamina_fence_t fence) const {
    const Grace period = grace.load(std::memory_order_relaxed);
    if (period == Grace::kOff) return fence;
    return api().fence_widen(fence, period == Grace::kDeviceMark ? LAMINA_GRACE_DEVICE_MARKS : 0);
  }
  // Makes no driver call and takes no lock.
  bool has_passed(lamina_fence_t fence) const {
    return api().fence_precedes(with_grace(fence), LAMINA_HOST_STREAM) != 0;
  }
  // These two call the driver, so they need no lock held. The first never blocks.
  bool poll(lamina_fence_t fence) const {
    return api().fence_order(with_grace(fence), LAMINA_HOST_STREAM) == LAMINA_OK;
  }
  lamina_status_t wait(lamina_fence_t fence) const { return api().fence_wait(with_grace(fence)); }

  Accounting& accounting_for(uint32_t memory_type) {
    return has_all(memory_type, LAMINA_MEMORY_DEVICE_LOCAL) ? device : host;
  }
  uint64_t held_bytes() const { return device.held_bytes() + host.held_bytes(); }

  const lamina_allocator_t* const self;
  const Upstream upstream;
  const HostMemory memory;
  const Settings settings;
  std::atomic<Grace> grace;
  Accounting device;
  Accounting host;
  Transfers transfers;
};

// Reports the extents of one heap.
struct Visitor {
  void (*visit)(void* user, const lamina_extent_t* extent);
  void* user;
  uint32_t heap;

  void operator()(const lamina_block_t& block, bool live, const lamina_stream_t* stream) const {
    const lamina_extent_t extent{block.device_address, block.span,
                                 live ? LAMINA_EXTENT_LIVE : LAMINA_EXTENT_FREE, heap, stream};
    visit(user, &extent);
  }
};

}  // namespace lamina::arena
