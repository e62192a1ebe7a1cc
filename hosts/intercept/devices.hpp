// The devices of one vendor that intercepted calls have used.
#pragma once

#include <array>
#include <atomic>
#include <memory>
#include <mutex>
#include <vector>

#include "device.hpp"
#include "notice.hpp"
#include "vendor.hpp"

namespace lamina::intercept {

// Any thread may make any call. A device's object lasts for good, even after a reset.
class Devices {
 public:
  explicit Devices(const Vendor& vendor) : vendor_(vendor) {}

  // NULL unless the device's chain is in use.
  Device* find(int ordinal) const;
  // Makes the chain if need be. NULL if the device is left to the vendor; throws if the chain
  // cannot be made.
  Device* open(int ordinal);
  std::vector<Device*> all() const;

  // From now on `open` gives NULL for every device.
  void stop_serving() { is_serving_ = false; }
  bool is_serving() const { return is_serving_; }
  void forget(const Device& device) { in_use_.at(device.ordinal()) = nullptr; }

 private:
  bool is_vendors(const Chain& chain) const;
  Device* add(int ordinal, Chain chain);

  const Vendor& vendor_;
  std::atomic<bool> is_serving_{true};
  std::array<std::atomic<Device*>, kMostDevices> in_use_{};
  std::mutex mutex_;  // for adding a device
  std::vector<std::unique_ptr<Device>> objects_;
  Notice other_driver_;
};

}  // namespace lamina::intercept
