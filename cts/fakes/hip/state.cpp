#include "state.hpp"

namespace lamina::sim {
namespace {

uint64_t& used_bytes(int device) {
  return device == kHost ? state().host_used_bytes : state().devices.at(device).used_bytes;
}

uint32_t faults_of(int version) {
  const int release = version / 100000;
  uint32_t faults = 0;
  if (release == 603) faults |= kPoolStopsAtHalf;
  if (release == 604 && version < kRocm642) faults |= kReleaseFreesNothing;
  if (release == 604 || release == 700) {
    faults |= kFreedRangesLinger | kShutdownCrashesOnMappings | kImportedPagesAreLost;
  }
  if (release != 701) faults |= kFreeWaitsForPreviousFree;
  if (release >= 700 && version < kRocm721) faults |= kEventQueryFailsInCapture;
  if (release >= 700 && release <= 702) faults |= kAccessNeedsEqualPages;
  if (release >= 702 && version < kRocm714) faults |= kIpcMemorySurvivesFree;
  if (release == 702) {
    faults |= kUnmapLeavesHostMapping | kFailedPoolRequestHoards | kCrossStreamFreeZeroes;
  }
  return faults;
}

const char* name_of(RegionKind kind) {
  constexpr std::array kNames{"device memory",  "pool memory",  "pinned memory",
                              "managed memory", "registration", "alias",
                              "address range",  "idle block",   "opened IPC handle"};
  return kNames.at(static_cast<size_t>(kind));
}

template <class Visit>
void for_each_handle_table(Visit visit) {
  visit(state().streams);
  visit(state().events);
  visit(state().pools);
  visit(state().pages);
  visit(state().graphs);
  visit(state().executables);
  visit(state().externals);
}

}  // namespace

ThreadState& this_thread() {
  // Static TLS: Clang's LeakSanitizer can crash on the dynamic TLS of a library that is dlopened.
  [[gnu::tls_model("initial-exec")]] thread_local ThreadState thread;
  return thread;
}

Resource::Resource() : serial(++state().last_serial) {}

Charge::Charge(int device, uint64_t size)
    : device_(device), bytes_((size + kGranularity - 1) / kGranularity * kGranularity) {
  used_bytes(device_) += bytes_;
}

Charge::~Charge() { used_bytes(device_) -= bytes_; }

bool has_fault(Fault fault) {
  return ((state().config.faults | faults_of(state().config.version)) & fault) != 0;
}

bool has_pools() { return state().config.pools && state().config.version >= 60200000; }

bool has_virtual_memory() {
  return state().config.virtual_memory && state().config.version >= 60100000;
}

bool is_device(int device) {
  return device >= 0 && static_cast<uint32_t>(device) < state().config.devices;
}

int current_device() {
  state().devices.at(this_thread().device).has_context = true;
  return this_thread().device;
}

uint64_t free_bytes(int device) {
  const uint64_t total = device == kHost ? state().config.host_bytes : state().config.device_bytes;
  return (total - std::min(total, used_bytes(device))) / kGranularity * kGranularity;
}

void excuse(const void* handle) {
  // A range and its first mapping share an address, and the mapping is released first.
  Mapping* mapping = find_range(state().mappings, address_of(handle));
  Region* region = find_range(state().regions, address_of(handle));
  if (mapping != nullptr && mapping->serial != Resource::kExcused) {
    mapping->serial = Resource::kExcused;
  } else if (region != nullptr) {
    region->serial = Resource::kExcused;
  }
  for_each_handle_table([&](const auto& table) {
    if (const auto object = table.find(handle)) object->serial = Resource::kExcused;
  });
}

std::vector<std::string> list_leaks() {
  std::vector<std::string> leaks;
  const auto is_leak = [](const Resource& object) { return object.serial > state().leaks_after; };
  for (const auto& [address, region] : state().regions) {
    // It is not safe to free a range, so a careful caller keeps it.
    if (region.kind == RegionKind::kReserved) continue;
    if (is_leak(region)) {
      leaks.push_back(name_of(region.kind) + (": " + describe_range(address, region.size)));
    }
  }
  for (const auto& [address, mapping] : state().mappings) {
    if (is_leak(mapping)) leaks.push_back("mapping: " + describe_range(address, mapping.size));
  }
  for_each_handle_table([&](const auto& table) {
    for (const auto& entry : table.all()) {
      if (is_leak(*entry.second)) leaks.emplace_back(table.kind());
    }
  });
  return leaks;
}

}  // namespace lamina::sim
