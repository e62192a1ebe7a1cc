// What the fake needs of cuda.h that the simulator's hip.hpp has no twin for.
#pragma once

#include <cstdint>
#include <lamina_sim/hip.hpp>

namespace lamina::sim::cuda {

inline constexpr int kErrorInvalidContext = 201;
inline constexpr int kErrorContextIsDestroyed = 709;

inline constexpr int kAttributeConcurrentManagedAccess = 89;
inline constexpr int kAttributeVirtualMemory = 102;
inline constexpr int kAttributePageDescriptors = 103;
inline constexpr int kAttributePageRdma = 110;
inline constexpr int kAttributeMemoryPools = 115;

inline constexpr int kPointerMemoryType = 2;
inline constexpr int kPointerIsManaged = 8;
inline constexpr int kPointerDeviceOrdinal = 9;
inline constexpr int kMemoryDevice = 2;

// CUmemAllocationProp
struct PageProperties {
  int type;
  int handle_types;
  hipMemLocation location;
  void* win32;
  uint8_t compression;
  uint8_t rdma_capable;
};

}  // namespace lamina::sim::cuda
