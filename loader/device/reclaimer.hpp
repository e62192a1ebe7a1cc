// The one owner of getting a device's memory back (R8). docs/internals/reclaiming.md explains it.
#pragma once

#include <lamina/lamina.h>

#include <atomic>
#include <mutex>

#include "device/chain_link.hpp"
#include "device/delayed_frees.hpp"
#include "device/driver_frees.hpp"
#include "device/frees_in_flight.hpp"
#include "device/reclaim_callbacks.hpp"
#include "device/reclaim_lock.hpp"

namespace lamina::loader {

// Memory that a trim or a link's destruction is giving back is counted nowhere for a while. So both
// hold `lock_`, as does a request that has run out, which therefore never misses such memory.
//
// `links_mutex_` protects the list of links. A link leaves it only under `lock_` too, so the owner
// of `lock_` may use any link that it finds there.
class Reclaimer {
 public:
  // A request that has run out.
  struct Request {
    const ChainLink& chain;
    const lamina_request_t& request;
    lamina_stream_t* stream;
    lamina_block_t& out;
  };

  Reclaimer(DeviceTimeline& device, HostMemory memory)
      : gate_(device.gate()),
        delayed_frees_(device, in_flight_, memory),
        driver_frees_(gate_, in_flight_, memory),
        callbacks_(memory) {}

  // The hot paths. `after_free` follows each of a host's frees.
  void before_allocation() {
    if (holds_back_allocations_.load(std::memory_order_relaxed) || delayed_frees_.has_host_frees())
        [[unlikely]] {
      prepare_allocation();
    }
  }
  void after_free() { lock_.note_progress(); }

  // Reclaims and tries again, until the request is served or nothing is left to reclaim.
  lamina_status_t retry(const Request& request);
  // Does nothing during capture.
  lamina_status_t trim(const ChainLink& chain, uint64_t target_bytes);
  // For after a wait for the device, outside capture.
  lamina_status_t complete_delayed_frees();

  // For a link that is ready for use.
  void add_link(ChainLink& link);
  // Completes the link's delayed frees, forgets it and calls `destroy`.
  template <class Destroy>
  void remove_link(ChainLink& link, bool was_added, Destroy destroy) {
    const std::lock_guard lock(lock_);
    forget_link(link, was_added);
    destroy();
  }

  // Visits the links of all the device's chains, none of which is trimmed or destroyed meanwhile.
  template <class Visit>
  void for_each_link(Visit visit) {
    const std::lock_guard lock(lock_);
    for (const ChainLink* link = nullptr; (link = next_older_link(link)) != nullptr;) visit(*link);
  }

  FreesInFlight& frees_in_flight() { return in_flight_; }
  DelayedFrees& delayed_frees() { return delayed_frees_; }
  DriverFrees& driver_frees() { return driver_frees_; }
  ReclaimCallbacks& callbacks() { return callbacks_; }

 private:
  using Links = List<ChainLink, &ChainLink::in_device>;

  void prepare_allocation();
  lamina_status_t retry_while_progressing(const Request& request);

  // The rest need `lock_`, and no capture.
  lamina_status_t run_stages(const Request& request, bool may_fit_already);
  // Each stage returns whether the request is worth another try.
  bool complete_frees();
  bool trim_other_chains(const ChainLink& requester);
  lamina_status_t trim_chain(const ChainLink& chain, uint64_t target_bytes);
  lamina_status_t trim_link(const ChainLink& link, uint64_t target_bytes);
  void forget_link(ChainLink& link, bool was_added);
  // The newest link after NULL. A link is always newer than those beneath it.
  const ChainLink* next_older_link(const ChainLink* link);

  CaptureGate& gate_;
  std::atomic<bool> holds_back_allocations_{false};  // written under `lock_`
  bool wants_device_memory_ = false;  // the request being served does; guarded by `lock_`
  ReclaimLock lock_;
  FreesInFlight in_flight_{lock_};
  DelayedFrees delayed_frees_;
  DriverFrees driver_frees_;
  ReclaimCallbacks callbacks_;
  std::mutex links_mutex_;
  Links links_;
};

}  // namespace lamina::loader
