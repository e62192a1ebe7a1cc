// What the driver needs of libamdhip64, as ROCm 6 and 7 define it.
#pragma once

#include "gpu/abi.hpp"

// X(need, symbol, function): `shared` is a gpu::Calls, and `own` a hip::Calls.
#define LAMINA_HIP_SYMBOLS(X)                                                    \
  X(kProbe, hipRuntimeGetVersion, shared.version)                                \
  X(kProbe, hipGetDeviceCount, shared.device_count)                              \
  X(kProbe, hipGetErrorName, own.error_name)                                     \
  X(kProbe, hipGetLastError, own.last_error)                                     \
  X(kRequired, hipDeviceGetAttribute, shared.device_attribute)                   \
  X(kRequired, hipDeviceGetName, shared.device_name)                             \
  X(kRequired, hipMemGetInfo, shared.memory_info)                                \
  X(kRequired, hipDeviceSynchronize, shared.device_synchronize)                  \
  X(kRequired, hipThreadExchangeStreamCaptureMode, shared.exchange_capture_mode) \
  X(kRequired, hipMalloc, shared.device_allocate)                                \
  X(kRequired, hipFree, shared.device_free)                                      \
  X(kRequired, hipMallocManaged, shared.managed_allocate)                        \
  X(kRequired, hipMemPrefetchAsync, shared.prefetch)                             \
  X(kRequired, hipHostMalloc, shared.host_allocate)                              \
  X(kRequired, hipHostFree, shared.host_free)                                    \
  X(kRequired, hipHostRegister, shared.host_register)                            \
  X(kRequired, hipHostUnregister, shared.host_unregister)                        \
  X(kRequired, hipHostGetDevicePointer, shared.host_device_pointer)              \
  X(kRequired, hipMemsetD8Async, shared.fill8)                                   \
  X(kRequired, hipMemsetD16Async, shared.fill16)                                 \
  X(kRequired, hipMemsetD32Async, shared.fill32)                                 \
  X(kRequired, hipStreamCreateWithFlags, shared.stream_create)                   \
  X(kRequired, hipStreamDestroy, shared.stream_destroy)                          \
  X(kRequired, hipStreamQuery, shared.stream_query)                              \
  X(kRequired, hipStreamSynchronize, shared.stream_synchronize)                  \
  X(kRequired, hipStreamIsCapturing, shared.stream_is_capturing)                 \
  X(kRequired, hipStreamWaitEvent, shared.stream_wait_event)                     \
  X(kRequired, hipLaunchHostFunc, shared.launch_host_function)                   \
  X(kRequired, hipEventCreateWithFlags, shared.event_create)                     \
  X(kRequired, hipEventDestroy, shared.event_destroy)                            \
  X(kRequired, hipEventRecord, shared.event_record)                              \
  X(kRequired, hipEventQuery, shared.event_query)                                \
  X(kRequired, hipEventSynchronize, shared.event_synchronize)                    \
  X(kRequired, hipGetDevice, own.get_device)                                     \
  X(kRequired, hipSetDevice, own.set_device)                                     \
  X(kRequired, hipMemcpyAsync, own.copy)                                         \
  X(kRequired, hipPointerGetAttributes, own.pointer_attributes)                  \
  X(kOptional, hipMemPoolCreate, shared.pool_create)                             \
  X(kOptional, hipMemPoolDestroy, shared.pool_destroy)                           \
  X(kOptional, hipMemPoolSetAttribute, shared.pool_set_attribute)                \
  X(kOptional, hipMemPoolGetAttribute, shared.pool_get_attribute)                \
  X(kOptional, hipMemPoolTrimTo, shared.pool_trim)                               \
  X(kOptional, hipMallocFromPoolAsync, shared.pool_allocate)                     \
  X(kOptional, hipFreeAsync, shared.pool_free)                                   \
  X(kOptional, hipMemGetAllocationGranularity, shared.page_granularity)          \
  X(kOptional, hipMemCreate, shared.page_create)                                 \
  X(kOptional, hipMemRelease, shared.page_release)                               \
  X(kOptional, hipMemAddressReserve, shared.address_reserve)                     \
  X(kOptional, hipMemAddressFree, shared.address_free)                           \
  X(kOptional, hipMemMap, shared.map)                                            \
  X(kOptional, hipMemUnmap, shared.unmap)                                        \
  X(kOptional, hipMemSetAccess, shared.set_access)                               \
  X(kOptional, hipDeviceGetUuid, shared.device_uuid)                             \
  X(kOptional, hipIpcGetMemHandle, shared.ipc_export)                            \
  X(kOptional, hipIpcOpenMemHandle, shared.ipc_open)                             \
  X(kOptional, hipIpcCloseMemHandle, shared.ipc_close)                           \
  X(kOptional, hipMemExportToShareableHandle, shared.page_export)                \
  X(kOptional, hipMemImportFromShareableHandle, shared.page_import)              \
  X(kOptional, hipImportExternalMemory, shared.external_import)                  \
  X(kOptional, hipExternalMemoryGetMappedBuffer, shared.external_map)            \
  X(kOptional, hipDestroyExternalMemory, shared.external_destroy)                \
  X(kOptional, hipDeviceCanAccessPeer, shared.can_access_peer)                   \
  X(kOptional, hipMemPoolSetAccess, shared.pool_set_access)                      \
  X(kOptional, hipDeviceEnablePeerAccess, own.enable_peer_access)

// ROCr lies beneath HIP, and its symbols are found through HIP's library. Only workarounds call it.
#define LAMINA_ROCR_SYMBOLS(X)                                     \
  X(kOptional, hsa_init, rocr.initialize)                          \
  X(kOptional, hsa_amd_vmem_retain_alloc_handle, rocr.retain_page) \
  X(kOptional, hsa_amd_vmem_handle_release, rocr.release_page)

namespace lamina::hip {

inline constexpr int kAttributeConcurrentManagedAccess = 9;
inline constexpr int kAttributeIntegrated = 16;
inline constexpr int kAttributeMemoryPools = 88;
inline constexpr int kAttributeVirtualMemory = 89;
inline constexpr int kMemoryHost = 1;
inline constexpr int kMemoryDevice = 2;
inline constexpr int kMemoryManaged = 3;
inline constexpr int kCopyDefault = 4;

struct PointerAttributes {
  int type;
  int device;
  void* device_pointer;
  void* host_pointer;
  int is_managed;
  unsigned allocation_flags;
};

struct Calls {
  Symbol<const char*, int> error_name;
  gpu::Function<> last_error;
  gpu::Function<int*> get_device;
  gpu::Function<int> set_device;
  gpu::Function<void*, const void*, size_t, int, void*> copy;
  gpu::Function<PointerAttributes*, const void*> pointer_attributes;
  gpu::Function<int, unsigned> enable_peer_access;
};

// Each returns 0 on success.
struct RocrCalls {
  gpu::Function<> initialize;
  gpu::Function<uint64_t*, void*> retain_page;
  gpu::Function<uint64_t> release_page;
};

}  // namespace lamina::hip
