// The handles by which /dev/kfd names memory. Calls return 0 or an errno value.
#pragma once

#include <map>
#include <memory>

#include "abi.hpp"
#include "memory.hpp"

namespace lamina::kfd {

class Buffers {
 public:
  int allocate(kfd_ioctl_alloc_memory_of_gpu_args& arguments);
  int free(uint64_t handle);
  int map(kfd_ioctl_map_memory_to_gpu_args& arguments) { return set_mapped(arguments, true); }
  int unmap(kfd_ioctl_map_memory_to_gpu_args& arguments) { return set_mapped(arguments, false); }

  int export_dmabuf(ExportDmabuf& arguments);
  static int describe_dmabuf(kfd_ioctl_get_dmabuf_info_args& arguments);
  int import_dmabuf(kfd_ioctl_import_dmabuf_args& arguments);
  int export_ipc(IpcExport& arguments);
  int import_ipc(IpcImport& arguments);

 private:
  struct Buffer {
    std::shared_ptr<Allocation> allocation;
    uint64_t address;        // 0 if only libdrm maps it
    uint32_t mapped_on = 0;  // a bit for each GPU
  };

  uint64_t add(std::shared_ptr<Allocation> allocation, uint64_t address);
  Buffer* find(uint64_t handle);
  // NULL unless the handle has memory that another process can open.
  const Allocation* find_shareable(uint64_t handle);
  int set_mapped(kfd_ioctl_map_memory_to_gpu_args& arguments, bool mapped);

  std::map<uint64_t, Buffer> buffers_;
  uint64_t last_handle_ = 0;
};

}  // namespace lamina::kfd
