// Large pinned memory, made by Lamina. The vendor's allocator faults its small pages in one by one,
// which is several times slower than registering huge pages that several threads have touched.
#pragma once

#include <lamina/block.hpp>

#include "gpu/runtime.hpp"

namespace lamina::gpu {

inline constexpr uint64_t kSmallestRegisteredBlock = 8 * kMiB;

// NULL if the system or the vendor refuses. The device must be current for both calls.
void* map_and_register(const Runtime& runtime, uint64_t size);
lamina_status_t unregister_and_unmap(const Runtime& runtime, void* memory, uint64_t size);

}  // namespace lamina::gpu
