// The Vulkan functions that the driver calls, and their results as Lamina's errors.
#pragma once

#include <vulkan/vulkan_core.h>

#include <lamina/error.hpp>
#include <vector>

// clang-format off
#define LAMINA_VULKAN_INSTANCE_CALLS(X) \
  X(CreateDevice) X(EnumerateDeviceExtensionProperties) X(EnumeratePhysicalDevices) \
  X(GetDeviceProcAddr) X(GetPhysicalDeviceExternalBufferProperties) X(GetPhysicalDeviceFeatures2) \
  X(GetPhysicalDeviceMemoryProperties2) X(GetPhysicalDeviceProperties) \
  X(GetPhysicalDeviceProperties2) X(GetPhysicalDeviceQueueFamilyProperties)

#define LAMINA_VULKAN_DEVICE_CALLS(X) \
  X(DestroyDevice) X(AllocateCommandBuffers) X(AllocateMemory) X(BeginCommandBuffer) \
  X(BindBufferMemory) X(CmdCopyBuffer) X(CmdFillBuffer) X(CmdPipelineBarrier) X(CreateBuffer) \
  X(CreateCommandPool) X(CreateSemaphore) X(DestroyBuffer) X(DestroyCommandPool) \
  X(DestroySemaphore) X(EndCommandBuffer) X(FlushMappedMemoryRanges) X(FreeMemory) \
  X(GetBufferDeviceAddress) X(GetBufferMemoryRequirements) X(GetDeviceQueue) \
  X(GetSemaphoreCounterValue) X(InvalidateMappedMemoryRanges) X(MapMemory) X(QueueSubmit) \
  X(WaitSemaphores) X(CreateFence) X(DestroyFence) X(WaitForFences)

// NULL unless their extension is enabled.
#define LAMINA_VULKAN_EXTENSION_CALLS(X) X(GetMemoryFdKHR) X(GetMemoryHostPointerPropertiesEXT)
// clang-format on

namespace lamina::vulkan {

// The one copy of the Vulkan loader. Throws LAMINA_UNAVAILABLE if there is none.
struct Library {
  Library();

  const lamina_library_t* handle = nullptr;
  PFN_vkGetInstanceProcAddr find = nullptr;
};

struct Calls {
  void bind(const Library& library, VkInstance instance);
  void bind(VkDevice device);

#define LAMINA_DECLARE(name) PFN_vk##name name = nullptr;
  LAMINA_VULKAN_INSTANCE_CALLS(LAMINA_DECLARE)
  LAMINA_VULKAN_DEVICE_CALLS(LAMINA_DECLARE)
  LAMINA_VULKAN_EXTENSION_CALLS(LAMINA_DECLARE)
#undef LAMINA_DECLARE
};

[[noreturn]] void throw_failure(VkResult result, const char* call);

inline void require(VkResult result, const char* call) {
  if (result < VK_SUCCESS) throw_failure(result, call);
}

// Vulkan's two calls for a list: `query(&count, nullptr)`, then `query(&count, items)`.
template <class Item, class Query>
std::vector<Item> list_of(Query query) {
  uint32_t count = 0;
  query(&count, static_cast<Item*>(nullptr));
  std::vector<Item> items(count);
  query(&count, items.data());
  items.resize(count);
  return items;
}

// Puts `extension` at the front of the structs that extend `base`.
template <class Base, class Extension>
void extend(Base& base, Extension& extension) {
  extension.pNext = const_cast<void*>(static_cast<const void*>(base.pNext));
  base.pNext = &extension;
}

}  // namespace lamina::vulkan
