// A stand-in for libvulkan.so.1 that gives lavapipe what it lacks of a discrete card: memory that
// cannot be mapped, memory that is not coherent, a budget, few allocations, Vulkan 1.2, and no
// device addresses. The validation layers sit beneath it, and do not follow who owns shared memory,
// so it checks these rules itself, and aborts.
#include "discrete.hpp"

#include <dlfcn.h>
#define VK_NO_PROTOTYPES
#include <vulkan/vulkan_core.h>

#include <algorithm>
#include <array>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <map>
#include <mutex>
#include <set>
#include <span>
#include <string_view>
#include <tuple>
#include <vector>

namespace lamina::test::discrete {
namespace {

constexpr VkMemoryPropertyFlags kLocal = VK_MEMORY_PROPERTY_DEVICE_LOCAL_BIT;
constexpr VkMemoryPropertyFlags kVisible = VK_MEMORY_PROPERTY_HOST_VISIBLE_BIT;
constexpr VkMemoryPropertyFlags kCoherent = VK_MEMORY_PROPERTY_HOST_COHERENT_BIT;
constexpr VkMemoryPropertyFlags kCached = VK_MEMORY_PROPERTY_HOST_CACHED_BIT;
// As on many phones, the only cached memory is not coherent.
constexpr VkPhysicalDeviceMemoryProperties kMemory = {
    5,
    {{0, 1},
     {kLocal, 0},
     {kVisible | kCoherent, 1},
     {kVisible | kCached, 1},
     {kLocal | kVisible | kCoherent, 0}},
    2,
    {{kHeapSize, VK_MEMORY_HEAP_DEVICE_LOCAL_BIT}, {kHeapSize, 0}}};
constexpr uint32_t kVisibleTypes = 0b11100;

struct Memory {
  VkMemoryType type;
  uint64_t size;
  std::byte* device_bytes = nullptr;
  // The host's copy of non-coherent memory, so that a missing flush or invalidate always shows.
  std::vector<std::byte> cache;
};

using Range = std::tuple<VkBuffer, uint64_t, uint64_t>;  // with its offset and size

std::mutex mutex;
std::map<VkDeviceMemory, Memory> memories;
std::array<uint64_t, 2> usage{};
std::map<VkBuffer, bool> is_shared;
std::map<VkCommandBuffer, std::set<Range>> acquired;

// The function beneath `Wrapper`.
template <auto Wrapper>
decltype(Wrapper) real = nullptr;

void insist(bool rule_holds, const char* rule) {
  if (rule_holds) return;
  std::fprintf(stderr, "Vulkan misuse: %s\n", rule);
  std::abort();
}

bool is_variant(std::string_view name) {
  const char* variant = std::getenv("LAMINA_DISCRETE_VARIANT");
  return variant != nullptr && variant == name;
}

uint64_t budget() { return is_variant("unbudgeted") ? kHeapSize : kBudget; }

VkPhysicalDeviceMemoryProperties memory_types() {
  VkPhysicalDeviceMemoryProperties types = kMemory;
  if (is_variant("awkward")) types.memoryTypes[2].propertyFlags = kVisible | kCached;
  return types;
}

template <class Wanted>
Wanted* find_extension(void* chain, VkStructureType type) {
  auto* link = static_cast<VkBaseOutStructure*>(chain);
  while (link != nullptr && link->sType != type) link = link->pNext;
  return reinterpret_cast<Wanted*>(link);
}

void get_properties(VkPhysicalDevice physical, VkPhysicalDeviceProperties* out) {
  real<get_properties>(physical, out);
  out->limits.nonCoherentAtomSize = kAtom;
  out->limits.maxMemoryAllocationCount = kMostAllocations;
  out->apiVersion = VK_API_VERSION_1_2;
}

void get_properties2(VkPhysicalDevice physical, VkPhysicalDeviceProperties2* out) {
  real<get_properties2>(physical, out);
  if (auto* buffers = find_extension<VkPhysicalDeviceMaintenance4Properties>(
          out, VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_MAINTENANCE_4_PROPERTIES)) {
    buffers->maxBufferSize = kLargestBuffer;
  }
  auto* import = find_extension<VkPhysicalDeviceExternalMemoryHostPropertiesEXT>(
      out, VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_EXTERNAL_MEMORY_HOST_PROPERTIES_EXT);
  if (import != nullptr && is_variant("awkward")) {
    import->minImportedHostPointerAlignment = kLargePage;
  }
}

void get_features(VkPhysicalDevice physical, VkPhysicalDeviceFeatures2* out) {
  real<get_features>(physical, out);
  if (auto* features = find_extension<VkPhysicalDeviceVulkan12Features>(
          out, VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_2_FEATURES)) {
    features->bufferDeviceAddress = VK_FALSE;
  }
}

void get_memory_properties(VkPhysicalDevice /*physical*/, VkPhysicalDeviceMemoryProperties* out) {
  *out = memory_types();
}

void get_memory_properties2(VkPhysicalDevice /*physical*/, VkPhysicalDeviceMemoryProperties2* out) {
  out->memoryProperties = memory_types();
  if (auto* now = find_extension<VkPhysicalDeviceMemoryBudgetPropertiesEXT>(
          out, VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_MEMORY_BUDGET_PROPERTIES_EXT)) {
    const std::lock_guard lock(mutex);
    for (size_t heap = 0; heap < usage.size(); ++heap) {
      now->heapBudget[heap] = budget();
      now->heapUsage[heap] = usage[heap];
    }
  }
}

VkResult list_extensions(VkPhysicalDevice /*physical*/, const char* /*layer*/, uint32_t* count,
                         VkExtensionProperties* out) {
  constexpr std::array<VkExtensionProperties, 4> kAll = {
      {{VK_EXT_MEMORY_BUDGET_EXTENSION_NAME, 1},
       {VK_KHR_MAINTENANCE_4_EXTENSION_NAME, 1},
       {VK_KHR_EXTERNAL_MEMORY_FD_EXTENSION_NAME, 1},
       {VK_EXT_EXTERNAL_MEMORY_HOST_EXTENSION_NAME, 1}}};
  *count = is_variant("sharing") || is_variant("awkward") || is_variant("refusing") ? 4 : 2;
  if (out != nullptr) std::copy_n(kAll.begin(), *count, out);
  return VK_SUCCESS;
}

// Lavapipe has no budget.
VkResult create_device(VkPhysicalDevice physical, const VkDeviceCreateInfo* info,
                       const VkAllocationCallbacks* callbacks, VkDevice* out) {
  std::vector names(info->ppEnabledExtensionNames,
                    info->ppEnabledExtensionNames + info->enabledExtensionCount);
  std::erase(names, std::string_view(VK_EXT_MEMORY_BUDGET_EXTENSION_NAME));
  VkDeviceCreateInfo plain = *info;
  plain.enabledExtensionCount = static_cast<uint32_t>(names.size());
  plain.ppEnabledExtensionNames = names.data();
  return real<create_device>(physical, &plain, callbacks, out);
}

void get_external_properties(VkPhysicalDevice physical,
                             const VkPhysicalDeviceExternalBufferInfo* info,
                             VkExternalBufferProperties* out) {
  real<get_external_properties>(physical, info, out);
  if (is_variant("refusing")) out->externalMemoryProperties.externalMemoryFeatures = 0;
}

VkResult get_pointer_properties(VkDevice /*device*/, VkExternalMemoryHandleTypeFlagBits /*type*/,
                                const void* /*pointer*/, VkMemoryHostPointerPropertiesEXT* out) {
  out->memoryTypeBits = kVisibleTypes;
  return VK_SUCCESS;
}

VkResult create_buffer(VkDevice device, const VkBufferCreateInfo* info,
                       const VkAllocationCallbacks* callbacks, VkBuffer* out) {
  insist(info->size <= kLargestBuffer, "a buffer larger than maxBufferSize");
  const VkResult result = real<create_buffer>(device, info, callbacks, out);
  if (result != VK_SUCCESS) return result;
  const auto* external = find_extension<VkExternalMemoryBufferCreateInfo>(
      const_cast<void*>(info->pNext), VK_STRUCTURE_TYPE_EXTERNAL_MEMORY_BUFFER_CREATE_INFO);
  const std::lock_guard lock(mutex);
  is_shared[*out] =
      external != nullptr && external->handleTypes == VK_EXTERNAL_MEMORY_HANDLE_TYPE_OPAQUE_FD_BIT;
  return result;
}

void get_requirements(VkDevice device, VkBuffer buffer, VkMemoryRequirements* out) {
  real<get_requirements>(device, buffer, out);
  out->memoryTypeBits = (1U << kMemory.memoryTypeCount) - 1;
  const std::lock_guard lock(mutex);
  if (!is_shared[buffer]) return;
  out->size = align_up(out->size, kAtom);
  if (is_variant("awkward")) out->memoryTypeBits = kVisibleTypes;
}

void barrier(VkCommandBuffer commands, VkPipelineStageFlags before, VkPipelineStageFlags after,
             VkDependencyFlags flags, uint32_t global_count, const VkMemoryBarrier* globals,
             uint32_t count, const VkBufferMemoryBarrier* buffers, uint32_t image_count,
             const VkImageMemoryBarrier* images) {
  real<barrier>(commands, before, after, flags, global_count, globals, count, buffers, image_count,
                images);
  const std::lock_guard lock(mutex);
  for (const VkBufferMemoryBarrier& one : std::span(buffers, count)) {
    const Range range{one.buffer, one.offset, one.size};
    if (one.srcQueueFamilyIndex == VK_QUEUE_FAMILY_EXTERNAL) acquired[commands].insert(range);
    if (one.dstQueueFamilyIndex == VK_QUEUE_FAMILY_EXTERNAL) acquired[commands].erase(range);
  }
}

void insist_on_ownership(VkCommandBuffer commands, VkBuffer buffer, uint64_t start, uint64_t size) {
  const auto covers = [&](const Range& range) {
    const auto& [owned, offset, length] = range;
    return owned == buffer && offset <= start && start + size <= offset + length;
  };
  const std::lock_guard lock(mutex);
  const std::set<Range>& ranges = acquired[commands];
  insist(!is_shared[buffer] || std::any_of(ranges.begin(), ranges.end(), covers),
         "a use of shared memory that was not acquired");
}

void fill(VkCommandBuffer commands, VkBuffer target, VkDeviceSize offset, VkDeviceSize size,
          uint32_t word) {
  insist_on_ownership(commands, target, offset, size);
  real<fill>(commands, target, offset, size, word);
}

void copy(VkCommandBuffer commands, VkBuffer source, VkBuffer target, uint32_t count,
          const VkBufferCopy* regions) {
  for (const VkBufferCopy& region : std::span(regions, count)) {
    insist_on_ownership(commands, source, region.srcOffset, region.size);
    insist_on_ownership(commands, target, region.dstOffset, region.size);
  }
  real<copy>(commands, source, target, count, regions);
}

VkResult end_commands(VkCommandBuffer commands) {
  const std::lock_guard lock(mutex);
  insist(acquired[commands].empty(), "shared memory that was not released");
  return real<end_commands>(commands);
}

VkResult allocate(VkDevice device, const VkMemoryAllocateInfo* info,
                  const VkAllocationCallbacks* callbacks, VkDeviceMemory* out) {
  const VkMemoryType type = memory_types().memoryTypes[info->memoryTypeIndex];
  const std::lock_guard lock(mutex);
  insist(memories.size() < kMostAllocations, "more than maxMemoryAllocationCount allocations");
  insist(usage[type.heapIndex] + info->allocationSize <= budget(), "an allocation past the budget");
  VkMemoryAllocateInfo only_type = *info;
  only_type.memoryTypeIndex = 0;
  const VkResult result = real<allocate>(device, &only_type, callbacks, out);
  if (result != VK_SUCCESS) return result;
  memories[*out] = {type, info->allocationSize};
  usage[type.heapIndex] += info->allocationSize;
  return result;
}

void free(VkDevice device, VkDeviceMemory handle, const VkAllocationCallbacks* callbacks) {
  const std::lock_guard lock(mutex);
  const Memory& memory = memories.at(handle);
  usage[memory.type.heapIndex] -= memory.size;
  memories.erase(handle);
  real<free>(device, handle, callbacks);
}

VkResult map(VkDevice device, VkDeviceMemory handle, VkDeviceSize offset, VkDeviceSize size,
             VkMemoryMapFlags flags, void** out) {
  const std::lock_guard lock(mutex);
  Memory& memory = memories.at(handle);
  insist(has_all(memory.type.propertyFlags, kVisible), "a mapping of memory that is not visible");
  const VkResult result = real<map>(device, handle, offset, size, flags, out);
  if (result != VK_SUCCESS || has_all(memory.type.propertyFlags, kCoherent)) return result;
  memory.device_bytes = static_cast<std::byte*>(*out) - offset;
  memory.cache.resize(memory.size + kAtom, std::byte{0xEE});
  // The address keeps its alignment, as far as an atom.
  const auto start = reinterpret_cast<uintptr_t>(memory.cache.data());
  *out = reinterpret_cast<void*>(align_up(start, kAtom) + offset);
  return result;
}

template <bool kToDevice>
VkResult write_back_or_reload(VkDevice /*device*/, uint32_t count,
                              const VkMappedMemoryRange* ranges) {
  const std::lock_guard lock(mutex);
  for (const VkMappedMemoryRange& range : std::span(ranges, count)) {
    Memory& memory = memories.at(range.memory);
    const uint64_t end = range.offset + range.size;
    insist(
        range.offset % kAtom == 0 && end <= memory.size && (end % kAtom == 0 || end == memory.size),
        "a flush or invalidate of other than whole atoms");
    if (memory.cache.empty()) continue;
    const auto start = reinterpret_cast<uintptr_t>(memory.cache.data());
    auto* host = reinterpret_cast<std::byte*>(align_up(start, kAtom) + range.offset);
    std::byte* device = memory.device_bytes + range.offset;
    std::memcpy(kToDevice ? device : host, kToDevice ? host : device, range.size);
  }
  return VK_SUCCESS;
}

template <auto Wrapper>
PFN_vkVoidFunction wrap(PFN_vkVoidFunction beneath) {
  static std::once_flag once;
  std::call_once(once, [&] { real<Wrapper> = reinterpret_cast<decltype(Wrapper)>(beneath); });
  return reinterpret_cast<PFN_vkVoidFunction>(Wrapper);
}

PFN_vkVoidFunction find_for_device(VkDevice device, const char* name);

PFN_vkVoidFunction intercept(std::string_view name, PFN_vkVoidFunction beneath) {
  static const std::map<std::string_view, PFN_vkVoidFunction (*)(PFN_vkVoidFunction)> kWrappers = {
      {"vkAllocateMemory", wrap<allocate>},
      {"vkCmdCopyBuffer", wrap<copy>},
      {"vkCmdFillBuffer", wrap<fill>},
      {"vkCmdPipelineBarrier", wrap<barrier>},
      {"vkCreateBuffer", wrap<create_buffer>},
      {"vkCreateDevice", wrap<create_device>},
      {"vkEndCommandBuffer", wrap<end_commands>},
      {"vkEnumerateDeviceExtensionProperties", wrap<list_extensions>},
      {"vkFlushMappedMemoryRanges", wrap<write_back_or_reload<true>>},
      {"vkFreeMemory", wrap<free>},
      {"vkGetBufferMemoryRequirements", wrap<get_requirements>},
      {"vkGetDeviceProcAddr", wrap<find_for_device>},
      {"vkGetMemoryHostPointerPropertiesEXT", wrap<get_pointer_properties>},
      {"vkGetPhysicalDeviceExternalBufferProperties", wrap<get_external_properties>},
      {"vkGetPhysicalDeviceFeatures2", wrap<get_features>},
      {"vkGetPhysicalDeviceMemoryProperties", wrap<get_memory_properties>},
      {"vkGetPhysicalDeviceMemoryProperties2", wrap<get_memory_properties2>},
      {"vkGetPhysicalDeviceProperties", wrap<get_properties>},
      {"vkGetPhysicalDeviceProperties2", wrap<get_properties2>},
      {"vkInvalidateMappedMemoryRanges", wrap<write_back_or_reload<false>>},
      {"vkMapMemory", wrap<map>},
  };
  const auto found = kWrappers.find(name);
  return found != kWrappers.end() && beneath != nullptr ? found->second(beneath) : beneath;
}

PFN_vkVoidFunction find_for_device(VkDevice device, const char* name) {
  return intercept(name, real<find_for_device>(device, name));
}

}  // namespace
}  // namespace lamina::test::discrete

extern "C" LAMINA_EXPORT PFN_vkVoidFunction vkGetInstanceProcAddr(VkInstance instance,
                                                                  const char* name) {
  static const auto kFind = [] {
    void* loader = dlopen("libvulkan.so.1", RTLD_NOW | RTLD_LOCAL);
    lamina::test::discrete::insist(loader != nullptr, "libvulkan.so.1 does not load");
    return reinterpret_cast<PFN_vkGetInstanceProcAddr>(dlsym(loader, "vkGetInstanceProcAddr"));
  }();
  return lamina::test::discrete::intercept(name, kFind(instance, name));
}
