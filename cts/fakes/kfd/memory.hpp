// Physical memory. Each allocation is a memfd, which also serves as its dma-buf.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>

#include "system.hpp"

namespace lamina::kfd {

// An offset into a render node is an allocation's number, and then an offset into the allocation.
constexpr int kOffsetBits = 40;

// It lives while a handle, a libdrm buffer or a host mapping refers to it, as in the kernel.
struct Allocation {
  std::byte* bytes = nullptr;
  uint64_t size = 0;
  int gpu = 0;
  uint32_t flags = 0;   // KFD_IOC_ALLOC_MEM_FLAGS_*
  int descriptor = -1;  // -1 for the program's own pages
  uint64_t inode = 0;
  uint64_t number = 0;

  uint64_t mmap_offset() const { return number << kOffsetBits; }
  // A new descriptor for the caller, or -1.
  int export_dmabuf() const;
};

class Memory {
 public:
  // NULL if there is no room.
  std::shared_ptr<Allocation> allocate(int gpu, uint32_t flags, uint64_t size);
  // NULL unless a stand-in made the descriptor. Another process's memory counts there, not here.
  std::shared_ptr<Allocation> import_dmabuf(int descriptor);
  // NULL if nothing is at that offset.
  std::shared_ptr<Allocation> at_offset(uint64_t mmap_offset) const;
  uint64_t free_bytes(int gpu) const { return settings().device_bytes - used_bytes_.at(gpu); }

 private:
  std::shared_ptr<Allocation> adopt(int descriptor, int gpu, uint32_t flags, bool counted);

  std::array<uint64_t, kMaxGpus> used_bytes_{};
  uint64_t last_number_ = 0;
  std::map<uint64_t, std::weak_ptr<Allocation>> by_number_;
  std::map<uint64_t, std::weak_ptr<Allocation>> by_inode_;
};

}  // namespace lamina::kfd
