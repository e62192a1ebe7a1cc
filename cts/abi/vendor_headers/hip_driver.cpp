// Builds and succeeds only if the `hip` driver's declarations match AMD's headers.
#include "amd_headers.h"
#include "hip/symbols.hpp"
#include "same_abi.hpp"

using namespace lamina;

extern gpu::Calls shared;
extern hip::Calls own;
LAMINA_HIP_SYMBOLS(SAME_SYMBOL)

SAME_VALUE(gpu::kSuccess, hipSuccess);
SAME_VALUE(gpu::kErrorInvalidValue, hipErrorInvalidValue);
SAME_VALUE(gpu::kErrorOutOfMemory, hipErrorOutOfMemory);
SAME_VALUE(gpu::kErrorNoDevice, hipErrorNoDevice);
SAME_VALUE(gpu::kErrorNotReady, hipErrorNotReady);
SAME_VALUE(gpu::kErrorAlreadyRegistered, hipErrorHostMemoryAlreadyRegistered);
SAME_VALUE(gpu::kErrorNotSupported, hipErrorNotSupported);
SAME_VALUE(gpu::kErrorCaptureUnsupported, hipErrorStreamCaptureUnsupported);
SAME_VALUE(gpu::kHostPortable, hipHostMallocPortable);
SAME_VALUE(gpu::kHostPortable, hipHostRegisterPortable);
SAME_VALUE(gpu::kHostMapped, hipHostMallocMapped);
SAME_VALUE(gpu::kHostMapped, hipHostRegisterMapped);
SAME_VALUE(gpu::kHostWriteCombined, hipHostMallocWriteCombined);
SAME_VALUE(gpu::kAttachGlobal, hipMemAttachGlobal);
SAME_VALUE(gpu::kStreamNonBlocking, hipStreamNonBlocking);
SAME_VALUE(gpu::kEventDisableTiming, hipEventDisableTiming);
SAME_VALUE(gpu::kCaptureStatusNone, hipStreamCaptureStatusNone);
SAME_VALUE(gpu::kCaptureModeRelaxed, hipStreamCaptureModeRelaxed);
SAME_VALUE(gpu::kAllocationPinned, hipMemAllocationTypePinned);
SAME_VALUE(gpu::kLocationDevice, hipMemLocationTypeDevice);
SAME_VALUE(gpu::kAccessReadWrite, hipMemAccessFlagsProtReadWrite);
SAME_VALUE(gpu::kGranularityRecommended, hipMemAllocationGranularityRecommended);
SAME_VALUE(gpu::kPoolAllowInternalDependencies, hipMemPoolReuseAllowInternalDependencies);
SAME_VALUE(gpu::kPoolFollowEventDependencies, hipMemPoolReuseFollowEventDependencies);
SAME_VALUE(gpu::kPoolUsedBytes, hipMemPoolAttrUsedMemCurrent);
SAME_VALUE(gpu::kPoolReleaseThreshold, hipMemPoolAttrReleaseThreshold);
SAME_VALUE(gpu::kPoolReservedBytes, hipMemPoolAttrReservedMemCurrent);
SAME_VALUE(gpu::kErrorPeerAlreadyEnabled, hipErrorPeerAccessAlreadyEnabled);
SAME_VALUE(gpu::kHandleDescriptor, hipMemHandleTypePosixFileDescriptor);
SAME_VALUE(gpu::kIpcLazyPeerAccess, hipIpcMemLazyEnablePeerAccess);
SAME_VALUE(gpu::kExternalOpaqueDescriptor, hipExternalMemoryHandleTypeOpaqueFd);
SAME_VALUE(gpu::kExternalDedicated, hipExternalMemoryDedicated);

SAME_VALUE(hip::kAttributeConcurrentManagedAccess, hipDeviceAttributeConcurrentManagedAccess);
SAME_VALUE(hip::kAttributeIntegrated, hipDeviceAttributeIntegrated);
SAME_VALUE(hip::kAttributeMemoryPools, hipDeviceAttributeMemoryPoolsSupported);
SAME_VALUE(hip::kAttributeVirtualMemory, hipDeviceAttributeVirtualMemoryManagementSupported);
SAME_VALUE(hip::kMemoryHost, hipMemoryTypeHost);
SAME_VALUE(hip::kMemoryDevice, hipMemoryTypeDevice);
SAME_VALUE(hip::kMemoryManaged, hipMemoryTypeManaged);
SAME_VALUE(hip::kCopyDefault, hipMemcpyDefault);

SAME_SIZE(gpu::Location, hipMemLocation);
SAME_FIELD(gpu::Location, type, hipMemLocation, type);
SAME_FIELD(gpu::Location, id, hipMemLocation, id);

SAME_SIZE(gpu::PageProperties, hipMemAllocationProp);
SAME_FIELD(gpu::PageProperties, type, hipMemAllocationProp, type);
SAME_FIELD(gpu::PageProperties, handle_types, hipMemAllocationProp, requestedHandleType);
SAME_FIELD(gpu::PageProperties, location, hipMemAllocationProp, location);
SAME_FIELD(gpu::PageProperties, win32, hipMemAllocationProp, win32HandleMetaData);

SAME_SIZE(gpu::PoolProperties, hipMemPoolProps);
SAME_FIELD(gpu::PoolProperties, type, hipMemPoolProps, allocType);
SAME_FIELD(gpu::PoolProperties, handle_types, hipMemPoolProps, handleTypes);
SAME_FIELD(gpu::PoolProperties, location, hipMemPoolProps, location);
SAME_FIELD(gpu::PoolProperties, win32, hipMemPoolProps, win32SecurityAttributes);

SAME_SIZE(gpu::Access, hipMemAccessDesc);
SAME_FIELD(gpu::Access, location, hipMemAccessDesc, location);
SAME_FIELD(gpu::Access, flags, hipMemAccessDesc, flags);

SAME_SIZE(hip::PointerAttributes, hipPointerAttribute_t);
SAME_FIELD(hip::PointerAttributes, type, hipPointerAttribute_t, type);
SAME_FIELD(hip::PointerAttributes, device, hipPointerAttribute_t, device);
SAME_FIELD(hip::PointerAttributes, device_pointer, hipPointerAttribute_t, devicePointer);
SAME_FIELD(hip::PointerAttributes, host_pointer, hipPointerAttribute_t, hostPointer);
SAME_FIELD(hip::PointerAttributes, is_managed, hipPointerAttribute_t, isManaged);
SAME_FIELD(hip::PointerAttributes, allocation_flags, hipPointerAttribute_t, allocationFlags);

SAME_SIZE(gpu::Uuid, hipUUID);
SAME_SIZE(gpu::IpcHandle, hipIpcMemHandle_t);

SAME_SIZE(gpu::ExternalMemory, hipExternalMemoryHandleDesc);
SAME_FIELD(gpu::ExternalMemory, type, hipExternalMemoryHandleDesc, type);
SAME_FIELD(gpu::ExternalMemory, fd, hipExternalMemoryHandleDesc, handle.fd);
SAME_FIELD(gpu::ExternalMemory, size, hipExternalMemoryHandleDesc, size);
SAME_FIELD(gpu::ExternalMemory, flags, hipExternalMemoryHandleDesc, flags);

SAME_SIZE(gpu::ExternalBuffer, hipExternalMemoryBufferDesc);
SAME_FIELD(gpu::ExternalBuffer, offset, hipExternalMemoryBufferDesc, offset);
SAME_FIELD(gpu::ExternalBuffer, size, hipExternalMemoryBufferDesc, size);
SAME_FIELD(gpu::ExternalBuffer, flags, hipExternalMemoryBufferDesc, flags);

// Handles are casts, which cannot be compared at compile time.
int main() {
#ifdef hipStreamLegacy  // from 6.2
  if (gpu::to_address(hipStreamLegacy) != gpu::kStreamLegacy) return 1;
#endif
  return gpu::to_address(hipStreamPerThread) == gpu::kStreamPerThread ? 0 : 1;
}
