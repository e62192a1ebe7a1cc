// All the frees on one driver that wait for a fence, the hosts' and the plugins' alike.
#pragma once

#include <lamina/lamina.h>
#include <lamina/stacks.h>

#include <atomic>
#include <compare>
#include <lamina/list.hpp>
#include <lamina/maps.hpp>
#include <mutex>
#include <optional>
#include <span>

#include "base/chain_reference.hpp"
#include "device/frees_in_flight.hpp"
#include "stream/device_timeline.hpp"

namespace lamina::loader {

// A free has one Wait for each fence, and completes when the last of them ends. Waits queue by
// stream: a stream's fences pass in order, so only the head of a queue is worth asking about.
//
// `mutex_` protects the queues and every free in them. It is never held while the device is asked
// or a free completes. A free becomes in flight under it, so the reclaimer always finds each free
// either queued or in flight.
class DelayedFrees {
 public:
  // A host's free enters its link from above. A plugin's is already inside, and half done.
  enum class Origin : uint8_t { kHost, kPlugin };
  struct Selection {
    Origin origin;
    const lamina_allocator_t* link = nullptr;  // NULL selects every link
  };

  DelayedFrees(DeviceTimeline& device, FreesInFlight& in_flight, HostMemory memory)
      : device_(device), in_flight_(in_flight), memory_(memory), queues_(memory) {}

  // Frees `block` on `stream` once the work now on `others` has passed, which may be at once.
  lamina_status_t add(const lamina_allocator_t& link, const lamina_block_t& block,
                      lamina_stream_t* stream, std::span<lamina_stream_t* const> others);
  lamina_status_t add(const lamina_allocator_t& link, const lamina_delayed_free_t& free);

  bool has_host_frees() const { return host_frees_.load(std::memory_order_relaxed) != 0; }
  // Collects from a few of the hosts' queues, in rotation, so its cost is bounded.
  lamina_status_t poll_host_frees();
  // Completes the frees that need no wait on the host. See `collect_frees` in lamina.h.
  lamina_status_t collect(Selection selection, lamina_stream_t* waiter = LAMINA_HOST_STREAM);
  // Waits for the frees that are queued now, and completes them. One whose wait fails stays queued.
  lamina_status_t drain(Selection selection);
  // Forgets a link's frees. Their memory is never reused.
  void discard(const lamina_allocator_t& link);

  uint64_t completed() const { return completed_; }

 private:
  struct Free;
  struct Wait {
    lamina_fence_t fence;
    ChainReference other_driver;  // set if the fence is not this driver's
    Free* free = nullptr;
    Link<Wait> link;
  };
  struct Free {
    const lamina_allocator_t* link;
    Origin origin;
    lamina_delayed_free_t call;  // for a host, only `home` and `size`
    lamina_block_t block;        // for a host
    Vector<Wait> waits;
    size_t unended_waits = 0;
    uint64_t serial = 0;  // lets a pass leave out what other threads add meanwhile
    lamina_stack_t caller = LAMINA_NO_STACK;  // of a host's free, if a layer may name it
  };

  struct Key {
    Origin origin{};
    uintptr_t link = 0;
    uintptr_t home = 0;  // 0 for a host's free
    uintptr_t awaited = 0;

    auto operator<=>(const Key&) const = default;
  };
  using Queue = List<Wait, &Wait::link>;

  static Key key_of(const Wait& wait);
  Owned<Free> make_free(const lamina_allocator_t& link, Origin origin);
  void add_wait(Free& free, lamina_fence_t fence);
  // Returns a fence that it is time to wait for, or one that has always passed.
  lamina_fence_t enqueue(Owned<Free> free);
  static lamina_status_t complete(const Free& free, lamina_stream_t* stream);

  std::optional<Key> next_queue(Selection selection, const std::optional<Key>& after);
  // Needs the lock. Returns the free, if this was its last wait.
  Owned<Free> end_oldest_wait(OrderedMap<Key, Queue>::iterator queue);
  // Completes frees from the head of one queue, while `order` puts their fences before `stream`.
  template <class Order>
  lamina_status_t advance(const Key& key, uint64_t last_serial, lamina_stream_t* stream,
                          Order order);
  lamina_status_t collect_queue(const Key& key, uint64_t last_serial, lamina_stream_t* waiter);

  DeviceTimeline& device_;
  FreesInFlight& in_flight_;
  HostMemory memory_;
  std::atomic<size_t> host_frees_{0};
  std::atomic<uint64_t> last_serial_{0};
  std::atomic<uint64_t> completed_{0};

  std::mutex mutex_;
  OrderedMap<Key, Queue> queues_;  // none is empty
  std::optional<Key> last_polled_;
  CountSinceDeviceWait unregistered_bytes_;
};

}  // namespace lamina::loader
