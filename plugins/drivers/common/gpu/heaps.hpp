// The kinds of memory that a GPU has.
#pragma once

#include <lamina/lamina.h>

#include <cstdint>

namespace lamina::gpu {

// The first heap, and the only one with pages and pools.
inline constexpr uint32_t kDeviceHeap = 0;
// What both vendors promise of every allocation.
inline constexpr uint64_t kVendorAlignment = 256;

// How a block was obtained.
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

}  // namespace lamina::gpu

// The ABI's opaque source, as this driver defines it.
struct lamina_source_t {
  lamina::gpu::Origin origin;
};
