// How much more the upstream could give, by its budget and by the device's own count.
#pragma once

#include <algorithm>

#include "context.hpp"

namespace lamina::arena {

class Headroom {
 public:
  Headroom(const Upstream& upstream, const lamina_heap_t& heap) {
    // Both counts are of the device's own memory, which a heap that migrates may exceed.
    if (!has_all(heap.memory_type, LAMINA_MEMORY_DEVICE_LOCAL) ||
        (heap.flags & LAMINA_HEAP_SLOW) != 0) {
      return;
    }
    budget_ = upstream.capability<lamina_budget_table_t>();
    device_ = upstream.capability<lamina_device_table_t>();
    largest_block_ = heap.max_allocation_size;
  }

  // UINT64_MAX if nothing tells. It may call the driver, so it needs no lock held.
  uint64_t bytes(bool capturing) const {
    uint64_t room = UINT64_MAX;
    if (budget_) {
      uint64_t budget = 0;
      uint64_t used = 0;
      budget_->query(budget_.context, &budget, &used);
      room = excess(budget, used);
    }
    uint64_t free = 0;
    uint64_t total = 0;
    if (!device_ || capturing ||
        device_->query_memory(device_.context, &free, &total) != LAMINA_OK) {
      return room;
    }
    // A heap that promises more than the device has, as the CPU's does, is not bound by the count.
    return largest_block_ <= total ? std::min(room, free) : room;
  }

 private:
  Capability<lamina_budget_table_t> budget_;
  Capability<lamina_device_table_t> device_;
  uint64_t largest_block_ = 0;
};

}  // namespace lamina::arena
