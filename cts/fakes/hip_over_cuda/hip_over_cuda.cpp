// A libamdhip64 for tests that forwards to CUDA, so that the unchanged `hip` plugin runs on real,
// asynchronous hardware. It has only what that plugin calls, and shows nothing about AMD's runtime.
#include <cuda.h>
#include <fcntl.h>
#include <unistd.h>

#include <array>
#include <bit>
#include <lamina_sim/hip.hpp>
#include <mutex>
#include <type_traits>
#include <utility>

namespace lamina::sim {
namespace {

// A version for which the driver has no workarounds, since CUDA has none of HIP's faults.
constexpr int kVersion = 71500000;

thread_local int current_device = 0;
thread_local hipError_t last_error = hipSuccess;

// The two runtimes number their errors alike.
hipError_t note(CUresult result) {
  if (result != CUDA_SUCCESS && result != CUDA_ERROR_NOT_READY) last_error = result;
  return result;
}

CUresult start() {
  static const CUresult result = cuInit(0);
  return result;
}

// HIP has no contexts, so each call makes the current device's primary context current.
CUresult enter() {
  static std::mutex mutex;
  static std::array<CUcontext, 64> contexts{};
  const std::lock_guard lock(mutex);
  CUcontext& context = contexts.at(current_device);
  CUresult result = start();
  if (result == CUDA_SUCCESS && context == nullptr) {
    result = cuDevicePrimaryCtxRetain(&context, current_device);
  }
  return result == CUDA_SUCCESS ? cuCtxSetCurrent(context) : result;
}

// HIP's handles, addresses, enumerations and structs have the layouts of CUDA's.
template <class To, class From>
To convert(From value) {
  if constexpr (std::is_pointer_v<From>) {
    return reinterpret_cast<To>(value);
  } else {
    return static_cast<To>(value);
  }
}

template <class... Parameters, class... Arguments>
hipError_t forward(CUresult (*function)(Parameters...), Arguments... arguments) {
  const CUresult entered = enter();
  return note(entered != CUDA_SUCCESS ? entered : function(convert<Parameters>(arguments)...));
}

}  // namespace

extern "C" {

hipError_t hipRuntimeGetVersion(int* version) {
  *version = kVersion;
  return hipSuccess;
}
hipError_t hipGetLastError() { return std::exchange(last_error, hipSuccess); }
const char* hipGetErrorName(hipError_t error) {
  const char* name = nullptr;
  cuGetErrorName(static_cast<CUresult>(error), &name);
  return name != nullptr ? name : "hipErrorUnknown";
}

hipError_t hipGetDeviceCount(int* count) {
  *count = 0;
  return note(start() == CUDA_SUCCESS ? cuDeviceGetCount(count) : start());
}
hipError_t hipGetDevice(int* device) {
  *device = current_device;
  return hipSuccess;
}
hipError_t hipSetDevice(int device) {
  int count = 0;
  hipGetDeviceCount(&count);
  if (device < 0 || device >= count) return note(CUDA_ERROR_INVALID_DEVICE);
  current_device = device;
  return hipSuccess;
}
hipError_t hipDeviceGetName(char* name, int capacity, int device) {
  return note(cuDeviceGetName(name, capacity, device));
}
hipError_t hipDeviceGetAttribute(int* value, hipDeviceAttribute_t attribute, int device) {
  const auto get = [&](CUdevice_attribute twin) {
    return note(cuDeviceGetAttribute(value, twin, device));
  };
  switch (attribute) {
    case hipDeviceAttributeConcurrentManagedAccess:
      return get(CU_DEVICE_ATTRIBUTE_CONCURRENT_MANAGED_ACCESS);
    case hipDeviceAttributeIntegrated:
      *value = 0;
      return hipSuccess;
    case hipDeviceAttributeMemoryPoolsSupported:
      return get(CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED);
    case hipDeviceAttributeVirtualMemoryManagementSupported:
      return get(CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED);
    default:
      return note(CUDA_ERROR_INVALID_VALUE);
  }
}
hipError_t hipMemGetInfo(size_t* free, size_t* total) { return forward(cuMemGetInfo, free, total); }
hipError_t hipDeviceSynchronize() { return forward(cuCtxSynchronize); }
hipError_t hipThreadExchangeStreamCaptureMode(hipStreamCaptureMode* mode) {
  return forward(cuThreadExchangeStreamCaptureMode, mode);
}

hipError_t hipMalloc(void** pointer, size_t size) { return forward(cuMemAlloc, pointer, size); }
hipError_t hipFree(void* pointer) { return forward(cuMemFree, pointer); }
hipError_t hipMallocManaged(void** pointer, size_t size, unsigned flags) {
  return forward(cuMemAllocManaged, pointer, size, flags);
}
hipError_t hipMemPrefetchAsync(const void* pointer, size_t size, int device, hipStream_t stream) {
  const CUmemLocation location = {CU_MEM_LOCATION_TYPE_DEVICE, device};
  return forward(cuMemPrefetchAsync_v2, pointer, size, location, 0, stream);
}
hipError_t hipHostMalloc(void** pointer, size_t size, unsigned flags) {
  return forward(cuMemHostAlloc, pointer, size, flags);
}
hipError_t hipHostFree(void* pointer) { return forward(cuMemFreeHost, pointer); }
hipError_t hipHostRegister(void* pointer, size_t size, unsigned flags) {
  return forward(cuMemHostRegister, pointer, size, flags);
}
hipError_t hipHostUnregister(void* pointer) { return forward(cuMemHostUnregister, pointer); }
hipError_t hipHostGetDevicePointer(void** device_pointer, void* host_pointer, unsigned flags) {
  return forward(cuMemHostGetDevicePointer, device_pointer, host_pointer, flags);
}
hipError_t hipPointerGetAttributes(hipPointerAttribute_t* attributes, const void* pointer) {
  *attributes = {};
  std::array wanted = {CU_POINTER_ATTRIBUTE_MEMORY_TYPE, CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL,
                       CU_POINTER_ATTRIBUTE_IS_MANAGED};
  std::array<void*, 3> values = {&attributes->type, &attributes->device, &attributes->isManaged};
  return forward(cuPointerGetAttributes, wanted.size(), wanted.data(), values.data(), pointer);
}

hipError_t hipMemcpyAsync(void* target, const void* source, size_t size, hipMemcpyKind /*kind*/,
                          hipStream_t stream) {
  return forward(cuMemcpyAsync, target, source, size, stream);
}
hipError_t hipMemsetD8Async(void* target, unsigned char value, size_t count, hipStream_t stream) {
  return forward(cuMemsetD8Async, target, value, count, stream);
}
hipError_t hipMemsetD16Async(void* target, unsigned short value, size_t count, hipStream_t stream) {
  return forward(cuMemsetD16Async, target, value, count, stream);
}
hipError_t hipMemsetD32Async(void* target, int value, size_t count, hipStream_t stream) {
  return forward(cuMemsetD32Async, target, value, count, stream);
}

hipError_t hipStreamCreateWithFlags(hipStream_t* stream, unsigned flags) {
  return forward(cuStreamCreate, stream, flags);
}
// Unlike CUDA, HIP waits for the stream.
hipError_t hipStreamDestroy(hipStream_t stream) {
  forward(cuStreamSynchronize, stream);
  return forward(cuStreamDestroy, stream);
}
hipError_t hipStreamQuery(hipStream_t stream) { return forward(cuStreamQuery, stream); }
hipError_t hipStreamSynchronize(hipStream_t stream) { return forward(cuStreamSynchronize, stream); }
hipError_t hipStreamIsCapturing(hipStream_t stream, hipStreamCaptureStatus* status) {
  return forward(cuStreamIsCapturing, stream, status);
}
hipError_t hipStreamWaitEvent(hipStream_t stream, hipEvent_t event, unsigned flags) {
  return forward(cuStreamWaitEvent, stream, event, flags);
}
hipError_t hipLaunchHostFunc(hipStream_t stream, void (*function)(void*), void* user) {
  return forward(cuLaunchHostFunc, stream, function, user);
}
hipError_t hipEventCreateWithFlags(hipEvent_t* event, unsigned flags) {
  return forward(cuEventCreate, event, flags);
}
hipError_t hipEventDestroy(hipEvent_t event) { return forward(cuEventDestroy, event); }
hipError_t hipEventRecord(hipEvent_t event, hipStream_t stream) {
  return forward(cuEventRecord, event, stream);
}
hipError_t hipEventQuery(hipEvent_t event) { return forward(cuEventQuery, event); }
hipError_t hipEventSynchronize(hipEvent_t event) { return forward(cuEventSynchronize, event); }

hipError_t hipMemPoolCreate(hipMemPool_t* pool, const hipMemPoolProps* properties) {
  return forward(cuMemPoolCreate, pool, properties);
}
hipError_t hipMemPoolDestroy(hipMemPool_t pool) { return forward(cuMemPoolDestroy, pool); }
hipError_t hipMemPoolSetAttribute(hipMemPool_t pool, hipMemPoolAttr attribute, void* value) {
  return forward(cuMemPoolSetAttribute, pool, attribute, value);
}
hipError_t hipMemPoolGetAttribute(hipMemPool_t pool, hipMemPoolAttr attribute, void* value) {
  return forward(cuMemPoolGetAttribute, pool, attribute, value);
}
// HIP counts idle bytes, and CUDA those in use as well.
hipError_t hipMemPoolTrimTo(hipMemPool_t pool, size_t bytes_to_keep) {
  uint64_t used = 0;
  const hipError_t error = hipMemPoolGetAttribute(pool, hipMemPoolAttrUsedMemCurrent, &used);
  return error != hipSuccess ? error : forward(cuMemPoolTrimTo, pool, bytes_to_keep + used);
}
hipError_t hipMallocFromPoolAsync(void** pointer, size_t size, hipMemPool_t pool,
                                  hipStream_t stream) {
  return forward(cuMemAllocFromPoolAsync, pointer, size, pool, stream);
}
hipError_t hipFreeAsync(void* pointer, hipStream_t stream) {
  return forward(cuMemFreeAsync, pointer, stream);
}

hipError_t hipMemGetAllocationGranularity(size_t* granularity,
                                          const hipMemAllocationProp* properties, int option) {
  return forward(cuMemGetAllocationGranularity, granularity, properties, option);
}
hipError_t hipMemAddressReserve(void** pointer, size_t size, size_t alignment, void* hint,
                                unsigned long long flags) {
  return forward(cuMemAddressReserve, pointer, size, alignment, hint, flags);
}
hipError_t hipMemAddressFree(void* pointer, size_t size) {
  return forward(cuMemAddressFree, pointer, size);
}
hipError_t hipMemCreate(hipMemGenericAllocationHandle_t* page, size_t size,
                        const hipMemAllocationProp* properties, unsigned long long flags) {
  return forward(cuMemCreate, page, size, properties, flags);
}
hipError_t hipMemRelease(hipMemGenericAllocationHandle_t page) {
  return forward(cuMemRelease, page);
}
hipError_t hipMemMap(void* pointer, size_t size, size_t offset,
                     hipMemGenericAllocationHandle_t page, unsigned long long flags) {
  return forward(cuMemMap, pointer, size, offset, page, flags);
}
hipError_t hipMemUnmap(void* pointer, size_t size) { return forward(cuMemUnmap, pointer, size); }
hipError_t hipMemSetAccess(void* pointer, size_t size, const hipMemAccessDesc* access,
                           size_t count) {
  return forward(cuMemSetAccess, pointer, size, access, count);
}

hipError_t hipDeviceGetUuid(hipUUID* uuid, int device) {
  return forward(cuDeviceGetUuid_v2, uuid, device);
}
hipError_t hipIpcGetMemHandle(hipIpcMemHandle_t* handle, void* pointer) {
  return forward(cuIpcGetMemHandle, handle, pointer);
}
hipError_t hipIpcOpenMemHandle(void** pointer, hipIpcMemHandle_t handle, unsigned flags) {
  return forward(cuIpcOpenMemHandle, pointer, std::bit_cast<CUipcMemHandle>(handle), flags);
}
hipError_t hipIpcCloseMemHandle(void* pointer) { return forward(cuIpcCloseMemHandle, pointer); }
hipError_t hipMemExportToShareableHandle(void* descriptor, hipMemGenericAllocationHandle_t page,
                                         int type, unsigned long long flags) {
  return forward(cuMemExportToShareableHandle, descriptor, page, type, flags);
}
hipError_t hipMemImportFromShareableHandle(hipMemGenericAllocationHandle_t* page, void* descriptor,
                                           int type) {
  return forward(cuMemImportFromShareableHandle, page, descriptor, type);
}
// CUDA takes the descriptor over, and HIP leaves it to its caller.
hipError_t hipImportExternalMemory(hipExternalMemory_t* memory,
                                   const hipExternalMemoryHandleDesc* description) {
  auto own = std::bit_cast<CUDA_EXTERNAL_MEMORY_HANDLE_DESC>(*description);
  own.handle.fd = fcntl(own.handle.fd, F_DUPFD_CLOEXEC, 0);
  const hipError_t error = forward(cuImportExternalMemory, memory, &own);
  if (error != hipSuccess) close(own.handle.fd);
  return error;
}
hipError_t hipExternalMemoryGetMappedBuffer(void** pointer, hipExternalMemory_t memory,
                                            const hipExternalMemoryBufferDesc* description) {
  return forward(cuExternalMemoryGetMappedBuffer, pointer, memory, description);
}
hipError_t hipDestroyExternalMemory(hipExternalMemory_t memory) {
  return forward(cuDestroyExternalMemory, memory);
}

hipError_t hipDeviceCanAccessPeer(int* possible, int device, int peer) {
  return note(cuDeviceCanAccessPeer(possible, device, peer));
}
hipError_t hipDeviceEnablePeerAccess(int peer, unsigned flags) {
  CUcontext context = nullptr;
  const hipError_t error = forward(cuDevicePrimaryCtxRetain, &context, peer);
  return error != hipSuccess ? error : forward(cuCtxEnablePeerAccess, context, flags);
}
hipError_t hipMemPoolSetAccess(hipMemPool_t pool, const hipMemAccessDesc* access, size_t count) {
  return forward(cuMemPoolSetAccess, pool, access, count);
}

}  // extern "C"

}  // namespace lamina::sim
