// The rings in which the runtime writes work for a GPU, and the thread that does that work.
#pragma once

#include <cstddef>
#include <cstdint>

#include "abi.hpp"

namespace lamina::kfd {

// The runtime owns the ring and both positions, which count packets for AQL and bytes for SDMA.
struct Queue {
  int gpu;
  bool is_aql;
  std::byte* ring;
  uint64_t ring_size;
  uint64_t* read_position;
  uint64_t* write_position;
  uint64_t due_ns = 0;  // when its next packet may run, or 0 if none has been seen
};

// All of these need the stand-in's lock. The first two return 0 or an errno value.
int create_queue(kfd_ioctl_create_queue_args& arguments);
int destroy_queue(uint32_t id);
// Each does the queue's next packet, or returns false if that must wait.
bool run_aql_packet(const Queue& queue);
bool run_sdma_packet(const Queue& queue);

}  // namespace lamina::kfd
