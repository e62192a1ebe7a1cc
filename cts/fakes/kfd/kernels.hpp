// No GPU code runs. The runtime's own fill and copy kernels are recognised and done on the host.
#pragma once

#include <cstdint>

#include "page_table.hpp"

namespace lamina::kfd {

// Any other kernel aborts, or with LAMINA_KFD_SKIP_KERNELS=1 does nothing.
void run_kernel(const PageTable& table, uint64_t descriptor, uint64_t arguments,
                uint32_t grid_width);

}  // namespace lamina::kfd
