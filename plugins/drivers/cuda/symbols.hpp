// What the driver needs of libcuda.so.1, as CUDA 12 and 13 define it.
#pragma once

#include "gpu/abi.hpp"

// X(need, symbol, function): `shared` is a gpu::Calls, and `own` a cuda::Calls. The names are the
// library's own, which cuda.h hides behind macros; all of them use the legacy null stream.
#define LAMINA_CUDA_SYMBOLS(X)                                                  \
  X(kProbe, cuDriverGetVersion, shared.version)                                 \
  X(kProbe, cuDeviceGetCount, shared.device_count)                              \
  X(kProbe, cuInit, own.initialize)                                             \
  X(kProbe, cuGetErrorName, own.error_name)                                     \
  X(kRequired, cuDeviceGetAttribute, shared.device_attribute)                   \
  X(kRequired, cuDeviceGetName, shared.device_name)                             \
  X(kRequired, cuMemGetInfo_v2, shared.memory_info)                             \
  X(kRequired, cuCtxSynchronize, shared.device_synchronize)                     \
  X(kRequired, cuThreadExchangeStreamCaptureMode, shared.exchange_capture_mode) \
  X(kRequired, cuMemAlloc_v2, shared.device_allocate)                           \
  X(kRequired, cuMemFree_v2, shared.device_free)                                \
  X(kRequired, cuMemAllocManaged, shared.managed_allocate)                      \
  X(kRequired, cuMemPrefetchAsync, shared.prefetch)                             \
  X(kRequired, cuMemHostAlloc, shared.host_allocate)                            \
  X(kRequired, cuMemFreeHost, shared.host_free)                                 \
  X(kRequired, cuMemHostRegister_v2, shared.host_register)                      \
  X(kRequired, cuMemHostUnregister, shared.host_unregister)                     \
  X(kRequired, cuMemHostGetDevicePointer_v2, shared.host_device_pointer)        \
  X(kRequired, cuMemsetD8Async, shared.fill8)                                   \
  X(kRequired, cuMemsetD16Async, shared.fill16)                                 \
  X(kRequired, cuMemsetD32Async, shared.fill32)                                 \
  X(kRequired, cuStreamCreate, shared.stream_create)                            \
  X(kRequired, cuStreamDestroy_v2, shared.stream_destroy)                       \
  X(kRequired, cuStreamQuery, shared.stream_query)                              \
  X(kRequired, cuStreamSynchronize, shared.stream_synchronize)                  \
  X(kRequired, cuStreamWaitEvent, shared.stream_wait_event)                     \
  X(kRequired, cuLaunchHostFunc, shared.launch_host_function)                   \
  X(kRequired, cuEventCreate, shared.event_create)                              \
  X(kRequired, cuEventDestroy_v2, shared.event_destroy)                         \
  X(kRequired, cuEventRecord, shared.event_record)                              \
  X(kRequired, cuEventQuery, shared.event_query)                                \
  X(kRequired, cuEventSynchronize, shared.event_synchronize)                    \
  X(kRequired, cuDeviceGet, own.get_device)                                     \
  X(kRequired, cuDevicePrimaryCtxRetain, own.retain_primary_context)            \
  X(kRequired, cuCtxGetCurrent, own.current_context)                            \
  X(kRequired, cuCtxPushCurrent_v2, own.push_context)                           \
  X(kRequired, cuCtxPopCurrent_v2, own.pop_context)                             \
  X(kRequired, cuStreamGetId, own.stream_id)                                    \
  X(kRequired, cuStreamIsCapturing, shared.stream_is_capturing)                 \
  X(kRequired, cuMemcpyAsync, own.copy)                                         \
  X(kRequired, cuPointerGetAttributes, own.pointer_attributes)                  \
  X(kOptional, cuMemPoolCreate, shared.pool_create)                             \
  X(kOptional, cuMemPoolDestroy, shared.pool_destroy)                           \
  X(kOptional, cuMemPoolSetAttribute, shared.pool_set_attribute)                \
  X(kOptional, cuMemPoolGetAttribute, shared.pool_get_attribute)                \
  X(kOptional, cuMemPoolTrimTo, shared.pool_trim)                               \
  X(kOptional, cuMemAllocFromPoolAsync, shared.pool_allocate)                   \
  X(kOptional, cuMemFreeAsync, shared.pool_free)                                \
  X(kOptional, cuMemGetAllocationGranularity, shared.page_granularity)          \
  X(kOptional, cuMemCreate, shared.page_create)                                 \
  X(kOptional, cuMemRelease, shared.page_release)                               \
  X(kOptional, cuMemAddressReserve, shared.address_reserve)                     \
  X(kOptional, cuMemAddressFree, shared.address_free)                           \
  X(kOptional, cuMemMap, shared.map)                                            \
  X(kOptional, cuMemUnmap, shared.unmap)                                        \
  X(kOptional, cuMemSetAccess, shared.set_access)                               \
  X(kOptional, cuDeviceGetUuid_v2, shared.device_uuid)                          \
  X(kOptional, cuIpcGetMemHandle, shared.ipc_export)                            \
  X(kOptional, cuIpcOpenMemHandle_v2, shared.ipc_open)                          \
  X(kOptional, cuIpcCloseMemHandle, shared.ipc_close)                           \
  X(kOptional, cuMemExportToShareableHandle, shared.page_export)                \
  X(kOptional, cuMemImportFromShareableHandle, shared.page_import)              \
  X(kOptional, cuImportExternalMemory, shared.external_import)                  \
  X(kOptional, cuExternalMemoryGetMappedBuffer, shared.external_map)            \
  X(kOptional, cuDestroyExternalMemory, shared.external_destroy)                \
  X(kOptional, cuDeviceCanAccessPeer, shared.can_access_peer)                   \
  X(kOptional, cuMemPoolSetAccess, shared.pool_set_access)                      \
  X(kRequired, cuCtxGetDevice, own.context_device)                              \
  X(kRequired, cuCtxGetId, own.context_id)                                      \
  X(kOptional, cuStreamGetGreenCtx, own.green_context)                          \
  X(kOptional, cuCtxRecordEvent, own.record_context_event)                      \
  X(kOptional, cuLibraryLoadData, own.load_library)                             \
  X(kOptional, cuLibraryUnload, own.unload_library)                             \
  X(kOptional, cuLibraryGetKernel, own.find_kernel)                             \
  X(kOptional, cuKernelGetFunction, own.load_kernel)                            \
  X(kOptional, cuLaunchKernel, own.launch_kernel)                               \
  X(kOptional, cuCtxEnablePeerAccess, own.enable_peer_access)

namespace lamina::cuda {

inline constexpr int kErrorStubLibrary = 34;
inline constexpr int kErrorInvalidContext = 201;
inline constexpr int kErrorContextIsDestroyed = 709;
inline constexpr int kAttributeConcurrentManagedAccess = 89;
inline constexpr int kAttributeVirtualMemory = 102;
inline constexpr int kAttributePageDescriptors = 103;
inline constexpr int kAttributePageRdma = 110;
inline constexpr int kAttributeMemoryPools = 115;
inline constexpr int kPointerMemoryType = 2;
inline constexpr int kPointerIsManaged = 8;
inline constexpr int kPointerDeviceOrdinal = 9;
inline constexpr int kMemoryHost = 1;
inline constexpr int kMemoryDevice = 2;

struct Calls {
  gpu::Function<unsigned> initialize;
  gpu::Function<int, const char**> error_name;
  gpu::Function<int*, int> get_device;
  gpu::Function<void**, int> retain_primary_context;
  gpu::Function<void**> current_context;
  gpu::Function<void*> push_context;
  gpu::Function<void**> pop_context;
  gpu::Function<void*, uint64_t*> stream_id;
  gpu::Function<int*> context_device;
  gpu::Function<void*, uint64_t*> context_id;
  gpu::Function<void*, void**> green_context;
  gpu::Function<void*, void*> record_context_event;  // from CUDA 12.5
  gpu::Function<void*, const void*, size_t, void*> copy;
  gpu::Function<unsigned, int*, void**, void*> pointer_attributes;
  gpu::Function<void*, unsigned> enable_peer_access;
  gpu::Function<void**, const void*, int*, void**, unsigned, int*, void**, unsigned> load_library;
  gpu::Function<void*> unload_library;
  gpu::Function<void**, void*, const char*> find_kernel;
  gpu::Function<void**, void*> load_kernel;
  gpu::Function<void*, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, void*,
                void**, void**>
      launch_kernel;
};

}  // namespace lamina::cuda
