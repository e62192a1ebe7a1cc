// The part of HIP that the simulator implements, with the layouts of ROCm 6 and 7.
//
// These declarations share nothing with the `hip` plugin's, so that one mistake cannot hide in
// both.
#pragma once

#include <cstddef>
#include <cstdint>

// A HIP function of a lamina::sim::Library: LAMINA_SIM_HIP(simulator, hipSetDevice)(1).
#define LAMINA_SIM_HIP(library, name) \
  (library).template function<decltype(::lamina::sim::name)>(#name)

namespace lamina::sim {

using hipError_t = int;
constexpr hipError_t hipSuccess = 0;
constexpr hipError_t hipErrorInvalidValue = 1;
constexpr hipError_t hipErrorOutOfMemory = 2;
constexpr hipError_t hipErrorNotInitialized = 3;
constexpr hipError_t hipErrorDeinitialized = 4;
constexpr hipError_t hipErrorNoDevice = 100;
constexpr hipError_t hipErrorInvalidDevice = 101;
constexpr hipError_t hipErrorInvalidContext = 201;
constexpr hipError_t hipErrorInvalidHandle = 400;
constexpr hipError_t hipErrorIllegalState = 401;
constexpr hipError_t hipErrorNotFound = 500;
constexpr hipError_t hipErrorNotReady = 600;
constexpr hipError_t hipErrorIllegalAddress = 700;
constexpr hipError_t hipErrorPeerAccessAlreadyEnabled = 704;
constexpr hipError_t hipErrorContextIsDestroyed = 709;
constexpr hipError_t hipErrorHostMemoryAlreadyRegistered = 712;
constexpr hipError_t hipErrorHostMemoryNotRegistered = 713;
constexpr hipError_t hipErrorNotSupported = 801;
constexpr hipError_t hipErrorStreamCaptureUnsupported = 900;
constexpr hipError_t hipErrorStreamCaptureInvalidated = 901;
constexpr hipError_t hipErrorStreamCaptureIsolation = 905;
constexpr hipError_t hipErrorStreamCaptureImplicit = 906;
constexpr hipError_t hipErrorCapturedEvent = 907;
constexpr hipError_t hipErrorUnknown = 999;

using hipStream_t = void*;
using hipEvent_t = void*;
using hipMemPool_t = void*;
using hipGraph_t = void*;
using hipGraphExec_t = void*;
using hipMemGenericAllocationHandle_t = void*;
using hipExternalMemory_t = void*;

inline void* const hipStreamPerThread = reinterpret_cast<void*>(2);
constexpr unsigned hipStreamNonBlocking = 1;
constexpr unsigned hipEventDisableTiming = 2;
constexpr unsigned hipHostMallocPortable = 1;
constexpr unsigned hipHostMallocMapped = 2;
constexpr unsigned hipHostMallocWriteCombined = 4;
constexpr unsigned hipHostMallocNumaUser = 1U << 29;
constexpr unsigned hipHostMallocCoherent = 1U << 30;
constexpr unsigned hipHostMallocNonCoherent = 1U << 31;
constexpr unsigned hipMemAttachGlobal = 1;
constexpr unsigned hipMemAttachHost = 2;
constexpr int hipCpuDeviceId = -1;
constexpr int hipMemAllocationTypePinned = 1;
constexpr int hipMemLocationTypeDevice = 1;
constexpr int hipMemAccessFlagsProtReadWrite = 3;
constexpr int hipMemHandleTypePosixFileDescriptor = 1;
constexpr int hipExternalMemoryHandleTypeOpaqueFd = 1;
constexpr unsigned hipExternalMemoryDedicated = 1;
constexpr unsigned hipIpcMemLazyEnablePeerAccess = 1;

enum hipDeviceAttribute_t : int {
  hipDeviceAttributeCanMapHostMemory = 3,
  hipDeviceAttributeConcurrentManagedAccess = 9,
  hipDeviceAttributeIntegrated = 16,
  hipDeviceAttributeManagedMemory = 24,
  hipDeviceAttributePageableMemoryAccess = 65,
  hipDeviceAttributeMemoryPoolsSupported = 88,
  hipDeviceAttributeVirtualMemoryManagementSupported = 89,
};
enum hipMemoryType : int {
  hipMemoryTypeUnregistered,
  hipMemoryTypeHost,
  hipMemoryTypeDevice,
  hipMemoryTypeManaged,
};
enum hipMemcpyKind : int {
  hipMemcpyHostToHost,
  hipMemcpyHostToDevice,
  hipMemcpyDeviceToHost,
  hipMemcpyDeviceToDevice,
  hipMemcpyDefault,
};
enum hipMemPoolAttr : int {
  hipMemPoolReuseFollowEventDependencies = 1,
  hipMemPoolReuseAllowOpportunistic,
  hipMemPoolReuseAllowInternalDependencies,
  hipMemPoolAttrReleaseThreshold,
  hipMemPoolAttrReservedMemCurrent,
  hipMemPoolAttrReservedMemHigh,
  hipMemPoolAttrUsedMemCurrent,
  hipMemPoolAttrUsedMemHigh,
};
enum hipStreamCaptureMode : int {
  hipStreamCaptureModeGlobal,
  hipStreamCaptureModeThreadLocal,
  hipStreamCaptureModeRelaxed,
};
enum hipStreamCaptureStatus : int {
  hipStreamCaptureStatusNone,
  hipStreamCaptureStatusActive,
  hipStreamCaptureStatusInvalidated,
};

struct hipMemLocation {
  int type;
  int id;
};
struct hipMemAccessDesc {
  hipMemLocation location;
  int flags;
};
struct hipMemAllocationProp {
  int type;
  int requestedHandleType;
  hipMemLocation location;
  void* win32HandleMetaData;
  uint32_t allocFlags;
};
struct hipMemPoolProps {
  int allocType;
  int handleTypes;
  hipMemLocation location;
  void* win32SecurityAttributes;
  size_t maxSize;
  unsigned char reserved[56];
};
struct hipPointerAttribute_t {
  hipMemoryType type;
  int device;
  void* devicePointer;
  void* hostPointer;
  int isManaged;
  unsigned allocationFlags;
};
struct hipUUID {
  char bytes[16];
};
struct hipIpcMemHandle_t {
  char reserved[64];
};
struct hipExternalMemoryHandleDesc {
  int type;
  alignas(void*) int handle[4];  // a union, which starts with the descriptor
  unsigned long long size;
  unsigned flags;
  unsigned reserved[16];
};
struct hipExternalMemoryBufferDesc {
  unsigned long long offset;
  unsigned long long size;
  unsigned flags;
  unsigned reserved[16];
};
static_assert(sizeof(hipMemAccessDesc) == 12 && sizeof(hipMemAllocationProp) == 32 &&
              sizeof(hipMemPoolProps) == 88 && sizeof(hipPointerAttribute_t) == 32);

#pragma GCC visibility push(default)
extern "C" {

hipError_t hipInit(unsigned flags);
hipError_t hipRuntimeGetVersion(int* version);
hipError_t hipDriverGetVersion(int* version);
hipError_t hipGetLastError();
hipError_t hipExtGetLastError();
hipError_t hipPeekAtLastError();
const char* hipGetErrorName(hipError_t error);
const char* hipGetErrorString(hipError_t error);
hipError_t hipGetDeviceCount(int* count);
hipError_t hipGetDevice(int* device);
hipError_t hipSetDevice(int device);
hipError_t hipDeviceGet(int* device, int ordinal);
hipError_t hipDeviceGetName(char* name, int capacity, int device);
hipError_t hipDeviceGetAttribute(int* value, hipDeviceAttribute_t attribute, int device);
hipError_t hipDeviceTotalMem(size_t* bytes, int device);
hipError_t hipMemGetInfo(size_t* free, size_t* total);
hipError_t hipDeviceSynchronize();

hipError_t hipMalloc(void** pointer, size_t size);
hipError_t hipFree(void* pointer);
hipError_t hipHostMalloc(void** pointer, size_t size, unsigned flags);
hipError_t hipHostFree(void* pointer);
hipError_t hipMallocManaged(void** pointer, size_t size, unsigned flags);
hipError_t hipHostRegister(void* pointer, size_t size, unsigned flags);
hipError_t hipHostUnregister(void* pointer);
hipError_t hipHostGetDevicePointer(void** device_pointer, void* host_pointer, unsigned flags);
hipError_t hipPointerGetAttributes(hipPointerAttribute_t* attributes, const void* pointer);
hipError_t hipMemGetAddressRange(void** base, size_t* size, void* pointer);

hipError_t hipMemcpy(void* target, const void* source, size_t size, hipMemcpyKind kind);
hipError_t hipMemcpyAsync(void* target, const void* source, size_t size, hipMemcpyKind kind,
                          hipStream_t stream);
hipError_t hipMemset(void* target, int value, size_t size);
hipError_t hipMemsetAsync(void* target, int value, size_t size, hipStream_t stream);
hipError_t hipMemsetD8Async(void* target, unsigned char value, size_t count, hipStream_t stream);
hipError_t hipMemsetD16Async(void* target, unsigned short value, size_t count, hipStream_t stream);
hipError_t hipMemsetD32Async(void* target, int value, size_t count, hipStream_t stream);
hipError_t hipMemPrefetchAsync(const void* pointer, size_t size, int device, hipStream_t stream);

hipError_t hipStreamCreate(hipStream_t* stream);
hipError_t hipStreamCreateWithFlags(hipStream_t* stream, unsigned flags);
hipError_t hipStreamDestroy(hipStream_t stream);
hipError_t hipStreamQuery(hipStream_t stream);
hipError_t hipStreamSynchronize(hipStream_t stream);
hipError_t hipStreamGetDevice(hipStream_t stream, int* device);
hipError_t hipStreamGetId(hipStream_t stream, unsigned long long* id);
hipError_t hipStreamWaitEvent(hipStream_t stream, hipEvent_t event, unsigned flags);
hipError_t hipLaunchHostFunc(hipStream_t stream, void (*function)(void*), void* user);
hipError_t hipEventCreate(hipEvent_t* event);
hipError_t hipEventCreateWithFlags(hipEvent_t* event, unsigned flags);
hipError_t hipEventDestroy(hipEvent_t event);
hipError_t hipEventRecord(hipEvent_t event, hipStream_t stream);
hipError_t hipEventQuery(hipEvent_t event);
hipError_t hipEventSynchronize(hipEvent_t event);

hipError_t hipThreadExchangeStreamCaptureMode(hipStreamCaptureMode* mode);
hipError_t hipStreamBeginCapture(hipStream_t stream, hipStreamCaptureMode mode);
hipError_t hipStreamEndCapture(hipStream_t stream, hipGraph_t* graph);
hipError_t hipStreamIsCapturing(hipStream_t stream, hipStreamCaptureStatus* status);
hipError_t hipGraphInstantiate(hipGraphExec_t* executable, hipGraph_t graph, void** error_node,
                               char* log, size_t log_size);
hipError_t hipGraphInstantiateWithFlags(hipGraphExec_t* executable, hipGraph_t graph,
                                        unsigned long long flags);
hipError_t hipGraphLaunch(hipGraphExec_t executable, hipStream_t stream);
hipError_t hipGraphDestroy(hipGraph_t graph);
hipError_t hipGraphExecDestroy(hipGraphExec_t executable);

hipError_t hipMemPoolCreate(hipMemPool_t* pool, const hipMemPoolProps* properties);
hipError_t hipMemPoolDestroy(hipMemPool_t pool);
hipError_t hipDeviceGetDefaultMemPool(hipMemPool_t* pool, int device);
hipError_t hipMemPoolSetAttribute(hipMemPool_t pool, hipMemPoolAttr attribute, void* value);
hipError_t hipMemPoolGetAttribute(hipMemPool_t pool, hipMemPoolAttr attribute, void* value);
hipError_t hipMemPoolTrimTo(hipMemPool_t pool, size_t bytes_to_keep);
hipError_t hipMallocAsync(void** pointer, size_t size, hipStream_t stream);
hipError_t hipMallocFromPoolAsync(void** pointer, size_t size, hipMemPool_t pool,
                                  hipStream_t stream);
hipError_t hipFreeAsync(void* pointer, hipStream_t stream);

hipError_t hipMemGetAllocationGranularity(size_t* granularity,
                                          const hipMemAllocationProp* properties, int option);
hipError_t hipMemAddressReserve(void** pointer, size_t size, size_t alignment, void* hint,
                                unsigned long long flags);
hipError_t hipMemAddressFree(void* pointer, size_t size);
hipError_t hipMemCreate(hipMemGenericAllocationHandle_t* page, size_t size,
                        const hipMemAllocationProp* properties, unsigned long long flags);
hipError_t hipMemRelease(hipMemGenericAllocationHandle_t page);
hipError_t hipMemMap(void* pointer, size_t size, size_t offset,
                     hipMemGenericAllocationHandle_t page, unsigned long long flags);
hipError_t hipMemUnmap(void* pointer, size_t size);
hipError_t hipMemSetAccess(void* pointer, size_t size, const hipMemAccessDesc* access,
                           size_t count);

hipError_t hipDeviceGetUuid(hipUUID* uuid, int device);
hipError_t hipIpcGetMemHandle(hipIpcMemHandle_t* handle, void* pointer);
hipError_t hipIpcOpenMemHandle(void** pointer, hipIpcMemHandle_t handle, unsigned flags);
hipError_t hipIpcCloseMemHandle(void* pointer);
hipError_t hipMemExportToShareableHandle(void* descriptor, hipMemGenericAllocationHandle_t page,
                                         int type, unsigned long long flags);
hipError_t hipMemImportFromShareableHandle(hipMemGenericAllocationHandle_t* page, void* descriptor,
                                           int type);
hipError_t hipImportExternalMemory(hipExternalMemory_t* memory,
                                   const hipExternalMemoryHandleDesc* description);
hipError_t hipExternalMemoryGetMappedBuffer(void** pointer, hipExternalMemory_t memory,
                                            const hipExternalMemoryBufferDesc* description);
hipError_t hipDestroyExternalMemory(hipExternalMemory_t memory);

hipError_t hipDeviceCanAccessPeer(int* possible, int device, int peer);
hipError_t hipDeviceEnablePeerAccess(int peer, unsigned flags);
hipError_t hipMemPoolSetAccess(hipMemPool_t pool, const hipMemAccessDesc* access, size_t count);

}  // extern "C"
#pragma GCC visibility pop

}  // namespace lamina::sim
