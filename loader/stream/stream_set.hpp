// All the stream objects of one driver, found by native handle.
#pragma once

#include <lamina/lamina.h>

#include <array>
#include <atomic>
#include <chrono>
#include <lamina/block.hpp>
#include <lamina/host_memory.hpp>
#include <lamina/lock.hpp>
#include <mutex>

#include "base/fork.hpp"
#include "stream/capture_gate.hpp"
#include "stream/stream.hpp"

namespace lamina::loader {

class StreamSet {
 public:
  // Counts the time for which the host is blocked.
  class HostWait {
   public:
    explicit HostWait(StreamSet& set) : set_(set) {}
    ~HostWait();

   private:
    StreamSet& set_;
    std::chrono::steady_clock::time_point start_ = std::chrono::steady_clock::now();
  };

  StreamSet(lamina_chain_t& driver_chain, HostMemory memory);

  // The first is called once the driver exists, and the second before it goes.
  void attach(Capability<lamina_streams_table_t> driver);
  void detach();

  lamina_chain_t& driver_chain() const { return driver_chain_; }
  const Capability<lamina_streams_table_t>& driver() const { return driver_; }
  const Birth& birth() const { return birth_; }
  CaptureGate& gate() { return gate_; }

  Stream& null_stream() { return null_stream_; }
  // Stands for any stream that cannot be identified. Only a device-wide wait passes its fences.
  Stream& unknown_stream() { return unknown_stream_; }

  // These throw. `create` and `vouch` are ended by `close`, and `borrow` by Stream::release.
  Stream& create();
  Stream& vouch(void* native);
  Stream& borrow(void* native);
  // Returns whether a registration ended, which it may have even if the status is a failure.
  bool close(Stream& stream, lamina_status_t& out_status);
  // Returns a new reference, or NULL. Makes no driver call, so the handle may be dead.
  Stream* find_registered(void* native);

  // Waits for the whole device, which passes every fence marked so far.
  lamina_status_t synchronize();

  void count_device_wait() { device_waits_.fetch_add(1, std::memory_order_relaxed); }
  void report_waits(lamina_chain_info_t& info) const;

 private:
  struct Identity {
    uint64_t id = 0;
    uint32_t per_thread = 0;
  };

  Identity identify(void* native) const;
  // Returns a new reference.
  Stream& look_up(void* native, Identity identity, bool& out_is_new);
  Stream& spare_stream();
  Stream& add_registration(void* native, bool owned);
  void note_new_unregistered();
  std::atomic<Stream*>& recent_slot(void* native);
  static void settle(Stream& stream);

  lamina_chain_t& driver_chain_;
  Capability<lamina_streams_table_t> driver_;
  Birth birth_;
  CaptureGate gate_;
  Stream null_stream_{*this, 0};
  Stream unknown_stream_{*this, 1};

  SpinLock lock_;
  Vector<Owned<Stream>> streams_;
  std::array<std::atomic<Stream*>, 64> recent_{};  // registered streams, by a hash of the handle
  std::atomic<void*> null_alias_{nullptr};  // another spelling of the null stream, once one is seen
  std::atomic<uint32_t> unregistered_since_wait_{0};
  std::mutex registration_mutex_;
  std::mutex synchronize_mutex_;

  std::atomic<uint64_t> device_waits_{0};
  std::atomic<uint64_t> host_waits_{0};
  std::atomic<uint64_t> host_wait_ns_{0};
};

}  // namespace lamina::loader
