// Time on one driver, which all of its streams count by. docs/internals/streams.md has a diagram.
#pragma once

#include <lamina/lamina.h>

#include <atomic>
#include <chrono>
#include <lamina/block.hpp>

#include "base/fork.hpp"
#include "stream/capture_gate.hpp"

namespace lamina::loader {

// The newest epoch whose work is known to have finished.
class PassedEpoch {
 public:
  bool covers(uint64_t epoch) const { return epoch <= passed_.load(std::memory_order_acquire); }
  void advance_to(uint64_t epoch) {
    uint64_t known = passed_;
    while (known < epoch && !passed_.compare_exchange_weak(known, epoch)) {
    }
  }
  void reset_to(uint64_t epoch) { passed_ = epoch; }

 private:
  std::atomic<uint64_t> passed_{0};
};

// A fence is a stream and the epoch that was current when it was marked. Whoever records an event
// or waits closes the current epoch first, so that event or wait covers every fence up to that
// epoch, and none that is marked later. Epoch 0 has always passed.
//
// Every member is atomic, or is set before the driver has any user.
class DeviceTimeline {
 public:
  void attach(Capability<lamina_streams_table_t> driver) {
    driver_ = driver;
    // A driver without streams finishes all work before it returns.
    if (!driver_) passed_.advance_to(UINT64_MAX);
    if (driver_ && LAMINA_HAS_FIELD(lamina_streams_table_t, driver_.table, resolve_stream)) {
      resolve_stream_ = driver_->resolve_stream;
    }
  }

  // What a host's handle means on this thread. Every handle goes through this first.
  void* resolve(void* native) const {
    return resolve_stream_ != nullptr ? resolve_stream_(driver_.context, native) : native;
  }

  const Capability<lamina_streams_table_t>& driver() const { return driver_; }
  // Whether the driver can record an event behind all streams at once.
  bool has_marks() const {
    return driver_ &&
           LAMINA_HAS_FIELD(lamina_streams_table_t, driver_.table, record_device_event) &&
           driver_->record_device_event != nullptr;
  }
  bool inherited() const { return generation_.inherited(); }
  CaptureGate& gate() { return gate_; }

  uint64_t epoch() const { return epoch_; }
  // Returns the epoch that it closed.
  uint64_t close_epoch() { return epoch_++; }
  // Whether a wait for the whole device has covered `epoch`.
  bool has_passed(uint64_t epoch) const { return passed_.covers(epoch); }

  // Passes every fence marked so far. LAMINA_NOT_READY during capture.
  lamina_status_t wait_for_device() {
    if (!driver_) return LAMINA_OK;
    const CaptureGate::Exclusion outside_capture(gate_);
    if (!outside_capture) return LAMINA_NOT_READY;
    const uint64_t closed = close_epoch();
    const lamina_status_t status =
        count_host_wait([&] { return driver_->synchronize_device(driver_.context); });
    if (status == LAMINA_OK) passed_.advance_to(closed);
    return status;
  }

  template <class Wait>
  lamina_status_t count_host_wait(Wait wait) {
    const auto start = std::chrono::steady_clock::now();
    const lamina_status_t status = wait();
    const std::chrono::nanoseconds waited = std::chrono::steady_clock::now() - start;
    host_waits_.fetch_add(1, std::memory_order_relaxed);
    host_wait_ns_.fetch_add(static_cast<uint64_t>(waited.count()), std::memory_order_relaxed);
    return status;
  }
  void count_device_wait() { device_waits_.fetch_add(1, std::memory_order_relaxed); }
  void report_waits(lamina_chain_info_t& info) const {
    info.device_waits = device_waits_;
    info.host_waits = host_waits_;
    info.host_wait_ns = host_wait_ns_;
  }

 private:
  std::atomic<uint64_t> epoch_{1};
  PassedEpoch passed_;
  Capability<lamina_streams_table_t> driver_;
  decltype(lamina_streams_table_t::resolve_stream) resolve_stream_ = nullptr;
  ForkGeneration generation_;
  CaptureGate gate_;
  std::atomic<uint64_t> device_waits_{0};
  std::atomic<uint64_t> host_waits_{0};
  std::atomic<uint64_t> host_wait_ns_{0};
};

// Counts something since the last wait for the whole device. Its owner's lock protects it.
class CountSinceDeviceWait {
 public:
  // Returns the new total.
  uint64_t add(const DeviceTimeline& device, uint64_t amount) {
    if (device.has_passed(latest_epoch_)) total_ = 0;
    latest_epoch_ = device.epoch();
    return total_ += amount;
  }

 private:
  uint64_t total_ = 0;
  uint64_t latest_epoch_ = 0;
};

}  // namespace lamina::loader
