// How much more the upstream could give, by its budgets and by the device's own count.
#pragma once

#include <algorithm>
#include <optional>

#include "common/budgets.hpp"
#include "context.hpp"

namespace lamina::arena {

class Headroom {
 public:
  Headroom(const Context& context, const lamina_heap_t& heap) {
    // Both counts are of the device's own memory, which a heap that migrates may exceed.
    if (!has_all(heap.memory_type, LAMINA_MEMORY_DEVICE_LOCAL) ||
        (heap.flags & LAMINA_HEAP_SLOW) != 0) {
      return;
    }
    budgets_.emplace(context.self, context.memory);
    device_ = context.upstream.capability<lamina_device_table_t>();
    largest_block_ = heap.max_allocation_size;
  }

  // UINT64_MAX if nothing tells. It may call the driver, so it needs no lock held.
  uint64_t bytes(bool capturing) const {
    const uint64_t room = budgets_ ? budgets_->room() : UINT64_MAX;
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
  std::optional<Budgets> budgets_;
  Capability<lamina_device_table_t> device_;
  uint64_t largest_block_ = 0;
};

}  // namespace lamina::arena
