// The address space. Device addresses lie in a range that the host does not map, so a host that
// reads one crashes, as it would with a card.
#pragma once

#include "state.hpp"

namespace lamina::sim {

// Finds room for a region of the device's, aligned to `alignment` and to nothing larger. NULL if
// there is none.
Region* place_region(RegionKind kind, uint64_t size, uint64_t alignment, int device);
// NULL if the device is full.
Region* allocate_device_memory(uint64_t size, int device);
// The allocation that starts at `pointer`.
Region& find_allocation(const void* pointer);
// The same, once its device is idle.
Region& wait_until_unused(const void* pointer);

enum class Location { kDevice, kPinned, kPageable };

Location locate(uint64_t address);
// What work on `device` touches, if all of the range is there for it.
std::vector<Piece> resolve(uint64_t address, uint64_t size, int device);

}  // namespace lamina::sim
