// HIP's address ranges and pages. Every mapping of a page reaches the same bytes.
#include <algorithm>
#include <bit>

#include "host_mappings.hpp"
#include "memory.hpp"
#include "peers.hpp"
#include "scheduler.hpp"
#include "sharing.hpp"

namespace lamina::sim {
namespace {

void require_virtual_memory() {
  require(has_virtual_memory(), "the device has no virtual memory", hipErrorNotSupported);
}

void require_granular(uint64_t size, uint64_t address = 0) {
  require_virtual_memory();
  require(size > 0 && (size | address) % kGranularity == 0,
          "sizes and addresses must be multiples of the granularity");
}

int device_of(const hipMemAllocationProp* properties) {
  require(output(properties).type == hipMemAllocationTypePinned, "the type must be pinned");
  return device_at(properties->location);
}

Region& find_reservation(uint64_t address, uint64_t size) {
  Region* range = find_range(state().regions, address);
  require(range != nullptr && range->kind == RegionKind::kReserved &&
              size <= range->address + range->size - address,
          "the addresses are not within one reserved range");
  return *range;
}

// Until 7.14, mapping and unmapping are commands of the null stream, and the host waits for them.
// Until 7.11, they also wait for the blocking streams.
void wait_for_null_stream() {
  if (state().config.version >= kRocm714) return;
  const std::shared_ptr<Stream> stream = find_stream(nullptr);
  wait_for(state().config.version < kRocm711
               ? mark(stream)
               : Point{stream, stream->finished + stream->queue.size()});
}

// From 7.14, an unmap waits instead for each device that can reach the mapping.
void wait_before_unmap(uint32_t accessible_from) {
  wait_for_null_stream();
  if (state().config.version < kRocm714) return;
  for (int device = 0; device < kMaxDevices; ++device) {
    if ((accessible_from >> device & 1) != 0) wait_for_device(device);
  }
}

void add_mapping(uint64_t address, uint64_t size, const std::shared_ptr<Page>& page) {
  require_granular(size, address);
  Region& range = find_reservation(address, size);
  require(!overlaps(state().mappings, address, size), "part of the range is already mapped");
  Mapping& mapping = state().mappings[address];
  mapping.address = address;
  mapping.size = size;
  mapping.page = page;
  page->mapped_at.push_back(address);
  range.mapped.push_back(address);
  range.had_mappings = true;
  if (has_fault(kUnmapLeavesHostMapping)) add_host_mapping(range, mapping);
}

bool oldest_mappings_add_up_to(const Region& range, uint64_t size) {
  uint64_t sum = 0;
  for (auto address = range.mapped.begin(); address != range.mapped.end() && sum < size;) {
    sum += state().mappings.at(*address++).size;
  }
  return sum == size;
}

Mapping& find_mapping(uint64_t address, uint64_t size) {
  Mapping* mapping = find_range(state().mappings, address);
  require(mapping != nullptr, "the address is not mapped");
  require(mapping->address == address && mapping->size == size,
          "the range must be exactly that of one hipMemMap");
  return *mapping;
}

void remove_mapping(uint64_t address) {
  const auto node = state().mappings.extract(address);
  std::erase(node.mapped().page->mapped_at, address);
  std::erase(find_reservation(address, node.mapped().size).mapped, address);
}

// A mapping whose unmap was made to fail does not stand in the way of the rest of the teardown.
bool is_excused_mapping(uint64_t address) {
  return state().mappings.at(address).serial == Resource::kExcused;
}

}  // namespace

hipError_t hipMemGetAllocationGranularity(size_t* granularity,
                                          const hipMemAllocationProp* properties, int option) {
  return enter(__func__, [&] {
    require_virtual_memory();
    device_of(properties);
    require(option == 0 || option == 1, "unknown option");
    output(granularity) = kGranularity;
    return hipSuccess;
  });
}

// Like HIP, it ignores the alignment and the hint.
hipError_t hipMemAddressReserve(void** pointer, size_t size, size_t alignment, void* /*hint*/,
                                unsigned long long flags) {
  return enter(__func__, [&] {
    require_granular(size);
    require(flags == 0, "the flags must be 0");
    require(std::popcount(alignment) <= 1, "the alignment is no power of two");
    void*& out = output(pointer);
    const Region* range = place_region(RegionKind::kReserved, size, kGranularity, current_device());
    if (range == nullptr) return hipErrorOutOfMemory;
    out = pointer_to(range->address);
    return hipSuccess;
  });
}

hipError_t hipMemAddressFree(void* pointer, size_t size) {
  return enter_release(__func__, pointer, [&] {
    const uint64_t address = address_of(pointer);
    Region& range = find_reservation(address, size);
    require(range.address == address && range.size == size, "the range is not whole");
    require(!range.had_mappings || !has_fault(kFreedRangesLinger),
            "in this version, freeing a range that has been used can crash a later call");
    while (overlaps(state().mappings, address, size)) {
      const uint64_t mapped = state().mappings.lower_bound(address)->first;
      require(is_excused_mapping(mapped), "part of the range is still mapped");
      remove_mapping(mapped);
    }
    remove_host_mappings(range);
    state().regions.erase(address);
    return hipSuccess;
  });
}

hipError_t hipMemCreate(hipMemGenericAllocationHandle_t* page, size_t size,
                        const hipMemAllocationProp* properties, unsigned long long flags) {
  return enter(__func__, [&] {
    require_granular(size);
    require(flags == 0, "the flags must be 0");
    void*& out = output(page);
    const int device = device_of(properties);
    if (size > free_bytes(device)) return hipErrorOutOfMemory;
    state().devices.at(device).has_context = true;
    auto made = std::make_shared<Page>();
    made->memory = std::make_shared<Memory>(device, size);
    made->exportable = properties->requestedHandleType == hipMemHandleTypePosixFileDescriptor;
    out = state().pages.add(std::move(made));
    return hipSuccess;
  });
}

hipError_t hipMemRelease(hipMemGenericAllocationHandle_t page) {
  return enter_release(__func__, page, [&] {
    const std::shared_ptr<Page> found = state().pages.get(page);
    require(std::all_of(found->mapped_at.begin(), found->mapped_at.end(), &is_excused_mapping),
            "the page is still mapped");
    if (has_fault(kReleaseFreesNothing)) state().lost_memory.push_back(found->memory);
    if (found->rocr_references > 0) {
      const Memory& memory = *found->memory;
      state().lost_memory.push_back(std::make_shared<Memory>(memory.device, memory.store.size()));
    }
    forget_replaced_host_mappings(*found->memory);
    state().pages.remove(page);
    return hipSuccess;
  });
}

hipError_t hipMemMap(void* pointer, size_t size, size_t offset,
                     hipMemGenericAllocationHandle_t page, unsigned long long flags) {
  const uint64_t address = address_of(pointer);
  const auto map = [&] {
    require(flags == 0, "the flags must be 0");
    wait_for_null_stream();
    const std::shared_ptr<Page> found = state().pages.get(page);
    require(offset == 0 && size == found->memory->store.size(), "a page maps only whole");
    add_mapping(address, size, found);
    return hipSuccess;
  };
  // HIP reports success even if mapping failed.
  return enter(__func__, map, [&](hipError_t) {
    find_reservation(address, size).failed_map = address;
    return hipSuccess;
  });
}

hipError_t hipMemUnmap(void* pointer, size_t size) {
  return enter_release(__func__, pointer, [&] {
    const uint64_t address = address_of(pointer);
    wait_before_unmap(find_mapping(address, size).accessible_from);
    find_mapping(address, size);
    require_unused(address, size);
    remove_mapping(address);
    return hipSuccess;
  });
}

hipError_t hipMemSetAccess(void* pointer, size_t size, const hipMemAccessDesc* access,
                           size_t count) {
  return enter(__func__, [&] {
    const uint64_t address = address_of(pointer);
    require_granular(size, address);
    const Grant grant(access, count);
    const Region& range = find_reservation(address, size);
    std::vector<Mapping*> covered;
    for (uint64_t at = address; at < address + size; at += covered.back()->size) {
      Mapping* mapping = find_range(state().mappings, at);
      if (mapping == nullptr && at == range.failed_map) return hipErrorInvalidValue;
      require(mapping != nullptr && mapping->address == at && mapping->size <= address + size - at,
              "the range must consist of whole mappings");
      grant.require_paths_to(mapping->page->memory->device);
      require_descriptor_open(*mapping->page);
      covered.push_back(mapping);
    }
    if (has_fault(kAccessNeedsEqualPages) && !oldest_mappings_add_up_to(range, size)) {
      return hipErrorInvalidValue;
    }
    for (Mapping* mapping : covered) {
      grant.apply(mapping->accessible_from);
      mapping->page->imported_from = -1;
    }
    return hipSuccess;
  });
}

}  // namespace lamina::sim
