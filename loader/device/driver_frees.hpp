// Stands in front of a driver's `allocate` and `free`, so that no layer has to keep its frees back
// during capture (R7).
#pragma once

#include <lamina/lamina.h>

#include <atomic>
#include <lamina/host_memory.hpp>
#include <mutex>

#include "device/frees_in_flight.hpp"
#include "stream/capture_gate.hpp"

namespace lamina::loader {

// During capture `postponed_` has room for every live block, so a free needs no memory. `mutex_`
// protects it, and is not held while the driver is called.
class DriverFrees {
 public:
  DriverFrees(CaptureGate& gate, FreesInFlight& in_flight, HostMemory memory)
      : gate_(gate), in_flight_(in_flight), postponed_(memory) {}

  // `slots` are the plugin's own.
  void attach(const lamina_allocator_t* driver, const lamina_allocator_vtable_t& slots) {
    driver_ = driver;
    slots_ = slots;
  }

  lamina_status_t allocate(const lamina_request_t& request, lamina_stream_t* stream,
                           lamina_block_t& out);
  lamina_status_t free(const lamina_block_t& block, lamina_stream_t* stream);

  // Throws std::bad_alloc.
  void reserve_for_capture();
  // Does nothing during capture.
  lamina_status_t complete_postponed();

 private:
  struct Free {
    lamina_block_t block;
    lamina_stream_t* stream;
  };

  lamina_status_t free_now(const lamina_block_t& block, lamina_stream_t* stream);

  CaptureGate& gate_;
  FreesInFlight& in_flight_;
  const lamina_allocator_t* driver_ = nullptr;
  lamina_allocator_vtable_t slots_{};
  std::atomic<size_t> live_blocks_{0};
  std::mutex mutex_;
  Vector<Free> postponed_;
};

}  // namespace lamina::loader
