// A logical device: the driver's own, which all chains on that card share, or the host's.
#pragma once

#include <array>
#include <lamina/options.hpp>
#include <memory>
#include <mutex>

#include "calls.hpp"

namespace lamina::vulkan {

struct Features {
  bool device_address = false;
  bool host_import = false;
  bool memory_fd = false;
  bool budget = false;
};

struct Budget {
  uint64_t free;
  uint64_t total;
};

// Vulkan leaves it to callers to keep a queue to one thread at a time, whichever chain they serve.
std::mutex& mutex_of(VkQueue queue);

class Device {
 public:
  static uint32_t count();
  // Adopts the handles in the options, if there are any.
  static std::shared_ptr<Device> open(const lamina_create_info_t& info);

  Device() = default;
  ~Device();

  VkQueue queue(uint32_t index) const;
  Budget budget(uint32_t memory_heap);
  // Counts one more VkDeviceMemory, unless the device may have no more, or `bytes` of the memory
  // type would pass the budget.
  bool claim(uint32_t memory_type, uint64_t bytes);
  void unclaim(uint32_t memory_type, uint64_t bytes);

  Library library;
  Calls vk;
  VkInstance instance = nullptr;
  VkPhysicalDevice physical = nullptr;
  VkDevice handle = nullptr;
  uint32_t queue_family = 0;
  uint32_t first_queue = 0;
  uint32_t queue_count = 0;

  Features features;
  VkPhysicalDeviceProperties properties{};
  VkPhysicalDeviceVulkan11Properties identity{
      VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_1_PROPERTIES};
  VkPhysicalDeviceMemoryProperties memory{};
  uint64_t largest_buffer = 0;
  uint64_t host_import_alignment = 1;

 private:
  void create();
  void adopt(const Options& options);
  void survey(uint32_t instance_version);
  Budget budget_locked(uint32_t memory_heap) const;

  bool owned_ = false;
  std::mutex mutex_;
  uint32_t allocations_ = 0;
  std::array<uint64_t, VK_MAX_MEMORY_HEAPS> claimed_{};
};

}  // namespace lamina::vulkan
