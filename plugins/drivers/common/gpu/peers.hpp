// The peers capability. The vendors grant access to plain memory, pools and pages separately.
#pragma once

#include <lamina/lamina.h>

#include "gpu/pages.hpp"
#include "gpu/pools.hpp"
#include "gpu/runtime.hpp"

namespace lamina::gpu {

class Peers {
 public:
  Peers(const Runtime& runtime, Pages& pages, Pools& pools)
      : runtime_(runtime), pages_(pages), pools_(pools) {}

  // Its table is NULL where the runtime lacks the calls.
  lamina_capability_t capability();

 private:
  lamina_status_t query_access(uint32_t peer, uint32_t* out_possible);
  lamina_status_t enable_access(uint32_t peer);

  const Runtime& runtime_;
  Pages& pages_;
  Pools& pools_;
};

}  // namespace lamina::gpu
