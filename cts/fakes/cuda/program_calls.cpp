// The calls of libcuda.so.1 that programs make, but the `cuda` plugin does not.
#include <dlfcn.h>

#include <array>
#include <lamina_sim/hip.hpp>
#include <string>
#include <string_view>

#include "declarations.hpp"
#include "forwarding.hpp"

extern "C" int cuDevicePrimaryCtxRetain(uint64_t* context, int device);

namespace {

namespace sim = lamina::sim;
using sim::cuda::hip;
using sim::cuda::in_context;

constexpr int kPointerIsIpcCapable = 10;
constexpr int kPointerRangeSize = 12;
constexpr uint64_t kResolvePerThread = 2;

void* per_thread(void* stream) { return stream != nullptr ? stream : sim::hipStreamPerThread; }

// From `version` on, the resolver gives the function with `suffix` for `name`.
struct Revision {
  std::string_view name;
  int version;
  const char* suffix;
};
constexpr std::array kRevisions{
    Revision{"cuGetProcAddress", 12000, "_v2"}, Revision{"cuMemAlloc", 3020, "_v2"},
    Revision{"cuMemAllocPitch", 3020, "_v2"},   Revision{"cuMemFree", 3020, "_v2"},
    Revision{"cuMemGetInfo", 3020, "_v2"},      Revision{"cuMemGetAddressRange", 3020, "_v2"},
    Revision{"cuStreamDestroy", 4000, "_v2"},   Revision{"cuStreamBeginCapture", 10010, "_v2"},
    Revision{"cuCtxPushCurrent", 4000, "_v2"}};

}  // namespace

extern "C" {

int cuGetProcAddress(const char* name, void** function, int version, uint64_t flags) {
  std::string symbol = name;
  for (const Revision& revision : kRevisions) {
    if (revision.name == name && version >= revision.version) symbol += revision.suffix;
  }
  void* const self = dlopen("libcuda.so.1", RTLD_NOW | RTLD_NOLOAD);
  *function = flags == kResolvePerThread ? dlsym(self, (symbol + "_ptsz").c_str()) : nullptr;
  if (*function == nullptr) *function = dlsym(self, symbol.c_str());
  return *function != nullptr ? 0 : sim::hipErrorNotFound;
}
// This one reports a missing function only in `status`.
int cuGetProcAddress_v2(const char* name, void** function, int version, uint64_t flags,
                        int* status) {
  const bool is_missing = cuGetProcAddress(name, function, version, flags) != 0;
  if (status != nullptr) *status = is_missing ? 1 : 0;
  return 0;
}

// The function of before CUDA 3.2, whose addresses have 32 bits.
int cuMemAlloc(uint32_t* /*pointer*/, uint32_t /*size*/) { return sim::cuda::kErrorInvalidContext; }

int cuMemAllocPitch_v2(void** pointer, size_t* pitch, size_t width, size_t height,
                       unsigned element) {
  return in_context("hipMemAllocPitch", pointer, pitch, width, height, element);
}
int cuMemAllocAsync(void** pointer, size_t size, void* stream) {
  return in_context("hipMallocAsync", pointer, size, stream);
}
int cuMemAllocAsync_ptsz(void** pointer, size_t size, void* stream) {
  return cuMemAllocAsync(pointer, size, per_thread(stream));
}
int cuMemFreeAsync_ptsz(void* pointer, void* stream) {
  return in_context("hipFreeAsync", pointer, per_thread(stream));
}
int cuDeviceGetDefaultMemPool(void** pool, int device) {
  return in_context("hipDeviceGetDefaultMemPool", pool, device);
}
int cuDeviceGetMemPool(void** pool, int device) { return cuDeviceGetDefaultMemPool(pool, device); }

int cuMemGetAddressRange_v2(void** base, size_t* size, void* pointer) {
  return in_context("hipMemGetAddressRange", base, size, pointer);
}
int cuPointerGetAttribute(void* value, int attribute, void* pointer) {
  if (attribute == kPointerIsIpcCapable) {
    *static_cast<int*>(value) = 1;
    return 0;
  }
  return attribute == kPointerRangeSize
             ? in_context("hipMemPtrGetInfo", pointer, value)
             : in_context("hipPointerGetAttribute", value, attribute, pointer);
}

int cuStreamBeginCapture_v2(void* stream, int mode) {
  return in_context("hipStreamBeginCapture", stream, mode);
}
int cuStreamEndCapture(void* stream, void** graph) {
  return in_context("hipStreamEndCapture", stream, graph);
}
int cuGraphDestroy(void* graph) { return in_context("hipGraphDestroy", graph); }

// Every stream is its device's primary context's, and those are always active.
int cuStreamGetCtx(void* stream, uint64_t* context) {
  int device = 0;
  const int code = hip("hipStreamGetDevice", stream, &device);
  return code != 0 ? code : cuDevicePrimaryCtxRetain(context, device);
}
int cuDevicePrimaryCtxGetState(int /*device*/, unsigned* flags, int* is_active) {
  *flags = 0;
  *is_active = 1;
  return 0;
}
int cuDevicePrimaryCtxRelease_v2(int /*device*/) { return 0; }

}  // extern "C"
