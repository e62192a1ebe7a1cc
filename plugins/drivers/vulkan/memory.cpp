#include "memory.hpp"

#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <lamina/external.hpp>

namespace lamina::vulkan {
namespace {

// What travels in `lamina_external_t::handle`. All zero for memory that Lamina did not export.
struct Origin {
  std::array<uint8_t, VK_UUID_SIZE> driver_uuid;
  uint64_t buffer_size;
  uint64_t buffer_usage;
};

bool same_uuid(const uint8_t* left, const uint8_t* right) {
  return std::memcmp(left, right, VK_UUID_SIZE) == 0;
}

}  // namespace

const Allocation& Allocation::of(const lamina_span_t& span) {
  const auto* allocation = reinterpret_cast<const Allocation*>(span.handle);
  if (allocation == nullptr || span.offset > allocation->buffer_size_ ||
      span.size > allocation->buffer_size_ - span.offset) {
    throw Error(LAMINA_INVALID_ARGUMENT, span.size, " bytes at offset ", span.offset,
                " are not within a VkBuffer; pass the span of a live block that is not empty");
  }
  return *allocation;
}

lamina_block_t Allocation::make(const Heap& heap, const lamina_request_t& request) {
  uint64_t offset = 0;
  if (!has_all(request.flags, LAMINA_REQUEST_IMPORT)) {
    offset = allocate_aligned(heap, request);
  } else if (request.external->type == LAMINA_EXTERNAL_FD) {
    offset = import_descriptor(heap, request);
  } else {
    offset = import_host_memory(heap, *request.external);
  }
  coherent_ = has_all(heap.description.memory_type, LAMINA_MEMORY_HOST_COHERENT);
  lamina_block_t block = slice(whole(), offset, request.size);
  block.memory_type = heap.description.memory_type;
  block.flags = request.flags;
  return block;
}

lamina_block_t Allocation::whole() const {
  return {device_address_, host_address_, {reinterpret_cast<uintptr_t>(this), 0, buffer_size_}};
}

// Vulkan takes no alignment, but memory usually has far more than it promises.
uint64_t Allocation::allocate_aligned(const Heap& heap, const lamina_request_t& request) {
  allocate(heap, request, request.size);
  if (position(whole()) % request.alignment == 0) return 0;
  reset();
  allocate(heap, request, request.size + request.alignment - 1);
  return align_up(position(whole()), request.alignment) - position(whole());
}

void Allocation::allocate(const Heap& heap, const lamina_request_t& request, uint64_t size) {
  exportable_ = request.export_type == LAMINA_EXTERNAL_FD;
  VkMemoryRequirements needs = create_buffer(size, exportable_ ? kOpaqueFd : 0);
  // An importer can reach the slack too, and only a buffer over it can clear it.
  if (exportable_ && needs.size != size) {
    reset();
    needs = create_buffer(needs.size, kOpaqueFd);
  }
  const VkExportMemoryAllocateInfo exported{VK_STRUCTURE_TYPE_EXPORT_MEMORY_ALLOCATE_INFO, nullptr,
                                            kOpaqueFd};
  obtain_memory({VK_STRUCTURE_TYPE_MEMORY_ALLOCATE_INFO, exportable_ ? &exported : nullptr,
                 needs.size, heap.vulkan_type},
                /*dedicated=*/exportable_, needs.size);
  bind();
  map_if_visible(heap);
}

// The device takes whole pages, and the bytes around the host's are in the same ones.
uint64_t Allocation::import_host_memory(const Heap& heap, const lamina_external_t& external) {
  const uint64_t lead = external.address % device_.host_import_alignment;
  const uint64_t size = align_up(lead + external.size, device_.host_import_alignment);
  // The device's pages may be larger than the system's, and what lies beyond those may be unmapped.
  const auto page = static_cast<uint64_t>(sysconf(_SC_PAGESIZE));
  if (lead >= page || size - lead - external.size >= page) {
    throw Error(LAMINA_UNSUPPORTED, "this device imports only whole pages of ",
                format_size(device_.host_import_alignment),
                "; align the memory's start and size to that, or copy it");
  }
  if (size > device_.largest_buffer) {
    throw Error(LAMINA_OUT_OF_RANGE, "this device imports at most ",
                format_size(device_.largest_buffer), " at once; import the memory in parts");
  }
  auto* start = reinterpret_cast<std::byte*>(external.address - lead);
  VkMemoryHostPointerPropertiesEXT pointer{VK_STRUCTURE_TYPE_MEMORY_HOST_POINTER_PROPERTIES_EXT};
  require(device_.vk.GetMemoryHostPointerPropertiesEXT(device_.handle, kHostAllocation, start,
                                                       &pointer),
          "vkGetMemoryHostPointerPropertiesEXT");
  const VkMemoryRequirements needs = create_buffer(size, kHostAllocation);
  const auto suits = [&](uint32_t type) {
    return ((needs.memoryTypeBits & pointer.memoryTypeBits) >> type & 1U) != 0 &&
           has_all(device_.memory.memoryTypes[type].propertyFlags,
                   VK_MEMORY_PROPERTY_HOST_COHERENT_BIT);
  };
  uint32_t type = suits(heap.vulkan_type) ? heap.vulkan_type : 0;
  while (type < device_.memory.memoryTypeCount && !suits(type)) ++type;
  if (type == device_.memory.memoryTypeCount || needs.size > size) {
    throw Error(LAMINA_UNSUPPORTED, "the device cannot use this host memory in place; copy it");
  }
  const VkImportMemoryHostPointerInfoEXT import{
      VK_STRUCTURE_TYPE_IMPORT_MEMORY_HOST_POINTER_INFO_EXT, nullptr, kHostAllocation, start};
  obtain_memory({VK_STRUCTURE_TYPE_MEMORY_ALLOCATE_INFO, &import, size, type}, false, 0);
  bind();
  host_address_ = start;
  return lead;
}

uint64_t Allocation::import_descriptor(const Heap& heap, const lamina_request_t& request) {
  const lamina_external_t& piece = *request.external;
  if (format_of(piece) != LAMINA_FORMAT_VULKAN) refuse_format(piece, "'" LAMINA_FORMAT_VULKAN "'");
  if (pieces_of(request).size() > 1) {
    throw Error(LAMINA_UNSUPPORTED, "Vulkan memory cannot be joined; import one piece at a time");
  }
  Origin origin{};
  std::memcpy(&origin, piece.handle, sizeof(origin));
  const bool is_ours = origin.buffer_size != 0;
  if (!same_uuid(piece.device_uuid, device_.identity.deviceUUID) ||
      (is_ours && !same_uuid(origin.driver_uuid.data(), device_.identity.driverUUID))) {
    throw Error(LAMINA_INVALID_ARGUMENT, "the handle is foreign: it is not from ",
                device_.properties.deviceName, " with this Vulkan driver; import it with the ",
                "device= that exported it");
  }
  // A dedicated allocation accepts only a buffer like the exporter's, which fills it exactly.
  if (is_ours && origin.buffer_usage != buffer_usage(device_)) {
    throw Error(LAMINA_UNSUPPORTED, "only one of the exporter and this chain has device ",
                "addresses; give both the same device_address=");
  }
  const bool dedicated = has_all(piece.flags, LAMINA_OBJECT_DEDICATED);
  const uint64_t size = is_ours ? origin.buffer_size : piece.object_size;
  const auto fits = [&](uint64_t needed) {
    return dedicated ? needed == piece.object_size : needed <= piece.object_size;
  };
  if (std::max(size, piece.object_size) > heap.description.max_allocation_size ||
      piece.offset + piece.size > size || !fits(create_buffer(size, kOpaqueFd).size)) {
    throw Error(LAMINA_OUT_OF_RANGE,
                "the handle's sizes do not describe a VkBuffer in its memory; ",
                "pass the allocationSize as object_size");
  }
  Descriptor descriptor = Descriptor::duplicate(piece.fd);
  const VkImportMemoryFdInfoKHR import{VK_STRUCTURE_TYPE_IMPORT_MEMORY_FD_INFO_KHR, nullptr,
                                       kOpaqueFd, descriptor.get()};
  obtain_memory(
      {VK_STRUCTURE_TYPE_MEMORY_ALLOCATE_INFO, &import, piece.object_size, heap.vulkan_type},
      dedicated, 0);
  descriptor.release();  // Vulkan owns it now
  bind();
  map_if_visible(heap);
  return piece.offset;
}

lamina_external_t Allocation::export_descriptor(const lamina_span_t& span) const {
  if (!exportable_) {
    throw Error(LAMINA_UNSUPPORTED, "Vulkan memory is shared only if it was allocated with ",
                "LAMINA_USAGE_SHARING_EXPORT");
  }
  const VkMemoryGetFdInfoKHR info{VK_STRUCTURE_TYPE_MEMORY_GET_FD_INFO_KHR, nullptr, memory_,
                                  kOpaqueFd};
  int number = -1;
  require(device_.vk.GetMemoryFdKHR(device_.handle, &info, &number), "vkGetMemoryFdKHR");
  Descriptor descriptor(number);
  if (fcntl(number, F_SETFD, FD_CLOEXEC) != 0) throw_system_failure("exporting a descriptor");

  lamina_external_t out{.type = LAMINA_EXTERNAL_FD,
                        .fd = descriptor.release(),
                        .size = span.size,
                        .offset = span.offset,
                        .object_size = memory_size_,
                        .format = LAMINA_FORMAT_VULKAN,
                        .flags = LAMINA_OBJECT_DEDICATED};
  std::memcpy(out.device_uuid, device_.identity.deviceUUID, VK_UUID_SIZE);
  const Origin origin{std::to_array(device_.identity.driverUUID), buffer_size_,
                      buffer_usage(device_)};
  std::memcpy(out.handle, &origin, sizeof(origin));
  return out;
}

VkMemoryRequirements Allocation::create_buffer(uint64_t size,
                                               VkExternalMemoryHandleTypeFlags external) {
  if (size > device_.largest_buffer) {
    throw Error(LAMINA_OUT_OF_MEMORY, "with its padding, the block is too large for a VkBuffer");
  }
  buffer_ = make_buffer(device_, size, external);
  is_shared_ = external == kOpaqueFd;
  buffer_size_ = size;
  VkMemoryRequirements needs{};
  device_.vk.GetBufferMemoryRequirements(device_.handle, buffer_, &needs);
  return needs;
}

void Allocation::obtain_memory(VkMemoryAllocateInfo info, bool dedicated, uint64_t held_bytes) {
  VkMemoryAllocateFlagsInfo flags{VK_STRUCTURE_TYPE_MEMORY_ALLOCATE_FLAGS_INFO, nullptr,
                                  VK_MEMORY_ALLOCATE_DEVICE_ADDRESS_BIT};
  VkMemoryDedicatedAllocateInfo owner{.sType = VK_STRUCTURE_TYPE_MEMORY_DEDICATED_ALLOCATE_INFO,
                                      .buffer = buffer_};
  if (device_.features.device_address) extend(info, flags);
  if (dedicated) extend(info, owner);

  if (!device_.claim(info.memoryTypeIndex, held_bytes)) {
    throw Error(LAMINA_OUT_OF_MEMORY, "the device's budget or its number of allocations is spent");
  }
  VkDeviceMemory made = nullptr;
  const VkResult result = device_.vk.AllocateMemory(device_.handle, &info, nullptr, &made);
  if (result != VK_SUCCESS) {
    device_.unclaim(info.memoryTypeIndex, held_bytes);
    throw_failure(result, "vkAllocateMemory");
  }
  memory_ = made;
  memory_size_ = info.allocationSize;
  vulkan_type_ = info.memoryTypeIndex;
  held_bytes_ = held_bytes;
}

void Allocation::bind() {
  require(device_.vk.BindBufferMemory(device_.handle, buffer_, memory_, 0), "vkBindBufferMemory");
  if (!device_.features.device_address) return;
  const VkBufferDeviceAddressInfo info{VK_STRUCTURE_TYPE_BUFFER_DEVICE_ADDRESS_INFO, nullptr,
                                       buffer_};
  device_address_ = device_.vk.GetBufferDeviceAddress(device_.handle, &info);
}

void Allocation::map_if_visible(const Heap& heap) {
  if (!has_all(heap.description.memory_type, LAMINA_MEMORY_HOST_VISIBLE)) return;
  void* address = nullptr;
  require(device_.vk.MapMemory(device_.handle, memory_, 0, VK_WHOLE_SIZE, 0, &address),
          "vkMapMemory");
  host_address_ = static_cast<std::byte*>(address);
}

void Allocation::reset() {
  device_.vk.DestroyBuffer(device_.handle, std::exchange(buffer_, nullptr), nullptr);
  if (memory_ == nullptr) return;
  device_.vk.FreeMemory(device_.handle, std::exchange(memory_, nullptr), nullptr);
  device_.unclaim(vulkan_type_, held_bytes_);
}

VkMappedMemoryRange Allocation::atoms_of(const lamina_span_t& span) const {
  const uint64_t atom = device_.properties.limits.nonCoherentAtomSize;
  const uint64_t start = span.offset - span.offset % atom;
  const uint64_t end = std::min(align_up(span.offset + span.size, atom), memory_size_);
  return {VK_STRUCTURE_TYPE_MAPPED_MEMORY_RANGE, nullptr, memory_, start, end - start};
}

void Allocation::flush(const lamina_span_t& span) const {
  if (coherent_ || host_address_ == nullptr) return;
  const VkMappedMemoryRange range = atoms_of(span);
  require(device_.vk.FlushMappedMemoryRanges(device_.handle, 1, &range),
          "vkFlushMappedMemoryRanges");
}

void Allocation::invalidate(const lamina_span_t& span) const {
  if (coherent_ || host_address_ == nullptr) return;
  const VkMappedMemoryRange range = atoms_of(span);
  require(device_.vk.InvalidateMappedMemoryRanges(device_.handle, 1, &range),
          "vkInvalidateMappedMemoryRanges");
}

}  // namespace lamina::vulkan
