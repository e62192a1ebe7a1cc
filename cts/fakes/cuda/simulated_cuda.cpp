// A libcuda.so.1 for tests, over the HIP simulator. It adds what the `cuda` plugin must get right
// by itself: a stack of contexts on each thread, and stream ids that cannot be had during capture.
#include <unistd.h>

#include <array>
#include <atomic>
#include <lamina_sim/hip.hpp>

#include "declarations.hpp"
#include "forwarding.hpp"

namespace {

namespace sim = lamina::sim;
namespace cuda = sim::cuda;

using cuda::hip;
using cuda::in_context;
using Word = uint64_t;

// A primary context is its device's number plus one. Others add a multiple of kOtherContext to
// that, and are green from kGreenContext on. They all share the device's null stream.
constexpr Word kOtherContext = 0x100;
constexpr Word kGreenContext = 0x1000;
std::atomic<Word> destroyed_context = 0;
std::atomic<int> waits_in_other_contexts = 0;
std::atomic<bool> refuses_rdma = false;
thread_local std::array<Word, 16> contexts{};
thread_local size_t depth = 0;

std::atomic<int> pages_without_rdma = 0;

}  // namespace

int cuda::enter_current_context() {
  if (depth == 0) return kErrorInvalidContext;
  if (contexts.at(depth - 1) == destroyed_context) return kErrorContextIsDestroyed;
  return hip("hipSetDevice", static_cast<int>(contexts.at(depth - 1) % kOtherContext - 1));
}

// These take the same arguments as their twins: at most five, each in an integer register.
#define TWIN(name, twin) \
  int name(Word a, Word b, Word c, Word d, Word e) { return in_context(#twin, a, b, c, d, e); }

extern "C" {

TWIN(cuMemGetInfo_v2, hipMemGetInfo)
TWIN(cuThreadExchangeStreamCaptureMode, hipThreadExchangeStreamCaptureMode)
TWIN(cuMemAlloc_v2, hipMalloc)
TWIN(cuMemFree_v2, hipFree)
TWIN(cuMemAllocManaged, hipMallocManaged)
TWIN(cuMemPrefetchAsync, hipMemPrefetchAsync)
TWIN(cuMemHostAlloc, hipHostMalloc)
TWIN(cuMemFreeHost, hipHostFree)
TWIN(cuMemHostRegister_v2, hipHostRegister)
TWIN(cuMemHostUnregister, hipHostUnregister)
TWIN(cuMemHostGetDevicePointer_v2, hipHostGetDevicePointer)
TWIN(cuMemsetD8Async, hipMemsetD8Async)
TWIN(cuMemsetD16Async, hipMemsetD16Async)
TWIN(cuMemsetD32Async, hipMemsetD32Async)
TWIN(cuStreamCreate, hipStreamCreateWithFlags)
TWIN(cuStreamDestroy_v2, hipStreamDestroy)
TWIN(cuStreamQuery, hipStreamQuery)
TWIN(cuStreamSynchronize, hipStreamSynchronize)
TWIN(cuStreamWaitEvent, hipStreamWaitEvent)
TWIN(cuLaunchHostFunc, hipLaunchHostFunc)
TWIN(cuEventCreate, hipEventCreateWithFlags)
TWIN(cuEventDestroy_v2, hipEventDestroy)
TWIN(cuEventRecord, hipEventRecord)
TWIN(cuEventQuery, hipEventQuery)
TWIN(cuEventSynchronize, hipEventSynchronize)
TWIN(cuMemPoolDestroy, hipMemPoolDestroy)
TWIN(cuMemPoolSetAttribute, hipMemPoolSetAttribute)
TWIN(cuMemPoolGetAttribute, hipMemPoolGetAttribute)
TWIN(cuMemPoolTrimTo, hipMemPoolTrimTo)
TWIN(cuMemAllocFromPoolAsync, hipMallocFromPoolAsync)
TWIN(cuMemFreeAsync, hipFreeAsync)
TWIN(cuMemGetAllocationGranularity, hipMemGetAllocationGranularity)
TWIN(cuMemRelease, hipMemRelease)
TWIN(cuMemAddressReserve, hipMemAddressReserve)
TWIN(cuMemAddressFree, hipMemAddressFree)
TWIN(cuMemUnmap, hipMemUnmap)
TWIN(cuMemSetAccess, hipMemSetAccess)
TWIN(cuStreamIsCapturing, hipStreamIsCapturing)
TWIN(cuIpcGetMemHandle, hipIpcGetMemHandle)
TWIN(cuIpcCloseMemHandle, hipIpcCloseMemHandle)
TWIN(cuMemExportToShareableHandle, hipMemExportToShareableHandle)
TWIN(cuMemImportFromShareableHandle, hipMemImportFromShareableHandle)
TWIN(cuExternalMemoryGetMappedBuffer, hipExternalMemoryGetMappedBuffer)
TWIN(cuDestroyExternalMemory, hipDestroyExternalMemory)
TWIN(cuMemPoolSetAccess, hipMemPoolSetAccess)

int cuInit(unsigned /*flags*/) {
  int count = 0;
  return hip("hipGetDeviceCount", &count);
}
// ROCm 5 stands for a driver that is too old.
int cuDriverGetVersion(int* version) {
  const int code = hip("hipRuntimeGetVersion", version);
  *version = *version < 60000000 ? 11080 : 13000;
  return code;
}
int cuGetErrorName(int code, const char** name) {
  *name = hip<const char*>("hipGetErrorName", code);
  return 0;
}

int cuDeviceGetCount(int* count) { return hip("hipGetDeviceCount", count); }
int cuDeviceGet(int* device, int ordinal) { return hip("hipDeviceGet", device, ordinal); }
int cuDeviceGetName(char* name, int size, int device) {
  return hip("hipDeviceGetName", name, size, device);
}
int cuDeviceGetAttribute(int* value, int attribute, int device) {
  const auto get = [&](int twin) { return hip("hipDeviceGetAttribute", value, twin, device); };
  switch (attribute) {
    case cuda::kAttributeConcurrentManagedAccess:
      return get(sim::hipDeviceAttributeConcurrentManagedAccess);
    case cuda::kAttributeMemoryPools:
      return get(sim::hipDeviceAttributeMemoryPoolsSupported);
    case cuda::kAttributeVirtualMemory:
    case cuda::kAttributePageDescriptors:
    case cuda::kAttributePageRdma:
      return get(sim::hipDeviceAttributeVirtualMemoryManagementSupported);
    default:
      return sim::hipErrorInvalidValue;
  }
}

int cuDevicePrimaryCtxRetain(Word* context, int device) {
  *context = device + 1;
  return 0;
}
int cuCtxGetCurrent(Word* context) {
  *context = depth == 0 ? 0 : contexts.at(depth - 1);
  return 0;
}
int cuCtxPushCurrent_v2(Word context) {
  contexts.at(depth++) = context;
  return 0;
}
int cuCtxPopCurrent_v2(Word* context) {
  if (depth == 0) return cuda::kErrorInvalidContext;
  *context = contexts.at(--depth);
  return 0;
}
int cuCtxSetCurrent(Word context) {
  if (depth != 0) --depth;
  return context != 0 ? cuCtxPushCurrent_v2(context) : 0;
}

int cuCtxGetDevice(int* device) { return in_context("hipGetDevice", device); }
int cuCtxGetId(Word context, Word* id) {
  *id = context;
  return 0;
}
int cuStreamGetGreenCtx(void* /*stream*/, Word* green) {
  *green = contexts.at(depth - 1) >= kGreenContext ? contexts.at(depth - 1) : 0;
  return 0;
}
int cuCtxSynchronize() {
  const int code = in_context("hipDeviceSynchronize");
  if (code == 0 && contexts.at(depth - 1) >= kOtherContext) ++waits_in_other_contexts;
  return code;
}
int simulated_waits_in_other_contexts() { return waits_in_other_contexts.exchange(0); }
void simulated_destroy_context(Word context) { destroyed_context = context; }

int cuStreamGetId(void* stream, Word* id) {
  int capturing = 0;
  const int code = in_context("hipStreamIsCapturing", stream, &capturing);
  if (capturing != 0) return sim::hipErrorStreamCaptureUnsupported;
  return code != 0 ? code : in_context("hipStreamGetId", stream, id);
}
int cuMemcpyAsync(void* target, const void* source, size_t size, void* stream) {
  return in_context("hipMemcpyAsync", target, source, size, sim::hipMemcpyDefault, stream);
}
int cuMemPrefetchAsync_v2(void* pointer, size_t size, sim::hipMemLocation location,
                          unsigned /*flags*/, void* stream) {
  return in_context("hipMemPrefetchAsync", pointer, size, location.id, stream);
}
int cuPointerGetAttributes(unsigned count, const int* wanted, int** values, void* pointer) {
  sim::hipPointerAttribute_t found{};
  const int code = in_context("hipPointerGetAttributes", &found, pointer);
  const int type = found.isManaged != 0 ? cuda::kMemoryDevice : int{found.type};
  for (unsigned i = 0; i < count; ++i) {
    if (wanted[i] == cuda::kPointerMemoryType) *values[i] = type;
    if (wanted[i] == cuda::kPointerIsManaged) *values[i] = found.isManaged;
    if (wanted[i] == cuda::kPointerDeviceOrdinal) *values[i] = found.device;
  }
  return code;
}

// Unlike HIP's, CUDA's pools never follow an event from before the free.
int cuMemPoolCreate(void** pool, const void* properties) {
  int32_t follows = 0;
  const int code = in_context("hipMemPoolCreate", pool, properties);
  return code != 0 ? code
                   : hip("hipMemPoolSetAttribute", *pool,
                         sim::hipMemPoolReuseFollowEventDependencies, &follows);
}
int cuMemCreate(void** page, size_t size, const cuda::PageProperties* properties, Word flags) {
  if (refuses_rdma && properties->rdma_capable != 0) return sim::hipErrorUnknown;
  const int code = in_context("hipMemCreate", page, size, properties, flags);
  if (code == 0 && properties->rdma_capable == 0) ++pages_without_rdma;
  return code;
}
int simulated_pages_without_rdma() { return pages_without_rdma.exchange(0); }
void simulated_refuse_rdma(bool refuses) { refuses_rdma = refuses; }
// Unlike HIP, CUDA says so if mapping fails.
int cuMemMap(void* pointer, size_t size, size_t offset, void* page, Word flags) {
  sim::hipPointerAttribute_t found{};
  int code = in_context("hipMemMap", pointer, size, offset, page, flags);
  if (code == 0) code = hip("hipPointerGetAttributes", &found, pointer);
  const bool mapped = found.type == sim::hipMemoryTypeDevice;
  return code != 0 || mapped ? code : sim::hipErrorUnknown;
}

int cuDeviceGetUuid_v2(void* uuid, int device) { return hip("hipDeviceGetUuid", uuid, device); }
int cuIpcOpenMemHandle_v2(void** pointer, sim::hipIpcMemHandle_t handle, unsigned flags) {
  return in_context("hipIpcOpenMemHandle", pointer, handle, flags);
}
// Unlike HIP, CUDA takes the descriptor over.
int cuImportExternalMemory(void** memory, const sim::hipExternalMemoryHandleDesc* description) {
  const int code = in_context("hipImportExternalMemory", memory, description);
  if (code == 0) close(description->handle[0]);
  return code;
}
int cuDeviceCanAccessPeer(int* possible, int device, int peer) {
  return hip("hipDeviceCanAccessPeer", possible, device, peer);
}
int cuCtxEnablePeerAccess(Word context, unsigned flags) {
  return in_context("hipDeviceEnablePeerAccess", static_cast<int>(context - 1), flags);
}

}  // extern "C"
