// Address ranges from the vendor. Where freeing one is not safe, it is kept and used again.
#pragma once

#include <cstdint>

#include "gpu/runtime.hpp"

namespace lamina::gpu {

struct AddressRange {
  void* base = nullptr;
  uint64_t size = 0;
};

// Reserves at least `size` bytes. The device must be current for both calls. The first throws.
AddressRange reserve_addresses(const Runtime& runtime, uint64_t size, uint64_t alignment);
// Needs no memory.
lamina_status_t release_addresses(const Runtime& runtime, const AddressRange& range);

}  // namespace lamina::gpu
