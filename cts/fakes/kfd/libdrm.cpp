// The part of libdrm and libdrm_amdgpu that ROCr calls, chiefly to map pages.
#pragma GCC visibility push(default)
#include <amdgpu.h>
#include <amdgpu_drm.h>
#include <xf86drm.h>
#pragma GCC visibility pop

#include <fcntl.h>
#include <sys/xattr.h>
#include <unistd.h>

#include <cerrno>

#include "device_files.hpp"
#include "state.hpp"

using namespace lamina::kfd;

// libdrm leaves these two opaque. It gives one object for each device, and one for each allocation
// on a device, however often either is asked for.
struct amdgpu_bo {
  amdgpu_device* device;
  std::shared_ptr<Allocation> allocation;
  int references = 0;
};

struct amdgpu_device {
  int gpu;
  int descriptor;
  std::map<const Allocation*, amdgpu_bo> buffers;
};

namespace {

// Metadata belongs to the memory in every process, so it is an attribute of the memfd.
constexpr const char* kMetadata = "user.metadata";

PageTable& page_table_of(const amdgpu_bo& buffer) {
  return state().page_tables.at(buffer.device->gpu);
}

}  // namespace

int drmOpenRender(int minor) { return open_render_node(minor); }

int drmClose(int descriptor) { return close(descriptor); }

int drmCommandWriteRead(int /*descriptor*/, unsigned long command, void* data,
                        unsigned long /*size*/) {
  if (command != DRM_AMDGPU_GEM_MMAP) return -EINVAL;
  auto& arguments = *static_cast<drm_amdgpu_gem_mmap*>(data);
  const uint64_t number = arguments.in.handle;
  arguments.out.addr_ptr = number << kOffsetBits;
  return 0;
}

int amdgpu_device_initialize(int descriptor, uint32_t* out_major, uint32_t* out_minor,
                             amdgpu_device_handle* out_device) {
  constinit static std::array<amdgpu_device*, kMaxGpus> devices{};
  const int gpu = gpu_of_render_node(descriptor);
  if (gpu < 0) return -EBADF;
  const std::lock_guard lock(state().mutex);
  amdgpu_device*& device = devices.at(gpu);
  if (device == nullptr) device = new amdgpu_device{gpu, fcntl(descriptor, F_DUPFD_CLOEXEC, 0), {}};
  *out_major = 3;
  *out_minor = 59;
  *out_device = device;
  return 0;
}

int amdgpu_device_deinitialize(amdgpu_device_handle /*device*/) { return 0; }

int amdgpu_device_get_fd(amdgpu_device_handle device) { return device->descriptor; }

const char* amdgpu_get_marketing_name(amdgpu_device_handle /*device*/) {
  return "Lamina's stand-in, not a GPU";
}

int amdgpu_query_gpu_info(amdgpu_device_handle /*device*/, amdgpu_gpu_info* out_info) {
  *out_info = {};
  out_info->family_id = AMDGPU_FAMILY_AI;
  out_info->gpu_counter_freq = 100'000;  // kHz
  return 0;
}

int amdgpu_bo_import(amdgpu_device_handle device, amdgpu_bo_handle_type /*type*/,
                     uint32_t descriptor, amdgpu_bo_import_result* out_result) {
  const std::lock_guard lock(state().mutex);
  const auto allocation = state().memory.import_dmabuf(static_cast<int>(descriptor));
  if (allocation == nullptr) return -EINVAL;
  amdgpu_bo& buffer =
      device->buffers.try_emplace(allocation.get(), amdgpu_bo{device, allocation}).first->second;
  ++buffer.references;
  *out_result = {&buffer, allocation->size};
  return 0;
}

int amdgpu_bo_free(amdgpu_bo_handle buffer) {
  const std::lock_guard lock(state().mutex);
  if (--buffer->references > 0) return 0;
  page_table_of(*buffer).unmap_all(buffer);
  buffer->device->buffers.erase(buffer->allocation.get());
  return 0;
}

int amdgpu_bo_export(amdgpu_bo_handle buffer, amdgpu_bo_handle_type type, uint32_t* out_handle) {
  if (type != amdgpu_bo_handle_type_dma_buf_fd) {
    *out_handle = static_cast<uint32_t>(buffer->allocation->number);
    return 0;
  }
  const int descriptor = buffer->allocation->export_dmabuf();
  *out_handle = descriptor;
  return descriptor >= 0 ? 0 : -errno;
}

int amdgpu_bo_va_op(amdgpu_bo_handle buffer, uint64_t offset, uint64_t size, uint64_t address,
                    uint64_t /*flags*/, uint32_t operation) {
  const std::lock_guard lock(state().mutex);
  PageTable& table = page_table_of(*buffer);
  if (operation != AMDGPU_VA_OP_MAP) return table.unmap(address, buffer) ? 0 : -ENOENT;
  const std::span bytes(buffer->allocation->bytes, buffer->allocation->size);
  size = whole_pages(size);
  if ((address | offset) % kPageSize != 0 || offset + size > bytes.size()) return -EINVAL;
  return table.map(address, bytes.subspan(offset, size), buffer) ? 0 : -EINVAL;
}

int amdgpu_bo_cpu_map(amdgpu_bo_handle buffer, void** out_address) {
  *out_address = buffer->allocation->bytes;
  return 0;
}

int amdgpu_bo_set_metadata(amdgpu_bo_handle buffer, amdgpu_bo_metadata* metadata) {
  const int descriptor = buffer->allocation->descriptor;
  return fsetxattr(descriptor, kMetadata, metadata, sizeof(*metadata), 0) == 0 ? 0 : -errno;
}

int amdgpu_bo_query_info(amdgpu_bo_handle buffer, amdgpu_bo_info* out_info) {
  *out_info = {.alloc_size = buffer->allocation->size};
  // It stays zero if none was set.
  fgetxattr(buffer->allocation->descriptor, kMetadata, &out_info->metadata,
            sizeof(out_info->metadata));
  return 0;
}
