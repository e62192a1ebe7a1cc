// The `host` driver's spans. A handle is the address at which an allocation or a range starts.
#pragma once

#include <lamina/lamina.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cstddef>
#include <lamina/block.hpp>

namespace lamina::host {

inline std::byte* address_of(const lamina_span_t& span) {
  return reinterpret_cast<std::byte*>(span.handle + span.offset);
}

inline lamina_block_t block_at(void* address, uint64_t size, uint32_t memory_type) {
  const auto number = reinterpret_cast<uintptr_t>(address);
  return {number, address, {number, 0, size}, memory_type};
}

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

}  // namespace lamina::host
