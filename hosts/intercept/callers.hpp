#pragma once

namespace lamina::intercept {

// Whether NCCL or RCCL made the call that will return to `caller`, directly or through cudart.
// They share their buffers with other processes and with network cards.
bool is_collective_library(const void* caller);

}  // namespace lamina::intercept
