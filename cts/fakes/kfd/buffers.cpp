#include "buffers.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <cerrno>

#include "state.hpp"

namespace lamina::kfd {
namespace {

// An importer opens the exporter's own descriptor, so a token goes stale with either.
enum TokenWord { kProcess, kDescriptor, kInode, kFlags };

}  // namespace

uint64_t Buffers::add(std::shared_ptr<Allocation> allocation, uint64_t address) {
  buffers_.emplace(++last_handle_, Buffer{std::move(allocation), address});
  return last_handle_;
}

Buffers::Buffer* Buffers::find(uint64_t handle) {
  const auto found = buffers_.find(handle);
  return found != buffers_.end() ? &found->second : nullptr;
}

const Allocation* Buffers::find_shareable(uint64_t handle) {
  const Buffer* buffer = find(handle);
  return buffer != nullptr && buffer->allocation->descriptor >= 0 ? buffer->allocation.get()
                                                                  : nullptr;
}

int Buffers::allocate(kfd_ioctl_alloc_memory_of_gpu_args& arguments) {
  const uint64_t size = whole_pages(arguments.size);
  if (size == 0) return EINVAL;
  std::shared_ptr<Allocation> allocation;
  if ((arguments.flags & KFD_IOC_ALLOC_MEM_FLAGS_USERPTR) != 0) {
    allocation = std::make_shared<Allocation>(
        Allocation{reinterpret_cast<std::byte*>(arguments.mmap_offset), size});
  } else {
    allocation = state().memory.allocate(gpu_of(arguments.gpu_id), arguments.flags, size);
    if (allocation == nullptr) return ENOMEM;
    arguments.mmap_offset = allocation->mmap_offset();
  }
  arguments.handle = add(std::move(allocation), arguments.va_addr);
  return 0;
}

int Buffers::free(uint64_t handle) {
  const Buffer* buffer = find(handle);
  if (buffer == nullptr) return EINVAL;
  if (buffer->mapped_on != 0) return EBUSY;
  buffers_.erase(handle);
  return 0;
}

int Buffers::set_mapped(kfd_ioctl_map_memory_to_gpu_args& arguments, bool mapped) {
  Buffer* buffer = find(arguments.handle);
  if (buffer == nullptr || buffer->address == 0) return EINVAL;
  const std::span bytes(buffer->allocation->bytes, buffer->allocation->size);
  const auto* gpu_ids = reinterpret_cast<const uint32_t*>(arguments.device_ids_array_ptr);
  for (; arguments.n_success < arguments.n_devices; ++arguments.n_success) {
    const int gpu = gpu_of(gpu_ids[arguments.n_success]);
    const uint32_t bit = 1U << gpu;
    if (((buffer->mapped_on & bit) != 0) == mapped) continue;
    PageTable& table = state().page_tables.at(gpu);
    const bool done =
        mapped ? table.map(buffer->address, bytes, buffer) : table.unmap(buffer->address, buffer);
    if (!done) return EINVAL;
    buffer->mapped_on ^= bit;
  }
  return 0;
}

int Buffers::export_dmabuf(ExportDmabuf& arguments) {
  const Allocation* allocation = find_shareable(arguments.handle);
  if (allocation == nullptr) return EINVAL;
  const int descriptor = allocation->export_dmabuf();
  arguments.descriptor = descriptor;
  return descriptor >= 0 ? 0 : errno;
}

int Buffers::describe_dmabuf(kfd_ioctl_get_dmabuf_info_args& arguments) {
  constexpr uint32_t kReported =
      KFD_IOC_ALLOC_MEM_FLAGS_VRAM | KFD_IOC_ALLOC_MEM_FLAGS_GTT | KFD_IOC_ALLOC_MEM_FLAGS_PUBLIC;
  const auto allocation = state().memory.import_dmabuf(static_cast<int>(arguments.dmabuf_fd));
  if (allocation == nullptr) return EINVAL;
  arguments.size = allocation->size;
  arguments.gpu_id = kFirstGpuId + allocation->gpu;
  arguments.flags = allocation->flags & kReported;
  arguments.metadata_size = 0;
  return 0;
}

int Buffers::import_dmabuf(kfd_ioctl_import_dmabuf_args& arguments) {
  auto allocation = state().memory.import_dmabuf(static_cast<int>(arguments.dmabuf_fd));
  if (allocation == nullptr) return EINVAL;
  arguments.handle = add(std::move(allocation), arguments.va_addr);
  return 0;
}

int Buffers::export_ipc(IpcExport& arguments) {
  const Allocation* allocation = find_shareable(arguments.handle);
  if (allocation == nullptr) return EINVAL;
  arguments.token[kProcess] = getpid();
  arguments.token[kDescriptor] = allocation->descriptor;
  arguments.token[kInode] = static_cast<uint32_t>(allocation->inode);
  arguments.token[kFlags] = arguments.flags;
  return 0;
}

int Buffers::import_ipc(IpcImport& arguments) {
  const std::string path = "/proc/" + std::to_string(arguments.token[kProcess]) + "/fd/" +
                           std::to_string(arguments.token[kDescriptor]);
  const int descriptor = system_open(path.c_str(), O_RDWR | O_CLOEXEC);
  if (descriptor < 0) return EINVAL;
  auto allocation = state().memory.import_dmabuf(descriptor);
  close(descriptor);
  if (allocation == nullptr ||
      static_cast<uint32_t>(allocation->inode) != arguments.token[kInode]) {
    return EINVAL;
  }
  arguments.mmap_offset = allocation->mmap_offset();
  arguments.flags = arguments.token[kFlags];
  arguments.handle = add(std::move(allocation), arguments.address);
  return 0;
}

}  // namespace lamina::kfd
