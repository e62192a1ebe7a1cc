// Which of the vendor's stream-ordered pools a chain can stand in for.
#pragma once

#include <mutex>
#include <unordered_map>

#include "vendor.hpp"

namespace lamina::intercept {

// A chain stands in for default pools, and for the program's pools of ordinary device memory. One
// that is exportable, bounded or for a special use is left to the vendor. Any thread may make any
// call.
class Pools {
 public:
  explicit Pools(const Vendor& vendor) : vendor_(vendor) {}

  void add(void* pool, const PoolProperties& properties) {
    const bool is_ordinary = properties.allocation_type == kAllocationPinned &&
                             properties.location.type == kLocationDevice &&
                             properties.handle_types == 0 && properties.max_size == 0 &&
                             properties.usage == 0;
    const std::lock_guard lock(mutex_);
    devices_[pool] = is_ordinary ? properties.location.id : kNoDevice;
  }

  void remove(void* pool) {
    const std::lock_guard lock(mutex_);
    devices_.erase(pool);
  }

  // kNoDevice for a pool that is left to the vendor. The device `likely` is tried first.
  int device_of(void* pool, int likely = 0) {
    if (const std::lock_guard lock(mutex_); devices_.contains(pool)) return devices_[pool];
    void* default_pool = nullptr;
    const auto ask = [&](int device) {
      return vendor_.real.default_pool(&default_pool, device) == kSuccess;
    };
    if (ask(likely) && default_pool == pool) return likely;
    for (int device = 0; device < kMostDevices && ask(device); ++device) {
      if (default_pool == pool) return device;
    }
    return kNoDevice;
  }

 private:
  const Vendor& vendor_;
  std::mutex mutex_;
  std::unordered_map<void*, int> devices_;
};

}  // namespace lamina::intercept
