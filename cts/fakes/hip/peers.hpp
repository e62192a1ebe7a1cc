// Which device may touch which memory. Plain allocations, pools and mappings each have their own
// grant, and none implies another.
#pragma once

#include "state.hpp"

namespace lamina::sim {

int device_at(const hipMemLocation& location);

// Whether a kernel on `device` may use the region. Mappings are checked one by one, elsewhere.
bool reaches(int device, const Region& region);

// A list of access descriptions.
class Grant {
 public:
  Grant(const hipMemAccessDesc* access, size_t count);

  void require_paths_to(int owner) const;
  void apply(uint32_t& accessible_from) const {
    accessible_from = (accessible_from & ~named_) | granted_;
  }

 private:
  uint32_t named_ = 0;
  uint32_t granted_ = 0;
};

}  // namespace lamina::sim
