// All that the kernel driver would keep for this process. One mutex guards it, and is held while a
// packet runs, so that no memory goes away under the packet.
#pragma once

#include <array>
#include <map>
#include <mutex>

#include "buffers.hpp"
#include "events.hpp"
#include "host_ranges.hpp"
#include "memory.hpp"
#include "page_table.hpp"
#include "queues.hpp"
#include "system.hpp"

namespace lamina::kfd {

struct State {
  std::mutex mutex;
  Memory memory;
  Buffers buffers;
  // Where the host has mapped an allocation through a render node, which keeps it alive.
  HostRanges<std::shared_ptr<Allocation>> host_mappings;
  std::array<PageTable, kMaxGpus> page_tables;
  Events events;
  std::map<uint32_t, Queue> queues;
};

// Never destroyed, since the runtime's static destructors and threads outlive this library's.
inline State& state() {
  static auto* const kState = new State;
  return *kState;
}

inline int gpu_of(uint32_t gpu_id) {
  const uint32_t gpu = gpu_id - kFirstGpuId;
  if (gpu >= static_cast<uint32_t>(settings().gpus)) die("no GPU has the id " + hex(gpu_id));
  return static_cast<int>(gpu);
}

}  // namespace lamina::kfd
