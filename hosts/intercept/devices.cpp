#include "devices.hpp"

namespace lamina::intercept {

Device* Devices::find(int ordinal) const {
  return ordinal >= 0 && ordinal < kMostDevices ? in_use_.at(ordinal).load() : nullptr;
}

std::vector<Device*> Devices::all() const {
  std::vector<Device*> found;
  for (Device* device : in_use_) {
    if (device != nullptr) found.push_back(device);
  }
  return found;
}

Device* Devices::open(int ordinal) {
  if (!is_serving_ || ordinal < 0 || ordinal >= kMostDevices) return nullptr;
  if (Device* device = find(ordinal)) return device;
  lamina_chain_t* borrowed = nullptr;
  const lamina_status_t status = api().chain_default(static_cast<uint32_t>(ordinal), &borrowed);
  // The caller is a plugin of the chain that is being made.
  if (status == LAMINA_FAILED_PRECONDITION) return nullptr;
  // Even a lack of memory here is a fault of the spec, which a smaller request would not avoid.
  if (status != LAMINA_OK) throw Error(LAMINA_INVALID_ARGUMENT, api().last_error());
  Chain chain = Chain::share(borrowed);
  if (is_vendors(chain)) return add(ordinal, std::move(chain));
  const std::string line =
      concat("the chain ", chain.info().spec, " does not allocate from ", vendor_.traits.name,
             ", so those calls go to the vendor; name its driver in --chain");
  other_driver_.print(line.c_str());
  stop_serving();
  return nullptr;
}

bool Devices::is_vendors(const Chain& chain) const {
  const auto runtime = chain.capability<lamina_runtime_table_t>();
  return runtime && runtime->library(runtime.context) == vendor_.library;
}

Device* Devices::add(int ordinal, Chain chain) {
  const std::lock_guard lock(mutex_);
  if (Device* added_meanwhile = find(ordinal)) return added_meanwhile;
  Device& device = *objects_.emplace_back(
      std::make_unique<Device>(ordinal, std::move(chain), vendor_.traits.alignment));
  // A copy between devices needs no peer access to plain memory, but does to mapped pages. Devices
  // with no path between them refuse.
  for (const Device* other : all()) {
    if (device.is_paged()) device.enable_access_from(other->ordinal());
    if (other->is_paged()) other->enable_access_from(ordinal);
  }
  in_use_.at(ordinal) = &device;
  return &device;
}

}  // namespace lamina::intercept
