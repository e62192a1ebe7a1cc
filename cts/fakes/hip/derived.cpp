// HIP's calls that are other calls in another form. They count, and fail, as those do.
#include <dlfcn.h>

#include <cstring>
#include <lamina_sim/hip.hpp>
#include <string>

namespace lamina::sim {
namespace {

constexpr size_t kPitchAlignment = 256;
constexpr int kAttributeRangeStart = 11;
constexpr int kAttributeRangeSize = 12;
constexpr uint64_t kResolvePerThread = 2;

void* per_thread(hipStream_t stream) { return stream != nullptr ? stream : hipStreamPerThread; }

void* own_function(const std::string& name) {
  Dl_info self{};
  dladdr(reinterpret_cast<void*>(&per_thread), &self);
  return dlsym(dlopen(self.dli_fname, RTLD_NOW | RTLD_NOLOAD), name.c_str());
}

}  // namespace

struct hipExtent {
  size_t width, height, depth;
};
struct hipPitchedPtr {
  void* ptr;
  size_t pitch, xsize, ysize;
};

#pragma GCC visibility push(default)
extern "C" {

hipError_t hipGetProcAddress(const char* name, void** function, int /*version*/, uint64_t flags,
                             int* status) {
  *function = flags == kResolvePerThread ? own_function(name + std::string("_spt")) : nullptr;
  if (*function == nullptr) *function = own_function(name);
  if (status != nullptr) *status = *function != nullptr ? 0 : 1;
  return *function != nullptr ? hipSuccess : hipErrorInvalidValue;
}

// All of the simulator's device memory is of one kind.
hipError_t hipExtMallocWithFlags(void** pointer, size_t size, unsigned /*flags*/) {
  return hipMalloc(pointer, size);
}

hipError_t hipMallocPitch(void** pointer, size_t* pitch, size_t width, size_t height) {
  *pitch = (width + kPitchAlignment - 1) / kPitchAlignment * kPitchAlignment;
  return hipMalloc(pointer, *pitch * height);
}

hipError_t hipMemAllocPitch(void** pointer, size_t* pitch, size_t width, size_t height,
                            unsigned element) {
  if (element != 4 && element != 8 && element != 16) return hipErrorInvalidValue;
  return hipMallocPitch(pointer, pitch, width, height);
}

hipError_t hipMalloc3D(hipPitchedPtr* out, hipExtent extent) {
  *out = {.xsize = extent.width, .ysize = extent.height};
  return hipMallocPitch(&out->ptr, &out->pitch, extent.width, extent.height * extent.depth);
}

// Nothing sets another pool.
hipError_t hipDeviceGetMemPool(hipMemPool_t* pool, int device) {
  return hipDeviceGetDefaultMemPool(pool, device);
}

hipError_t hipMemPtrGetInfo(void* pointer, size_t* size) {
  void* base = nullptr;
  return hipMemGetAddressRange(&base, size, pointer);
}

// Only the range. As in HIP, its size has 32 bits.
hipError_t hipPointerGetAttribute(void* value, int attribute, void* pointer) {
  void* base = nullptr;
  size_t size = 0;
  if (const hipError_t error = hipMemGetAddressRange(&base, &size, pointer)) return error;
  if (attribute == kAttributeRangeStart) {
    std::memcpy(value, &base, sizeof(base));
  } else if (attribute == kAttributeRangeSize) {
    *static_cast<uint32_t*>(value) = static_cast<uint32_t>(size);
  } else {
    return hipErrorNotSupported;
  }
  return hipSuccess;
}

hipError_t hipDrvPointerGetAttributes(unsigned count, const int* attributes, void** values,
                                      void* pointer) {
  hipError_t error = hipSuccess;
  for (unsigned index = 0; index < count && error == hipSuccess; ++index) {
    error = hipPointerGetAttribute(values[index], attributes[index], pointer);
  }
  return error;
}

hipError_t hipStreamBeginCapture_spt(hipStream_t stream, hipStreamCaptureMode mode) {
  return hipStreamBeginCapture(per_thread(stream), mode);
}

hipError_t hipStreamEndCapture_spt(hipStream_t stream, hipGraph_t* graph) {
  return hipStreamEndCapture(per_thread(stream), graph);
}

}  // extern "C"
#pragma GCC visibility pop

}  // namespace lamina::sim
