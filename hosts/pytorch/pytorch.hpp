// PyTorch's headers, and the few names that differ between its CUDA and ROCm builds.
// LAMINA_TORCH_VERSION is major * 100 + minor.
#pragma once

#ifdef USE_ROCM
#include <c10/hip/HIPCachingAllocator.h>
#include <c10/hip/HIPGuard.h>
#define LAMINA_VENDOR(name) hip##name
#else
#include <c10/cuda/CUDACachingAllocator.h>
#include <c10/cuda/CUDAGuard.h>
#define LAMINA_VENDOR(name) cuda##name
#endif

#include <c10/util/flat_hash_map.h>

#include <lamina/guards.hpp>
#include <lamina/host.hpp>

namespace lamina::pytorch {

using namespace c10::cuda::CUDACachingAllocator;
using c10::DeviceIndex;
using c10::MempoolId_t;
using Context = std::shared_ptr<c10::GatheredContext>;
using StreamHandle = LAMINA_VENDOR(Stream_t);

inline constexpr MempoolId_t kNoPool{0, 0};
inline constexpr size_t kMostDevices = 128;

struct NativeStream {
  StreamHandle handle = nullptr;
  bool owned_by_pytorch = true;  // which never destroys it, so it can be registered
};

// All that the bookkeeping needs of the vendor's runtime.
bool is_capturing(StreamHandle stream);

}  // namespace lamina::pytorch
