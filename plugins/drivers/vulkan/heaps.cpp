#include "heaps.hpp"

#include <algorithm>
#include <lamina/block.hpp>
#include <optional>

namespace lamina::vulkan {
namespace {

constexpr VkMemoryPropertyFlags kLocal = VK_MEMORY_PROPERTY_DEVICE_LOCAL_BIT;
constexpr VkMemoryPropertyFlags kVisible = VK_MEMORY_PROPERTY_HOST_VISIBLE_BIT;
constexpr VkMemoryPropertyFlags kCoherent = VK_MEMORY_PROPERTY_HOST_COHERENT_BIT;
constexpr VkMemoryPropertyFlags kCached = VK_MEMORY_PROPERTY_HOST_CACHED_BIT;
constexpr uint32_t kUnmappedUsage =
    LAMINA_USAGE_TRANSFER | LAMINA_USAGE_DISPATCH | LAMINA_USAGE_SHARING;

struct Kind {
  std::string_view name;
  VkMemoryPropertyFlags flags;
};

// Types with further flags (protected, lazy, uncached on the device) are no general memory.
constexpr std::array kDeviceKinds = {
    Kind{"device", kLocal},
    Kind{"device_cached", kLocal | kVisible | kCoherent | kCached},
    Kind{"device_mapped", kLocal | kVisible | kCoherent},
    Kind{"device_non_coherent", kLocal | kVisible | kCached},
};
constexpr std::array kHostKinds = {
    Kind{"host", kVisible | kCoherent | kCached},
    Kind{"host_uncached", kVisible | kCoherent},
    Kind{"host_non_coherent", kVisible | kCached},
};

uint32_t memory_type_of(VkMemoryPropertyFlags flags) {
  uint32_t type = LAMINA_MEMORY_DEVICE_VISIBLE;
  if (has_all(flags, kLocal)) type |= LAMINA_MEMORY_DEVICE_LOCAL;
  if (has_all(flags, kVisible)) type |= LAMINA_MEMORY_HOST_VISIBLE;
  if (has_all(flags, kCoherent)) type |= LAMINA_MEMORY_HOST_COHERENT;
  if (has_all(flags, kCached)) type |= LAMINA_MEMORY_HOST_CACHED;
  if ((flags & (kLocal | kCoherent)) == kCoherent) type |= LAMINA_MEMORY_HOST_LOCAL;
  return type;
}

// Vulkan gives every size the same alignment and memory types.
VkMemoryRequirements requirements_of_any_buffer(const Device& device,
                                                VkExternalMemoryHandleTypeFlags external) {
  VkBuffer buffer = make_buffer(device, 1, external);
  VkMemoryRequirements requirements{};
  device.vk.GetBufferMemoryRequirements(device.handle, buffer, &requirements);
  device.vk.DestroyBuffer(device.handle, buffer, nullptr);
  return requirements;
}

// An extension alone does not promise that buffers can use its handles.
bool buffers_allow(const Device& device, VkExternalMemoryHandleTypeFlagBits handle_type,
                   VkExternalMemoryFeatureFlags wanted) {
  const VkPhysicalDeviceExternalBufferInfo info{
      .sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_EXTERNAL_BUFFER_INFO,
      .usage = buffer_usage(device),
      .handleType = handle_type};
  VkExternalBufferProperties answer{VK_STRUCTURE_TYPE_EXTERNAL_BUFFER_PROPERTIES};
  device.vk.GetPhysicalDeviceExternalBufferProperties(device.physical, &info, &answer);
  return has_all(answer.externalMemoryProperties.externalMemoryFeatures, wanted);
}

bool imports_host_memory(const Device& device) {
  return device.features.host_import &&
         buffers_allow(device, kHostAllocation, VK_EXTERNAL_MEMORY_FEATURE_IMPORTABLE_BIT);
}

bool shares_descriptors(const Device& device, uint32_t vulkan_type) {
  return device.features.memory_fd &&
         buffers_allow(device, kOpaqueFd,
                       VK_EXTERNAL_MEMORY_FEATURE_EXPORTABLE_BIT |
                           VK_EXTERNAL_MEMORY_FEATURE_IMPORTABLE_BIT) &&
         (requirements_of_any_buffer(device, kOpaqueFd).memoryTypeBits >> vulkan_type & 1U) != 0;
}

Heap describe_heap(const Device& device, const Kind& kind, uint32_t vulkan_type,
                   uint64_t buffer_alignment) {
  const VkPhysicalDeviceLimits& limits = device.properties.limits;
  const bool visible = has_all(kind.flags, kVisible);
  // A flush covers whole atoms, so no two blocks may share one.
  const uint64_t atom = visible && !has_all(kind.flags, kCoherent) ? limits.nonCoherentAtomSize : 1;
  const uint64_t capacity =
      device.memory.memoryHeaps[device.memory.memoryTypes[vulkan_type].heapIndex].size;
  lamina_heap_t heap{
      .memory_type = memory_type_of(kind.flags),
      .allowed_usage = visible ? LAMINA_USAGE_ALL : kUnmappedUsage,
      .flags = LAMINA_HEAP_BLOCKING_FREE | LAMINA_HEAP_CHEAP_FREE,
      .max_allocation_size = std::min({device.largest_buffer, capacity, LAMINA_MAX_SIZE}),
      .min_alignment =
          std::max({buffer_alignment, atom, limits.minStorageBufferOffsetAlignment,
                    limits.minUniformBufferOffsetAlignment, limits.minTexelBufferOffsetAlignment})};
  kind.name.copy(heap.name, sizeof(heap.name) - 1);
  if (visible) heap.export_types |= LAMINA_EXTERNAL_HOST_POINTER;
  if (device.features.device_address) heap.export_types |= LAMINA_EXTERNAL_DEVICE_POINTER;
  if (has_all(heap.memory_type, LAMINA_MEMORY_HOST_LOCAL) && imports_host_memory(device)) {
    heap.import_types |= LAMINA_EXTERNAL_HOST_POINTER;
  }
  return {heap, vulkan_type};
}

}  // namespace

VkBufferUsageFlags buffer_usage(const Device& device) {
  constexpr VkBufferUsageFlags kAlways =
      VK_BUFFER_USAGE_TRANSFER_SRC_BIT | VK_BUFFER_USAGE_TRANSFER_DST_BIT |
      VK_BUFFER_USAGE_UNIFORM_TEXEL_BUFFER_BIT | VK_BUFFER_USAGE_STORAGE_TEXEL_BUFFER_BIT |
      VK_BUFFER_USAGE_UNIFORM_BUFFER_BIT | VK_BUFFER_USAGE_STORAGE_BUFFER_BIT |
      VK_BUFFER_USAGE_INDEX_BUFFER_BIT | VK_BUFFER_USAGE_VERTEX_BUFFER_BIT |
      VK_BUFFER_USAGE_INDIRECT_BUFFER_BIT;
  return device.features.device_address ? kAlways | VK_BUFFER_USAGE_SHADER_DEVICE_ADDRESS_BIT
                                        : kAlways;
}

VkBuffer make_buffer(const Device& device, uint64_t size,
                     VkExternalMemoryHandleTypeFlags external) {
  const VkExternalMemoryBufferCreateInfo handles{
      VK_STRUCTURE_TYPE_EXTERNAL_MEMORY_BUFFER_CREATE_INFO, nullptr, external};
  const VkBufferCreateInfo info{.sType = VK_STRUCTURE_TYPE_BUFFER_CREATE_INFO,
                                .pNext = external != 0 ? &handles : nullptr,
                                .size = size,
                                .usage = buffer_usage(device)};
  VkBuffer buffer = nullptr;
  require(device.vk.CreateBuffer(device.handle, &info, nullptr, &buffer), "vkCreateBuffer");
  return buffer;
}

Vector<Heap> find_heaps(const Device& device, HostMemory memory) {
  const VkMemoryRequirements requirements = requirements_of_any_buffer(device, 0);
  // Of the types with the same flags, Vulkan lists the fastest first.
  const auto find = [&](VkMemoryPropertyFlags flags) -> std::optional<uint32_t> {
    for (uint32_t type = 0; type < device.memory.memoryTypeCount; ++type) {
      if ((requirements.memoryTypeBits >> type & 1U) == 0) continue;
      if (device.memory.memoryTypes[type].propertyFlags == flags) return type;
    }
    return std::nullopt;
  };
  Vector<Heap> heaps(memory);
  const auto add = [&](const Kind& kind, std::optional<uint32_t> type) {
    if (type) heaps.push_back(describe_heap(device, kind, *type, requirements.alignment));
  };

  auto next = kDeviceKinds.begin();
  for (; next != kDeviceKinds.end() && heaps.empty(); ++next) {
    add({"device", next->flags}, find(next->flags));
  }
  if (heaps.empty()) {
    throw Error(LAMINA_INCOMPATIBLE, device.properties.deviceName,
                " has no device-local memory for buffers; choose another with device=");
  }
  // Vulkan promises a coherent type, but it may be the device's. That then serves the host too.
  const bool is_unified = !find(kVisible | kCoherent) && !find(kVisible | kCoherent | kCached);
  for (Kind kind : kHostKinds) {
    if (heaps.size() == 1) kind.name = "host";
    const auto hosts_own = find(kind.flags);
    add(kind, hosts_own || !is_unified ? hosts_own : find(kind.flags | kLocal));
  }
  // After the host's, because the window onto a card's memory is small and slow to read.
  for (; next != kDeviceKinds.end(); ++next) add(*next, find(next->flags));

  if (shares_descriptors(device, heaps.front().vulkan_type)) {
    // An import must have the exporter's memory type, so only one type is shared.
    for (Heap& heap : heaps) {
      if (heap.vulkan_type != heaps.front().vulkan_type) continue;
      heap.description.import_types |= LAMINA_EXTERNAL_FD;
      heap.description.export_types |= LAMINA_EXTERNAL_FD;
    }
  }
  return heaps;
}

}  // namespace lamina::vulkan
