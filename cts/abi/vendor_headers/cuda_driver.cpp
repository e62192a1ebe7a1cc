// Builds and succeeds only if the `cuda` driver's declarations match the toolkit's cuda.h.

// Makes the header declare each function under the name that the library exports.
#define __CUDA_API_VERSION_INTERNAL
#include <cuda.h>

#include "cuda/symbols.hpp"
#include "same_abi.hpp"

using namespace lamina;

extern gpu::Calls shared;
extern cuda::Calls own;
LAMINA_CUDA_SYMBOLS(SAME_SYMBOL)

SAME_VALUE(gpu::kSuccess, CUDA_SUCCESS);
SAME_VALUE(gpu::kErrorInvalidValue, CUDA_ERROR_INVALID_VALUE);
SAME_VALUE(gpu::kErrorOutOfMemory, CUDA_ERROR_OUT_OF_MEMORY);
SAME_VALUE(gpu::kErrorNoDevice, CUDA_ERROR_NO_DEVICE);
SAME_VALUE(gpu::kErrorNotReady, CUDA_ERROR_NOT_READY);
SAME_VALUE(gpu::kErrorAlreadyRegistered, CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED);
SAME_VALUE(gpu::kErrorNotSupported, CUDA_ERROR_NOT_SUPPORTED);
SAME_VALUE(gpu::kErrorCaptureUnsupported, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
SAME_VALUE(gpu::kHostPortable, CU_MEMHOSTALLOC_PORTABLE);
SAME_VALUE(gpu::kHostPortable, CU_MEMHOSTREGISTER_PORTABLE);
SAME_VALUE(gpu::kHostMapped, CU_MEMHOSTALLOC_DEVICEMAP);
SAME_VALUE(gpu::kHostMapped, CU_MEMHOSTREGISTER_DEVICEMAP);
SAME_VALUE(gpu::kHostWriteCombined, CU_MEMHOSTALLOC_WRITECOMBINED);
SAME_VALUE(gpu::kAttachGlobal, CU_MEM_ATTACH_GLOBAL);
SAME_VALUE(gpu::kStreamNonBlocking, CU_STREAM_NON_BLOCKING);
SAME_VALUE(gpu::kEventDisableTiming, CU_EVENT_DISABLE_TIMING);
SAME_VALUE(gpu::kCaptureStatusNone, CU_STREAM_CAPTURE_STATUS_NONE);
SAME_VALUE(gpu::kCaptureModeRelaxed, CU_STREAM_CAPTURE_MODE_RELAXED);
SAME_VALUE(gpu::kAllocationPinned, CU_MEM_ALLOCATION_TYPE_PINNED);
SAME_VALUE(gpu::kLocationDevice, CU_MEM_LOCATION_TYPE_DEVICE);
SAME_VALUE(gpu::kAccessReadWrite, CU_MEM_ACCESS_FLAGS_PROT_READWRITE);
SAME_VALUE(gpu::kGranularityRecommended, CU_MEM_ALLOC_GRANULARITY_RECOMMENDED);
SAME_VALUE(gpu::kPoolAllowInternalDependencies, CU_MEMPOOL_ATTR_REUSE_ALLOW_INTERNAL_DEPENDENCIES);
SAME_VALUE(gpu::kPoolFollowEventDependencies, CU_MEMPOOL_ATTR_REUSE_FOLLOW_EVENT_DEPENDENCIES);
SAME_VALUE(gpu::kPoolUsedBytes, CU_MEMPOOL_ATTR_USED_MEM_CURRENT);
SAME_VALUE(gpu::kPoolReleaseThreshold, CU_MEMPOOL_ATTR_RELEASE_THRESHOLD);
SAME_VALUE(gpu::kPoolReservedBytes, CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT);
SAME_VALUE(gpu::kErrorPeerAlreadyEnabled, CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED);
SAME_VALUE(gpu::kHandleDescriptor, CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR);
SAME_VALUE(gpu::kIpcLazyPeerAccess, CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS);
SAME_VALUE(gpu::kExternalOpaqueDescriptor, CU_EXTERNAL_MEMORY_HANDLE_TYPE_OPAQUE_FD);
SAME_VALUE(gpu::kExternalDedicated, CUDA_EXTERNAL_MEMORY_DEDICATED);

SAME_VALUE(cuda::kErrorStubLibrary, CUDA_ERROR_STUB_LIBRARY);
SAME_VALUE(cuda::kErrorInvalidContext, CUDA_ERROR_INVALID_CONTEXT);
SAME_VALUE(cuda::kErrorContextIsDestroyed, CUDA_ERROR_CONTEXT_IS_DESTROYED);
SAME_VALUE(cuda::kAttributeConcurrentManagedAccess, CU_DEVICE_ATTRIBUTE_CONCURRENT_MANAGED_ACCESS);
SAME_VALUE(cuda::kAttributeMemoryPools, CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED);
SAME_VALUE(cuda::kAttributeVirtualMemory, CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED);
SAME_VALUE(cuda::kAttributePageDescriptors,
           CU_DEVICE_ATTRIBUTE_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR_SUPPORTED);
SAME_VALUE(cuda::kAttributePageRdma, CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_WITH_CUDA_VMM_SUPPORTED);
SAME_VALUE(cuda::kPointerMemoryType, CU_POINTER_ATTRIBUTE_MEMORY_TYPE);
SAME_VALUE(cuda::kPointerIsManaged, CU_POINTER_ATTRIBUTE_IS_MANAGED);
SAME_VALUE(cuda::kPointerDeviceOrdinal, CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL);
SAME_VALUE(cuda::kMemoryHost, CU_MEMORYTYPE_HOST);
SAME_VALUE(cuda::kMemoryDevice, CU_MEMORYTYPE_DEVICE);

SAME_SIZE(gpu::Location, CUmemLocation);
SAME_FIELD(gpu::Location, type, CUmemLocation, type);
SAME_FIELD(gpu::Location, id, CUmemLocation, id);

SAME_SIZE(gpu::PageProperties, CUmemAllocationProp);
SAME_FIELD(gpu::PageProperties, type, CUmemAllocationProp, type);
SAME_FIELD(gpu::PageProperties, handle_types, CUmemAllocationProp, requestedHandleTypes);
SAME_FIELD(gpu::PageProperties, location, CUmemAllocationProp, location);
SAME_FIELD(gpu::PageProperties, win32, CUmemAllocationProp, win32HandleMetaData);
SAME_FIELD(gpu::PageProperties, rdma_capable, CUmemAllocationProp, allocFlags.gpuDirectRDMACapable);

SAME_SIZE(gpu::PoolProperties, CUmemPoolProps);
SAME_FIELD(gpu::PoolProperties, type, CUmemPoolProps, allocType);
SAME_FIELD(gpu::PoolProperties, handle_types, CUmemPoolProps, handleTypes);
SAME_FIELD(gpu::PoolProperties, location, CUmemPoolProps, location);
SAME_FIELD(gpu::PoolProperties, win32, CUmemPoolProps, win32SecurityAttributes);

SAME_SIZE(gpu::Access, CUmemAccessDesc);
SAME_FIELD(gpu::Access, location, CUmemAccessDesc, location);
SAME_FIELD(gpu::Access, flags, CUmemAccessDesc, flags);

SAME_SIZE(gpu::Uuid, CUuuid);
SAME_SIZE(gpu::IpcHandle, CUipcMemHandle);

SAME_SIZE(gpu::ExternalMemory, CUDA_EXTERNAL_MEMORY_HANDLE_DESC);
SAME_FIELD(gpu::ExternalMemory, type, CUDA_EXTERNAL_MEMORY_HANDLE_DESC, type);
SAME_FIELD(gpu::ExternalMemory, fd, CUDA_EXTERNAL_MEMORY_HANDLE_DESC, handle.fd);
SAME_FIELD(gpu::ExternalMemory, size, CUDA_EXTERNAL_MEMORY_HANDLE_DESC, size);
SAME_FIELD(gpu::ExternalMemory, flags, CUDA_EXTERNAL_MEMORY_HANDLE_DESC, flags);

SAME_SIZE(gpu::ExternalBuffer, CUDA_EXTERNAL_MEMORY_BUFFER_DESC);
SAME_FIELD(gpu::ExternalBuffer, offset, CUDA_EXTERNAL_MEMORY_BUFFER_DESC, offset);
SAME_FIELD(gpu::ExternalBuffer, size, CUDA_EXTERNAL_MEMORY_BUFFER_DESC, size);
SAME_FIELD(gpu::ExternalBuffer, flags, CUDA_EXTERNAL_MEMORY_BUFFER_DESC, flags);

// Handles are casts, which cannot be compared at compile time.
int main() {
  const bool same = gpu::to_address(CU_STREAM_LEGACY) == gpu::kStreamLegacy &&
                    gpu::to_address(CU_STREAM_PER_THREAD) == gpu::kStreamPerThread;
  return same ? 0 : 1;
}
