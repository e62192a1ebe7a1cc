// The kinds of memory that a GPU has.
#pragma once

#include <lamina/lamina.h>

#include <cstdint>

namespace lamina::gpu {

// The first heap, and the only one with pages and pools.
inline constexpr uint32_t kDeviceHeap = 0;
// What both vendors promise of every allocation.
inline constexpr uint64_t kVendorAlignment = 256;

// How a block was obtained, which alone decides how it is given back.
enum class Origin : uint8_t {
  kDevice,
  kManaged,
  kWriteCombined,
  kCached,
  kPage,
  kPool,
  kImport,
  kExportable,
};

// What holds a shared block in this process, where that is not a plain allocation.
enum class Tie : uint8_t { kNone, kPages, kIpcHandle, kExternalMemory };

}  // namespace lamina::gpu

// The ABI's opaque source, as this driver defines it.
struct lamina_source_t {
  lamina::gpu::Origin origin;
};
