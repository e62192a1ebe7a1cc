// The scan capability: one kernel, which NVIDIA's driver compiles from scan.ptx at run time.
#pragma once

#include <lamina/scan.h>

#include <lamina/host_memory.hpp>

#include "gpu/runtime.hpp"
#include "symbols.hpp"

namespace lamina::cuda {

// The capability's context.
struct Scanning {
  const gpu::Runtime& runtime;
  const Calls& own;
  HostMemory memory;

  // Empty if the driver lacks the calls.
  lamina_capability_t capability();
};

}  // namespace lamina::cuda
