// One VkDeviceMemory with one VkBuffer over all of it. A span's handle is this object's address.
#pragma once

#include <lamina/block.hpp>

#include "heaps.hpp"

namespace lamina::vulkan {

// Members throw their failures, and the destructor undoes what a failed one had done.
class Allocation {
 public:
  explicit Allocation(Device& device) : device_(device) {}
  Allocation(const Allocation&) = delete;
  Allocation& operator=(const Allocation&) = delete;
  ~Allocation() { reset(); }

  // Throws unless the span lies within it.
  static const Allocation& of(const lamina_span_t& span);

  // Makes or imports the memory. Once only.
  lamina_block_t make(const Heap& heap, const lamina_request_t& request);

  lamina_block_t whole() const;
  VkBuffer buffer() const { return buffer_; }
  VkDeviceMemory memory() const { return memory_; }
  uint64_t held_bytes() const { return held_bytes_; }
  // Whether it is exportable as a descriptor, or was imported from one.
  bool is_shared() const { return is_shared_; }
  // NULL unless the host can reach the bytes with no flush or invalidate.
  std::byte* coherent_bytes() const { return coherent_ ? host_address_ : nullptr; }

  // Both widen the span to whole atoms.
  void flush(const lamina_span_t& span) const;
  void invalidate(const lamina_span_t& span) const;

  lamina_external_t export_descriptor(const lamina_span_t& span) const;

 private:
  // Each returns the offset of the block.
  uint64_t allocate_aligned(const Heap& heap, const lamina_request_t& request);
  uint64_t import_host_memory(const Heap& heap, const lamina_external_t& external);
  uint64_t import_descriptor(const Heap& heap, const lamina_request_t& request);

  void allocate(const Heap& heap, const lamina_request_t& request, uint64_t size);
  VkMemoryRequirements create_buffer(uint64_t size, VkExternalMemoryHandleTypeFlags external);
  void obtain_memory(VkMemoryAllocateInfo info, bool dedicated, uint64_t held_bytes);
  void bind();
  void map_if_visible(const Heap& heap);
  void reset();
  VkMappedMemoryRange atoms_of(const lamina_span_t& span) const;

  Device& device_;
  VkBuffer buffer_ = nullptr;
  VkDeviceMemory memory_ = nullptr;
  uint64_t buffer_size_ = 0;
  uint64_t memory_size_ = 0;
  uint64_t held_bytes_ = 0;  // 0 for an import
  uint64_t device_address_ = 0;
  std::byte* host_address_ = nullptr;
  uint32_t vulkan_type_ = 0;
  bool coherent_ = false;
  bool exportable_ = false;
  bool is_shared_ = false;
};

}  // namespace lamina::vulkan
