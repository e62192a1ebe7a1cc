// Device, pinned, managed and registered memory.
#include "memory.hpp"

#include <sys/mman.h>

#include "capture.hpp"
#include "pools.hpp"
#include "scheduler.hpp"

namespace lamina::sim {
namespace {

constexpr uint64_t kFirstDeviceAddress = uint64_t{32} << 40;
constexpr uint64_t kDeviceAddressesEnd = uint64_t{64} << 40;

bool is_device_address(uint64_t address) {
  return address >= kFirstDeviceAddress && address < kDeviceAddressesEnd;
}

Region& add_region(RegionKind kind, uint64_t address, uint64_t size, int device) {
  Region& region = state().regions[address];
  region.kind = kind;
  region.address = address;
  region.size = size;
  region.device = device;
  return region;
}

// Next fit, with a gap between neighbours so that an overrun hits nothing. 0 if nothing fits.
uint64_t find_room(uint64_t from, uint64_t size, uint64_t alignment) {
  const auto after = [&](uint64_t end) { return (end / (2 * alignment) * 2 + 3) * alignment; };
  if (const Region* here = find_range(state().regions, from)) from = here->address + here->size;
  uint64_t address = after(from);
  for (auto next = state().regions.lower_bound(from);
       next != state().regions.end() && next->first <= address + size &&
       is_device_address(next->first);
       ++next) {
    address = std::max(address, after(next->first + next->second.size));
  }
  return address + size < kDeviceAddressesEnd ? address : 0;
}

hipError_t allocate_host_memory(RegionKind kind, void** pointer, uint64_t size, unsigned flags) {
  void*& out = output(pointer);
  if (size > free_bytes(kHost)) return hipErrorOutOfMemory;
  void* bytes = mmap(nullptr, size, PROT_READ | PROT_WRITE,
                     MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (bytes == MAP_FAILED) return hipErrorOutOfMemory;
  Region& region = add_region(kind, address_of(bytes), size, current_device());
  region.memory = std::make_shared<Memory>(kHost, size);
  region.flags = flags;
  out = bytes;
  return hipSuccess;
}

hipError_t free_region(Region& region) {
  if (region.kind == RegionKind::kPinned || region.kind == RegionKind::kManaged) {
    munmap(pointer_to(region.address), region.size);
  }
  if (region.has_ipc_handle && has_fault(kIpcMemorySurvivesFree)) {
    state().lost_memory.push_back(std::make_shared<Memory>(region.device, region.size));
  }
  state().regions.erase(uint64_t{region.address});
  return hipSuccess;
}

[[noreturn]] void fault(uint64_t address, uint64_t size, const char* cause) {
  throw Misuse{hipErrorIllegalAddress, describe_range(address, size) + " " + cause};
}

std::vector<Piece> resolve_mapped(uint64_t address, uint64_t size, int device) {
  std::vector<Piece> pieces;
  for (uint64_t at = address; at < address + size; at += pieces.back().size) {
    const Mapping* mapping = find_range(state().mappings, at);
    if (mapping == nullptr) fault(address, size, "are not all mapped");
    if ((mapping->accessible_from >> device & 1) == 0) {
      fault(address, size, "are mapped, but the device has no access to them");
    }
    const uint64_t offset = at - mapping->address;
    pieces.push_back(
        {at, std::min(mapping->size - offset, address + size - at), mapping->page->memory, offset});
  }
  return pieces;
}

// The address under which the other side sees a byte of host memory.
uint64_t twin_address(const Region& region, uint64_t address) {
  return region.twin == 0 ? address : region.twin + (address - region.address);
}

}  // namespace

Region* place_region(RegionKind kind, uint64_t size, uint64_t alignment, int device) {
  if (size >= kDeviceAddressesEnd - kFirstDeviceAddress) return nullptr;
  uint64_t address =
      find_room(std::max(state().next_address, kFirstDeviceAddress), size, alignment);
  if (address == 0) address = find_room(kFirstDeviceAddress, size, alignment);
  if (address == 0) return nullptr;
  state().next_address = address + size;
  return &add_region(kind, address, size, device);
}

Region* allocate_device_memory(uint64_t size, int device) {
  if (size > free_bytes(device)) return nullptr;
  Region* region = place_region(RegionKind::kDevice, size, state().config.alignment, device);
  if (region != nullptr) region->memory = std::make_shared<Memory>(device, size);
  return region;
}

Region& find_allocation(const void* pointer) {
  Region* region = find_range(state().regions, address_of(pointer));
  require(region != nullptr && region->kind != RegionKind::kIdle && !region->freed_in_graph,
          "the pointer is already freed, or was never allocated");
  require(region->address == address_of(pointer), "the pointer is not the start of its block");
  return *region;
}

// Waits for the allocating device only. Another thread may get there first, so it looks again.
Region& wait_until_unused(const void* pointer) {
  wait_for_device(find_allocation(pointer).device);
  Region& region = find_allocation(pointer);
  require_unused(region.address, region.size);
  return region;
}

Location locate(uint64_t address) {
  const Region* region = find_range(state().regions, address);
  if (region != nullptr && region->kind == RegionKind::kAlias) return Location::kPinned;
  if (is_device_address(address)) return Location::kDevice;
  return region != nullptr ? Location::kPinned : Location::kPageable;
}

std::vector<Piece> resolve(uint64_t address, uint64_t size, int device) {
  require(address != 0, "a pointer argument is NULL");
  if (locate(address) == Location::kPageable) return {{address, size}};
  const Region* region = find_range(state().regions, address);
  if (region == nullptr || region->kind == RegionKind::kIdle) {
    fault(address, size, "are freed, or were never allocated");
  }
  const uint64_t offset = address - region->address;
  if (size > region->size - offset) fault(address, size, "run past the end of their block");
  if (region->kind == RegionKind::kReserved) return resolve_mapped(address, size, device);
  if (region->kind == RegionKind::kAlias) return {{twin_address(*region, address), size}};
  if (!is_device_address(address)) return {{address, size}};
  return {{address, size, region->memory, offset, region->ready}};
}

hipError_t hipMalloc(void** pointer, size_t size) {
  return enter(__func__, [&] {
    void*& out = output(pointer);
    require_no_capture();
    const Region* region = size == 0 ? nullptr : allocate_device_memory(size, current_device());
    if (size > 0 && region == nullptr) return hipErrorOutOfMemory;
    out = size == 0 ? nullptr : pointer_to(region->address);
    return hipSuccess;
  });
}

hipError_t hipFree(void* pointer) {
  return enter_release(__func__, pointer, [&] {
    require_no_capture();
    if (pointer == nullptr) return hipSuccess;
    const RegionKind kind = find_allocation(pointer).kind;
    if (kind == RegionKind::kPool) {
      Region& region =
          state().config.version < kRocm7 ? wait_until_unused(pointer) : find_allocation(pointer);
      require_unused(region.address, region.size);
      return_to_pool(region, {});
      return hipSuccess;
    }
    require(kind == RegionKind::kDevice || kind == RegionKind::kManaged,
            "the pointer is not from hipMalloc, hipMallocManaged or a pool");
    return free_region(wait_until_unused(pointer));
  });
}

hipError_t hipHostMalloc(void** pointer, size_t size, unsigned flags) {
  return enter(__func__, [&] {
    constexpr unsigned kContradiction = hipHostMallocCoherent | hipHostMallocNonCoherent;
    constexpr unsigned kKnown = hipHostMallocPortable | hipHostMallocMapped |
                                hipHostMallocWriteCombined | hipHostMallocNumaUser | kContradiction;
    require((flags & ~kKnown) == 0, "unknown flags");
    require((flags & kContradiction) != kContradiction, "both coherent and non-coherent");
    require_no_capture();
    if (size > 0) return allocate_host_memory(RegionKind::kPinned, pointer, size, flags);
    output(pointer) = nullptr;
    return hipSuccess;
  });
}

hipError_t hipHostFree(void* pointer) {
  return enter_release(__func__, pointer, [&] {
    require_no_capture();
    if (pointer == nullptr) return hipSuccess;
    require(find_allocation(pointer).kind == RegionKind::kPinned,
            "the pointer is not from hipHostMalloc");
    return free_region(wait_until_unused(pointer));
  });
}

hipError_t hipMallocManaged(void** pointer, size_t size, unsigned flags) {
  return enter(__func__, [&] {
    require(size > 0, "the size is 0");
    require(flags == hipMemAttachGlobal || flags == hipMemAttachHost, "unknown flags");
    if (state().config.version >= kRocm7) require_no_capture();
    return allocate_host_memory(RegionKind::kManaged, pointer, size, flags);
  });
}

hipError_t hipHostRegister(void* pointer, size_t size, unsigned flags) {
  return enter(__func__, [&] {
    const uint64_t address = address_of(pointer);
    require(pointer != nullptr && size > 0, "the range is empty");
    require(flags <= (hipHostMallocPortable | hipHostMallocMapped), "unknown flags");
    require(!is_device_address(address), "the pointer is the device's");
    require(!overlaps(state().regions, address, size),
            "part of the range is already registered or pinned",
            hipErrorHostMemoryAlreadyRegistered);
    require_no_capture();
    // The device sees it at another address, with the same offset into a page.
    const uint64_t skew = address % kGranularity;
    const Region* room =
        place_region(RegionKind::kAlias, skew + size, kGranularity, current_device());
    if (room == nullptr) return hipErrorOutOfMemory;
    const uint64_t alias_address = room->address + skew;
    state().regions.erase(alias_address - skew);
    Region& alias = add_region(RegionKind::kAlias, alias_address, size, current_device());
    alias.serial = Resource::kExcused;
    alias.twin = address;
    add_region(RegionKind::kRegistered, address, size, current_device()).twin = alias_address;
    return hipSuccess;
  });
}

hipError_t hipHostUnregister(void* pointer) {
  return enter_release(__func__, pointer, [&] {
    const Region* found = find_range(state().regions, address_of(pointer));
    require(found != nullptr && found->kind == RegionKind::kRegistered,
            "the pointer is not registered", hipErrorHostMemoryNotRegistered);
    require_no_capture();
    Region& region = wait_until_unused(pointer);
    state().regions.erase(region.twin);
    return free_region(region);
  });
}

hipError_t hipHostGetDevicePointer(void** device_pointer, void* host_pointer, unsigned flags) {
  return enter(__func__, [&] {
    require(flags == 0, "the flags must be 0");
    const uint64_t address = address_of(host_pointer);
    const Region* region = find_range(state().regions, address);
    if (region == nullptr || is_device_address(address)) return hipErrorInvalidValue;
    output(device_pointer) = pointer_to(twin_address(*region, address));
    return hipSuccess;
  });
}

hipError_t hipPointerGetAttributes(hipPointerAttribute_t* attributes, const void* pointer) {
  return enter(__func__, [&] {
    hipPointerAttribute_t& out = output(attributes);
    const uint64_t address = address_of(pointer);
    const Region* region = find_range(state().regions, address);
    out = {.type = hipMemoryTypeUnregistered, .device = -2};
    if (region == nullptr) return hipSuccess;
    if (region->kind == RegionKind::kReserved && find_range(state().mappings, address) == nullptr) {
      return hipSuccess;
    }
    out = {hipMemoryTypeDevice, region->device, pointer_to(address), nullptr, 0, region->flags};
    if (locate(address) == Location::kDevice) return hipSuccess;
    out.isManaged = region->kind == RegionKind::kManaged ? 1 : 0;
    out.type = out.isManaged != 0 ? hipMemoryTypeManaged : hipMemoryTypeHost;
    out.hostPointer = pointer_to(twin_address(*region, address));
    if (region->kind == RegionKind::kRegistered) std::swap(out.hostPointer, out.devicePointer);
    return hipSuccess;
  });
}

hipError_t hipMemGetAddressRange(void** base, size_t* size, void* pointer) {
  return enter(__func__, [&] {
    require(base != nullptr && size != nullptr, "a NULL output crashes HIP");
    const Region* region = find_range(state().regions, address_of(pointer));
    if (region == nullptr) return hipErrorNotFound;
    *base = pointer_to(region->address);
    *size = region->size;
    return hipSuccess;
  });
}

}  // namespace lamina::sim
