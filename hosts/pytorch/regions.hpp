// One device's regions, and which of them a thread allocates from.
#pragma once

#include <lamina/region.hpp>
#include <map>
#include <mutex>

#include "pytorch.hpp"

namespace lamina::pytorch {

// The arena for a region's tensors, and each of its pools, are stacked on `pages`.
struct TensorRegion {
  Region pages;
  Region tensors;
};

// The arena's option for the mode that `shared` has.
const char* layout_of(const Chain& shared);

class Regions {
 public:
  explicit Regions(Chain shared) : shared_(std::move(shared)) {}

  // From now on this thread allocates in the region of this name, on every device. With an empty
  // name it allocates in none.
  static void enter(std::string_view name);

  // The calling thread's, which is made on first use, or NULL.
  const TensorRegion* current() { return has_been_entered_ ? open_current() : nullptr; }
  // NULL if nothing has been allocated in it on this device.
  const TensorRegion* find(const std::string& name) const;
  std::vector<const TensorRegion*> all() const;

 private:
  const TensorRegion* open_current();

  // Spares a program without regions the cost of thread-local storage.
  static inline std::atomic<bool> has_been_entered_{false};

  Chain shared_;
  mutable std::mutex mutex_;
  std::map<std::string, TensorRegion> regions_;  // never erased
};

}  // namespace lamina::pytorch
