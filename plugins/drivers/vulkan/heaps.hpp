// Lamina's heaps, from a device's memory types.
#pragma once

#include <lamina/host_memory.hpp>

#include "device.hpp"

namespace lamina::vulkan {

struct Heap {
  lamina_heap_t description;
  uint32_t vulkan_type;
};

inline constexpr auto kOpaqueFd = VK_EXTERNAL_MEMORY_HANDLE_TYPE_OPAQUE_FD_BIT;
inline constexpr auto kHostAllocation = VK_EXTERNAL_MEMORY_HANDLE_TYPE_HOST_ALLOCATION_BIT_EXT;

// Any block serves any usage, so every VkBuffer has the same.
VkBufferUsageFlags buffer_usage(const Device& device);
// The caller destroys it. `external` is the handle type of its memory, or 0.
VkBuffer make_buffer(const Device& device, uint64_t size, VkExternalMemoryHandleTypeFlags external);

// In order of preference. The first is device-local.
Vector<Heap> find_heaps(const Device& device, HostMemory memory);

}  // namespace lamina::vulkan
