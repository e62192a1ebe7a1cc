// What all the chains on one driver share: its streams, and its behaviour during capture.
#pragma once

#include <lamina/lamina.h>

#include <lamina/host_memory.hpp>
#include <mutex>

#include "stream/stream_set.hpp"

namespace lamina::loader {

class Device {
 public:
  Device(lamina_chain_t& driver_chain, uint32_t index, HostMemory memory)
      : streams(driver_chain, memory), index(index), held_frees_(memory) {}

  // Puts the device in front of the driver's `allocate` and `free`, so that no layer has to hold
  // its frees back during capture.
  void interpose(lamina_allocator_vtable_t& driver_vtable);

  // Makes room to hold every live block, so that a free needs no memory.
  void make_room();
  lamina_status_t complete_held_frees();
  // Waits for the frees that other threads are making in the driver, which may take long.
  void await_frees() const;

  StreamSet streams;
  const uint32_t index;
  // Memory that one trim is giving back is in no books, so a second would end without it.
  std::mutex trim_mutex;

 private:
  struct HeldFree {
    lamina_block_t block;
    lamina_stream_t* stream;
  };

  lamina_status_t allocate(const lamina_allocator_t* self, const lamina_request_t* request,
                           lamina_stream_t* stream, lamina_block_t* out_block);
  lamina_status_t free(const lamina_allocator_t* self, const lamina_block_t* block,
                       lamina_stream_t* stream);

  lamina_allocator_vtable_t driver_{};
  std::atomic<size_t> live_blocks_{0};
  std::atomic<uint64_t> frees_begun_{0};
  std::atomic<uint64_t> frees_ended_{0};
  std::mutex mutex_;
  Vector<HeldFree> held_frees_;
};

lamina_status_t capture_begin(lamina_chain_t* chain);
lamina_status_t capture_end(lamina_chain_t* chain);
uint32_t is_capturing(const lamina_allocator_t* self);
lamina_status_t device_wait(const lamina_allocator_t* self);

lamina_status_t stream_create(lamina_chain_t* chain, lamina_stream_t** out_stream);
lamina_status_t stream_register(lamina_chain_t* chain, void* native, lamina_stream_t** out_stream);
lamina_status_t stream_close(lamina_stream_t* stream);
lamina_status_t stream_borrow(lamina_chain_t* chain, void* native, lamina_stream_t** out_stream);
void stream_return(lamina_stream_t* stream);

}  // namespace lamina::loader
