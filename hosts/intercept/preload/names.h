/* The vendors' functions that are intercepted. Each has a hook in ../hip.cpp or ../cuda.cpp. */
#ifndef LAMINA_INTERCEPT_NAMES_H_
#define LAMINA_INTERCEPT_NAMES_H_

/* These take at most six arguments, each an integer or a pointer. */
#define LAMINA_INTERCEPTED(X)         \
  X(hipGetProcAddress)                \
  X(hipGetDriverEntryPoint)           \
  X(hipGetDriverEntryPoint_spt)       \
  X(hipGetLastError)                  \
  X(hipPeekAtLastError)               \
  X(hipMalloc)                        \
  X(hipExtMallocWithFlags)            \
  X(hipMallocPitch)                   \
  X(hipMemAllocPitch)                 \
  X(hipFree)                          \
  X(hipMallocAsync)                   \
  X(hipMallocFromPoolAsync)           \
  X(hipFreeAsync)                     \
  X(hipMemCreate)                     \
  X(hipArrayCreate)                   \
  X(hipArray3DCreate)                 \
  X(hipMallocArray)                   \
  X(hipMemPoolCreate)                 \
  X(hipMemPoolDestroy)                \
  X(hipMemPoolSetAccess)              \
  X(hipMemPoolTrimTo)                 \
  X(hipMemGetInfo)                    \
  X(hipMemGetAddressRange)            \
  X(hipMemPtrGetInfo)                 \
  X(hipPointerGetAttribute)           \
  X(hipDrvPointerGetAttributes)       \
  X(hipIpcGetMemHandle)               \
  X(hipDeviceEnablePeerAccess)        \
  X(hipStreamDestroy)                 \
  X(hipStreamBeginCapture)            \
  X(hipStreamBeginCapture_spt)        \
  X(hipStreamBeginCaptureToGraph)     \
  X(hipStreamEndCapture)              \
  X(hipStreamEndCapture_spt)          \
  X(hipDeviceReset)                   \
  X(cuGetProcAddress)                 \
  X(cuGetProcAddress_v2)              \
  X(cuMemAlloc_v2)                    \
  X(cuMemAllocPitch_v2)               \
  X(cuMemFree_v2)                     \
  X(cuMemAllocAsync)                  \
  X(cuMemAllocAsync_ptsz)             \
  X(cuMemAllocFromPoolAsync)          \
  X(cuMemAllocFromPoolAsync_ptsz)     \
  X(cuMemFreeAsync)                   \
  X(cuMemFreeAsync_ptsz)              \
  X(cuMemCreate)                      \
  X(cuArrayCreate_v2)                 \
  X(cuArray3DCreate_v2)               \
  X(cuMipmappedArrayCreate)           \
  X(cuMemPoolCreate)                  \
  X(cuMemPoolDestroy)                 \
  X(cuMemPoolSetAccess)               \
  X(cuMemPoolTrimTo)                  \
  X(cuMemGetInfo_v2)                  \
  X(cuMemGetAddressRange_v2)          \
  X(cuPointerGetAttribute)            \
  X(cuPointerGetAttributes)           \
  X(cuIpcGetMemHandle)                \
  X(cuCtxEnablePeerAccess)            \
  X(cuStreamDestroy_v2)               \
  X(cuStreamBeginCapture_v2)          \
  X(cuStreamBeginCapture_v2_ptsz)     \
  X(cuStreamBeginCaptureToGraph)      \
  X(cuStreamBeginCaptureToGraph_ptsz) \
  X(cuStreamEndCapture)               \
  X(cuStreamEndCapture_ptsz)          \
  X(cuDevicePrimaryCtxReset)          \
  X(cuDevicePrimaryCtxReset_v2)

#endif
