// The vendor's own functions, and what differs between HIP and CUDA's driver.
#pragma once

#include <lamina/host.hpp>
#include <lamina/symbol.hpp>

namespace lamina::intercept {

// Both vendors use these values.
inline constexpr int kSuccess = 0;
inline constexpr int kErrorInvalidValue = 1;
inline constexpr int kErrorOutOfMemory = 2;
inline constexpr int kErrorPeerAlreadyEnabled = 704;
inline constexpr int kErrorNotSupported = 801;
inline constexpr int kErrorUnknown = 999;
inline constexpr int kLocationDevice = 1;
inline constexpr int kAllocationPinned = 1;
inline constexpr int kPointerIsIpcCapable = 10;
inline constexpr int kPointerRangeStart = 11;
inline constexpr int kPointerRangeSize = 12;
inline constexpr uintptr_t kStreamPerThread = 2;

inline constexpr int kNoDevice = -1;
inline constexpr int kMostDevices = 64;

struct Location {
  int type;
  int id;
};
struct AccessDescription {
  Location location;
  int flags;
};
struct PoolProperties {
  int allocation_type;
  int handle_types;
  Location location;
  void* win32;
  size_t max_size;
  uint16_t usage;
};

inline uint64_t to_address(const void* pointer) { return reinterpret_cast<uintptr_t>(pointer); }
inline void* to_pointer(uint64_t address) { return reinterpret_cast<void*>(address); }

// The null stream, the legacy handle and the per-thread handle, which no call creates or destroys.
inline bool is_built_in(const void* stream) { return to_address(stream) <= kStreamPerThread; }

// The vendor's own function, as opposed to its hook. The library may lack it.
template <class... Parameters>
struct Real : Symbol<int, Parameters...> {
  int operator()(Parameters... arguments) const {
    return *this ? Symbol<int, Parameters...>::operator()(arguments...) : kErrorNotSupported;
  }
};

// One whose arguments are only passed on: at most five, each an integer or a pointer.
using OwnAllocation = Real<uintptr_t, uintptr_t, uintptr_t, uintptr_t, uintptr_t>;

// Those that both vendors have.
struct SharedCalls {
  Real<void**, size_t> allocate;
  Real<void**, size_t*, size_t, size_t, unsigned> allocate_elements;
  Real<void*> free;
  Real<void**, size_t, void*> allocate_async;
  Real<void**, size_t, void*, void*> allocate_from_pool;
  Real<void*, void*> free_async;
  OwnAllocation create_page;
  OwnAllocation create_array;
  OwnAllocation create_3d_array;
  OwnAllocation create_other_array;  // hipMallocArray, or CUDA's mipmapped one
  Real<void**, const PoolProperties*> create_pool;
  Real<void*> destroy_pool;
  Real<void*, const AccessDescription*, size_t> set_pool_access;
  Real<void*, size_t> trim_pool;
  Real<void**, int> default_pool;
  Real<void**, int> current_pool;
  Real<size_t*, size_t*> memory_info;
  Real<void**, size_t*, void*> address_range;
  Real<void*, int, void*> pointer_attribute;
  Real<unsigned, const int*, void* const*, void*> pointer_attributes;
  Real<void*, void*> ipc_handle;
  Real<> synchronize_device;
  Real<void*> synchronize_stream;
  Real<void*> destroy_stream;
  Real<void*, int*> is_capturing;
  Real<void*, int> begin_capture;
  Real<void*, void*, const void*, const void*, size_t, int> begin_capture_to_graph;
  Real<void*, void**> end_capture;
  Real<void*> destroy_graph;
};

class Vendor {
 public:
  struct Traits {
    const char* name;
    uint64_t alignment;  // of every allocation and of a pitch, as textures need it
    // Whether destroying a stream, and a plain free of stream-ordered memory, wait for the device.
    bool always_waits;
  };

  Vendor(const Vendor&) = delete;
  Vendor& operator=(const Vendor&) = delete;
  virtual ~Vendor() = default;

  // These two give kNoDevice for an error, and for a context that is not the device's primary one.
  virtual int current_device() = 0;
  virtual int device_of_stream(void* stream) = 0;

  // Bracket each intercepted call, so that Lamina's own calls leave no mark on the last error.
  // The first returns the error that the thread still has once a call has succeeded.
  virtual int lasting_error() { return kSuccess; }
  virtual void set_last_error(int /*code*/, bool /*is_any_capturing*/) {}

  // NULL if the library has no such function.
  void* address_of(const char* name) const {
    void* address = nullptr;
    const lamina_symbol_t symbol{name, &address};
    api().library_bind(library, &symbol, 1);
    return address;
  }

  // Also true where any use of `stream` is an error, which is then for the vendor to report.
  bool is_capturing(void* stream) const {
    int status = 0;
    return real.is_capturing(stream, &status) != kSuccess || status != 0;
  }

  const Traits traits;
  const lamina_library_t* library = nullptr;
  SharedCalls real;

 protected:
  // Finds the library as the vendor's driver plugin does. That starts no device.
  Vendor(Traits vendor_traits, const lamina_library_search_t& search) : traits(vendor_traits) {
    check(api().library_open(&search, &library));
  }

  template <class... Parameters>
  void bind(Real<Parameters...>& function, const char* name) const {
    function.address = address_of(name);
  }
};

}  // namespace lamina::intercept
