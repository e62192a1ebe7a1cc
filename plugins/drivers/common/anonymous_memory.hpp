// Aligned memory straight from the kernel.
#pragma once

#include <sys/mman.h>
#include <unistd.h>

#include <cstddef>
#include <lamina/block.hpp>

namespace lamina {

inline uint64_t system_page_size() { return static_cast<uint64_t>(sysconf(_SC_PAGESIZE)); }

// Takes no memory until it is touched. `size` is in whole system pages. NULL on failure.
inline void* map_anonymous(uint64_t size, uint64_t alignment, int protection) {
  const uint64_t slack = alignment > system_page_size() ? alignment : 0;
  void* mapped =
      mmap(nullptr, size + slack, protection, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (mapped == MAP_FAILED) return nullptr;
  const auto first = reinterpret_cast<uintptr_t>(mapped);
  const uint64_t before = align_up(first, alignment) - first;
  std::byte* aligned = static_cast<std::byte*>(mapped) + before;
  if (before != 0) munmap(mapped, before);
  if (before != slack) munmap(aligned + size, slack - before);
  return aligned;
}

}  // namespace lamina
