// The part of the vendors' ABIs on which HIP 6+ and CUDA 12+ agree. cts/abi/vendor_headers compares
// it with the headers of both.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <lamina/symbol.hpp>
#include <span>

namespace lamina::gpu {

inline constexpr int kSuccess = 0;
inline constexpr int kErrorInvalidValue = 1;
inline constexpr int kErrorOutOfMemory = 2;
inline constexpr int kErrorNoDevice = 100;
inline constexpr int kErrorNotReady = 600;
inline constexpr int kErrorPeerAlreadyEnabled = 704;
inline constexpr int kErrorAlreadyRegistered = 712;
inline constexpr int kErrorNotSupported = 801;
inline constexpr int kErrorCaptureUnsupported = 900;

inline constexpr unsigned kHostPortable = 1;
inline constexpr unsigned kHostMapped = 2;
inline constexpr unsigned kHostWriteCombined = 4;
inline constexpr unsigned kAttachGlobal = 1;
inline constexpr unsigned kStreamNonBlocking = 1;
inline constexpr unsigned kEventDisableTiming = 2;
inline constexpr int kCaptureModeRelaxed = 2;
inline constexpr int kCaptureStatusNone = 0;
inline constexpr uintptr_t kStreamLegacy = 1;
inline constexpr uintptr_t kStreamPerThread = 2;

inline constexpr int kAllocationPinned = 1;
inline constexpr int kLocationDevice = 1;
inline constexpr int kAccessReadWrite = 3;
inline constexpr int kGranularityRecommended = 1;
inline constexpr int kPoolFollowEventDependencies = 1;    // int32_t
inline constexpr int kPoolAllowInternalDependencies = 3;  // int32_t
inline constexpr int kPoolReleaseThreshold = 4;           // uint64_t
inline constexpr int kPoolReservedBytes = 5;              // uint64_t
inline constexpr int kPoolUsedBytes = 7;                  // uint64_t

inline constexpr int kHandleDescriptor = 1;
inline constexpr unsigned kIpcLazyPeerAccess = 1;
inline constexpr int kExternalOpaqueDescriptor = 1;
inline constexpr unsigned kExternalDedicated = 1;

using Uuid = std::array<uint8_t, 16>;
using IpcHandle = std::array<uint8_t, 64>;

struct Location {
  int type = kLocationDevice;
  int id = 0;
};

struct PageProperties {
  int type = kAllocationPinned;
  int handle_types = 0;
  Location location;
  void* win32 = nullptr;
  uint8_t compression = 0;
  bool rdma_capable = false;
  std::array<uint8_t, 6> reserved{};
};

struct PoolProperties {
  int type = kAllocationPinned;
  int handle_types = 0;
  Location location;
  void* win32 = nullptr;
  std::array<uint8_t, 64> reserved{};
};

struct Access {
  Location location;
  int flags = kAccessReadWrite;
};

inline bool grants(std::span<const Access> list, const Access& access) {
  return std::any_of(list.begin(), list.end(),
                     [&](const Access& one) { return one.location.id == access.location.id; });
}

struct ExternalMemory {
  int type = kExternalOpaqueDescriptor;
  alignas(void*) int fd = 0;
  std::array<uint32_t, 3> other_handles{};
  uint64_t size = 0;
  unsigned flags = 0;
  std::array<unsigned, 16> reserved{};
};

struct ExternalBuffer {
  uint64_t offset = 0;
  uint64_t size = 0;
  unsigned flags = 0;
  std::array<unsigned, 16> reserved{};
};

// A vendor's function that returns an error code. Handles and addresses are all `void*`.
template <class... Parameters>
using Function = Symbol<int, Parameters...>;

// Each vendor's symbols.hpp binds these to its own names.
struct Calls {
  Function<int*> version;
  Function<int*> device_count;
  Function<int*, int, int> device_attribute;
  Function<char*, int, int> device_name;
  Function<size_t*, size_t*> memory_info;
  Function<> device_synchronize;
  Function<int*> exchange_capture_mode;

  Function<void**, size_t> device_allocate;
  Function<void*> device_free;
  Function<void**, size_t, unsigned> managed_allocate;
  Function<const void*, size_t, int, void*> prefetch;
  Function<void**, size_t, unsigned> host_allocate;
  Function<void*> host_free;
  Function<void*, size_t, unsigned> host_register;
  Function<void*> host_unregister;
  Function<void**, void*, unsigned> host_device_pointer;

  Function<void*, uint8_t, size_t, void*> fill8;
  Function<void*, uint16_t, size_t, void*> fill16;
  Function<void*, uint32_t, size_t, void*> fill32;

  Function<void**, unsigned> stream_create;
  Function<void*> stream_destroy;
  Function<void*> stream_query;
  Function<void*> stream_synchronize;
  Function<void*, int*> stream_is_capturing;
  Function<void*, void*, unsigned> stream_wait_event;
  Function<void*, void (*)(void*), void*> launch_host_function;
  Function<void**, unsigned> event_create;
  Function<void*> event_destroy;
  Function<void*, void*> event_record;
  Function<void*> event_query;
  Function<void*> event_synchronize;

  Function<void**, const PoolProperties*> pool_create;
  Function<void*> pool_destroy;
  Function<void*, int, void*> pool_set_attribute;
  Function<void*, int, void*> pool_get_attribute;
  Function<void*, size_t> pool_trim;
  Function<void**, size_t, void*, void*> pool_allocate;
  Function<void*, void*> pool_free;

  Function<size_t*, const PageProperties*, int> page_granularity;
  Function<void**, size_t, const PageProperties*, uint64_t> page_create;
  Function<void*> page_release;
  Function<void**, size_t, size_t, void*, uint64_t> address_reserve;
  Function<void*, size_t> address_free;
  Function<void*, size_t, size_t, void*, uint64_t> map;
  Function<void*, size_t> unmap;
  Function<void*, size_t, const Access*, size_t> set_access;

  Function<Uuid*, int> device_uuid;
  Function<IpcHandle*, void*> ipc_export;
  Function<void**, IpcHandle, unsigned> ipc_open;
  Function<void*> ipc_close;
  Function<void*, void*, int, uint64_t> page_export;
  Function<void**, void*, int> page_import;
  Function<void**, const ExternalMemory*> external_import;
  Function<void**, void*, const ExternalBuffer*> external_map;
  Function<void*> external_destroy;

  Function<int*, int, int> can_access_peer;
  Function<void*, const Access*, size_t> pool_set_access;
};

inline void* to_pointer(uint64_t address) { return reinterpret_cast<void*>(address); }
inline uint64_t to_address(const void* pointer) { return reinterpret_cast<uintptr_t>(pointer); }

}  // namespace lamina::gpu
