#include "peers.hpp"

namespace lamina::sim {

int device_at(const hipMemLocation& location) {
  require(location.type == hipMemLocationTypeDevice && is_device(location.id),
          "the location is no device");
  return location.id;
}

bool reaches(int device, const Region& region) {
  if (region.device == device) return true;
  const auto includes = [&](uint32_t peers) { return (peers >> device & 1) != 0; };
  if (region.kind == RegionKind::kPool) return includes(region.pool->accessible_from);
  if (region.kind != RegionKind::kDevice && region.kind != RegionKind::kOpened) return true;
  return includes(state().devices.at(region.device).accessible_from);
}

Grant::Grant(const hipMemAccessDesc* access, size_t count) {
  require(access != nullptr && count > 0, "no access is described");
  for (const hipMemAccessDesc& one : std::span(access, count)) {
    const uint32_t bit = 1U << device_at(one.location);
    named_ |= bit;
    if (one.flags == hipMemAccessFlagsProtReadWrite) granted_ |= bit;
  }
}

void Grant::require_paths_to(int owner) const {
  require(state().config.peer_access || (granted_ & ~(1U << owner)) == 0,
          "there is no path between the devices", hipErrorInvalidDevice);
}

hipError_t hipDeviceCanAccessPeer(int* possible, int device, int peer) {
  return enter(__func__, [&] {
    if (!is_device(device) || !is_device(peer)) return hipErrorInvalidDevice;
    output(possible) = state().config.peer_access && device != peer ? 1 : 0;
    return hipSuccess;
  });
}

// One way only: the current device gains access to `peer`.
hipError_t hipDeviceEnablePeerAccess(int peer, unsigned flags) {
  return enter(__func__, [&] {
    require(flags == 0, "the flags must be 0");
    require(is_device(peer) && peer != current_device() && state().config.peer_access,
            "there is no path between the devices", hipErrorInvalidDevice);
    uint32_t& accessible_from = state().devices.at(peer).accessible_from;
    const uint32_t bit = 1U << current_device();
    if ((accessible_from & bit) != 0) return hipErrorPeerAccessAlreadyEnabled;
    accessible_from |= bit;
    return hipSuccess;
  });
}

hipError_t hipMemPoolSetAccess(hipMemPool_t pool, const hipMemAccessDesc* access, size_t count) {
  return enter(__func__, [&] {
    const std::shared_ptr<Pool> found = state().pools.get(pool);
    const Grant grant(access, count);
    grant.require_paths_to(found->device);
    grant.apply(found->accessible_from);
    return hipSuccess;
  });
}

}  // namespace lamina::sim
