// The calls that ROCr makes on /dev/kfd.
#pragma once

namespace lamina::kfd {

// Returns 0 or an errno value.
int serve_ioctl(unsigned long request, void* argument);

}  // namespace lamina::kfd
