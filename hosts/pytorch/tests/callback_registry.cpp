// PyTorch defines this in libc10_cuda, which does not load without CUDA's runtime.
#include "pytorch.hpp"

namespace c10 {
C10_DEFINE_REGISTRY(FreeCudaMemoryCallbacksRegistry, FreeMemoryCallback)
}  // namespace c10
