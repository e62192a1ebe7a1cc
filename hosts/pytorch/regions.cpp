#include "regions.hpp"

#include <lamina/frameworks.hpp>
#include <set>

namespace lamina::pytorch {
namespace {

// A pointer needs no destructor, so it can still be read while a thread's other objects go.
thread_local const std::string* current_region = nullptr;

}  // namespace

const char* layout_of(const Chain& shared) {
  return shared.capability<lamina_paged_table_t>() ? "mode=pages" : "mode=slabs";
}

void Regions::enter(std::string_view name) {
  static auto& mutex = *new std::mutex;
  static auto& names = *new std::set<std::string>;
  const std::lock_guard lock(mutex);
  current_region = name.empty() ? nullptr : &*names.emplace(name).first;
  has_been_entered_ = true;
}

const TensorRegion* Regions::open_current() {
  if (current_region == nullptr) return nullptr;
  const std::lock_guard lock(mutex_);
  const auto known = regions_.find(*current_region);
  if (known != regions_.end()) return &known->second;
  const Region pages = Region::create(shared_, *current_region, "");
  const Region tensors(pages.extend(concat("arena:overlap=true,", layout_of(shared_))));
  enable_grace(tensors, LAMINA_GRACE_DEVICE_MARKS);
  return &regions_.emplace(*current_region, TensorRegion{pages, tensors}).first->second;
}

const TensorRegion* Regions::find(const std::string& name) const {
  const std::lock_guard lock(mutex_);
  const auto found = regions_.find(name);
  return found != regions_.end() ? &found->second : nullptr;
}

std::vector<const TensorRegion*> Regions::all() const {
  const std::lock_guard lock(mutex_);
  std::vector<const TensorRegion*> every;
  every.reserve(regions_.size());
  for (const auto& [name, region] : regions_) every.push_back(&region);
  return every;
}

}  // namespace lamina::pytorch
