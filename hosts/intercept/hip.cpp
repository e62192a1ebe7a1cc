// The hooks for libamdhip64.
#include <array>
#include <cstring>

#include "hooks.hpp"

namespace lamina::intercept {
namespace {

struct Extent {
  size_t width, height, depth;
};
struct PitchedPointer {
  void* pointer;
  size_t pitch, width, height;
};

// An error that HIP would still report, had Lamina's own calls not replaced it.
thread_local int displaced_error = kSuccess;

constexpr std::array<const char*, 5> kHipSonames = {"libamdhip64.so.7", "libamdhip64.so.6",
                                                    "libamdhip64.so.5", "libamdhip64.so", nullptr};

class Hip final : public Vendor {
 public:
  Hip()
      : Vendor({.name = "HIP", .alignment = 256, .always_waits = true},
               {sizeof(lamina_library_search_t), "LAMINA_HIP_LIBRARY", "libamdhip64",
                kHipSonames.data()}) {
    bind(real.allocate, "hipMalloc");
    bind(real.allocate_elements, "hipMemAllocPitch");
    bind(real.free, "hipFree");
    bind(real.allocate_async, "hipMallocAsync");
    bind(real.allocate_from_pool, "hipMallocFromPoolAsync");
    bind(real.free_async, "hipFreeAsync");
    bind(real.create_page, "hipMemCreate");
    bind(real.create_array, "hipArrayCreate");
    bind(real.create_3d_array, "hipArray3DCreate");
    bind(real.create_other_array, "hipMallocArray");
    bind(real.create_pool, "hipMemPoolCreate");
    bind(real.destroy_pool, "hipMemPoolDestroy");
    bind(real.set_pool_access, "hipMemPoolSetAccess");
    bind(real.trim_pool, "hipMemPoolTrimTo");
    bind(real.default_pool, "hipDeviceGetDefaultMemPool");
    bind(real.current_pool, "hipDeviceGetMemPool");
    bind(real.memory_info, "hipMemGetInfo");
    bind(real.address_range, "hipMemGetAddressRange");
    bind(real.pointer_attribute, "hipPointerGetAttribute");
    bind(real.pointer_attributes, "hipDrvPointerGetAttributes");
    bind(real.ipc_handle, "hipIpcGetMemHandle");
    bind(real.synchronize_device, "hipDeviceSynchronize");
    bind(real.synchronize_stream, "hipStreamSynchronize");
    bind(real.destroy_stream, "hipStreamDestroy");
    bind(real.is_capturing, "hipStreamIsCapturing");
    bind(real.begin_capture, "hipStreamBeginCapture");
    bind(real.begin_capture_to_graph, "hipStreamBeginCaptureToGraph");
    bind(real.end_capture, "hipStreamEndCapture");
    bind(real.destroy_graph, "hipGraphDestroy");
    bind(get_device_, "hipGetDevice");
    bind(stream_device_, "hipStreamGetDevice");
    bind(device_attribute_, "hipDeviceGetAttribute");
    bind(proc_address, "hipGetProcAddress");
    bind(entry_point[kLegacy], "hipGetDriverEntryPoint");
    bind(entry_point[kPerThread], "hipGetDriverEntryPoint_spt");
    bind(take_error, "hipGetLastError");
    bind(peek_error, "hipPeekAtLastError");
    bind(allocate_with_flags, "hipExtMallocWithFlags");
    bind(allocate_pitch, "hipMallocPitch");
    bind(allocate_3d, "hipMalloc3D");
    bind(allocation_size, "hipMemPtrGetInfo");
    bind(enable_peer, "hipDeviceEnablePeerAccess");
    bind(reset, "hipDeviceReset");
  }

  int current_device() override {
    int device = kNoDevice;
    return get_device_(&device) == kSuccess ? device : kNoDevice;
  }

  int device_of_stream(void* stream) override {
    if (is_built_in(stream)) return current_device();
    int device = kNoDevice;
    return stream_device_(stream, &device) == kSuccess ? device : kNoDevice;
  }

  // Before HIP 7 every call replaces the last error, and from then on only a failure does.
  int lasting_error() override {
    current_device();
    return peek_error();
  }

  // HIP has no call that sets the last error, so this makes a harmless call fail with that code.
  void set_last_error(int code, bool is_any_capturing) override {
    if (peek_error() == code) return;
    take_error();
    if (void* none = nullptr; code == kErrorOutOfMemory && !is_any_capturing) {
      real.allocate(&none, LAMINA_MAX_SIZE);
    }
    if (int none = 0; code == kErrorInvalidValue) device_attribute_(&none, -1, 0);
    if (code != kSuccess && peek_error() != code) displaced_error = code;
  }

  Real<const char*, void**, int, uint64_t, int*> proc_address;
  std::array<Real<const char*, void**, uint64_t, int*>, 2> entry_point;  // by NullStream
  Real<> take_error;
  Real<> peek_error;
  Real<void**, size_t, unsigned> allocate_with_flags;
  Real<void**, size_t*, size_t, size_t> allocate_pitch;
  Real<PitchedPointer*, Extent> allocate_3d;
  Real<void*, size_t*> allocation_size;
  Real<int, unsigned> enable_peer;
  Real<> reset;

 private:
  Real<int*> get_device_;
  Real<void*, int*> stream_device_;
  Real<int*, int, int> device_attribute_;
};

class HipHooks : public SharedHooks<Hip> {
 public:
  struct Row {
    const char* name;
    void* hook;
  };

  static auto rows() {
    return std::to_array<Row>({
        {"hipGetProcAddress", address_of_hook(proc_address)},
        {"hipGetDriverEntryPoint", address_of_hook(entry_point<kLegacy>)},
        {"hipGetDriverEntryPoint_spt", address_of_hook(entry_point<kPerThread>)},
        {"hipGetLastError", address_of_hook(take_error)},
        {"hipPeekAtLastError", address_of_hook(peek_error)},
        {"hipMalloc", address_of_hook(allocate)},
        {"hipExtMallocWithFlags", address_of_hook(allocate_with_flags)},
        {"hipMallocPitch", address_of_hook(allocate_pitch)},
        {"hipMemAllocPitch", address_of_hook(allocate_elements)},
        {"hipMalloc3D", address_of_hook(allocate_3d)},
        {"hipFree", address_of_hook(free)},
        {"hipMallocAsync", address_of_hook(allocate_async<kLegacy>)},
        {"hipMallocFromPoolAsync", address_of_hook(allocate_from_pool<kLegacy>)},
        {"hipFreeAsync", address_of_hook(free_async<kLegacy>)},
        {"hipMemCreate", address_of_hook(make_room_for<&SharedCalls::create_page>)},
        {"hipArrayCreate", address_of_hook(make_room_for<&SharedCalls::create_array>)},
        {"hipArray3DCreate", address_of_hook(make_room_for<&SharedCalls::create_3d_array>)},
        {"hipMallocArray", address_of_hook(make_room_for<&SharedCalls::create_other_array>)},
        {"hipMemPoolCreate", address_of_hook(create_pool)},
        {"hipMemPoolDestroy", address_of_hook(destroy_pool)},
        {"hipMemPoolSetAccess", address_of_hook(set_pool_access)},
        {"hipMemPoolTrimTo", address_of_hook(trim_pool)},
        {"hipMemGetInfo", address_of_hook(memory_info)},
        {"hipMemGetAddressRange", address_of_hook(address_range)},
        {"hipMemPtrGetInfo", address_of_hook(allocation_size)},
        {"hipPointerGetAttribute", address_of_hook(pointer_attribute)},
        {"hipDrvPointerGetAttributes", address_of_hook(pointer_attributes)},
        {"hipIpcGetMemHandle", address_of_hook(ipc_handle)},
        {"hipDeviceEnablePeerAccess", address_of_hook(enable_peer)},
        {"hipStreamDestroy", address_of_hook(destroy_stream)},
        {"hipStreamBeginCapture", address_of_hook(begin_capture<kLegacy>)},
        {"hipStreamBeginCapture_spt", address_of_hook(begin_capture<kPerThread>)},
        {"hipStreamBeginCaptureToGraph", address_of_hook(begin_capture_to_graph<kLegacy>)},
        {"hipStreamEndCapture", address_of_hook(end_capture<kLegacy>)},
        {"hipStreamEndCapture_spt", address_of_hook(end_capture<kPerThread>)},
        {"hipDeviceReset", address_of_hook(reset)},
    });
  }

 private:
  // HIP picks an exported function by name, version and flags, so its address says which it is.
  static int swap_for_hook(int code, const char* name, void** function) {
    if (code != kSuccess || *function == nullptr) return code;
    for (const Row& row : rows()) {
      if (std::string_view(row.name).starts_with(name) &&
          *function == vendor().address_of(row.name)) {
        *function = row.hook;
      }
    }
    return code;
  }

  static int proc_address(const char* name, void** out, int version, uint64_t flags, int* status) {
    return swap_for_hook(vendor().proc_address(name, out, version, flags, status), name, out);
  }

  template <NullStream kNull>
  static int entry_point(const char* name, void** out, uint64_t flags, int* status) {
    return swap_for_hook(vendor().entry_point[kNull](name, out, flags, status), name, out);
  }

  static int take_error() {
    const int displaced = std::exchange(displaced_error, kSuccess);
    const int latest = vendor().take_error();
    return latest != kSuccess ? latest : displaced;
  }

  static int peek_error() {
    const int latest = vendor().peek_error();
    return latest != kSuccess ? latest : displaced_error;
  }

  // A flag asks for another kind of memory, such as fine-grained or uncached.
  static int allocate_with_flags(void** out, size_t size, unsigned flags) {
    return serve_or_pass(
        [&, caller = LAMINA_CALLER] { return flags == 0 && self().allocate(caller, out, size); },
        [&] { return vendor().allocate_with_flags(out, size, flags); });
  }

  static int allocate_pitch(void** out, size_t* out_pitch, size_t width, size_t height) {
    return serve_or_pass(
        [&, caller = LAMINA_CALLER] {
          return self().allocate_pitched(caller, out, out_pitch, width, height);
        },
        [&] { return vendor().allocate_pitch(out, out_pitch, width, height); });
  }

  static int allocate_3d(PitchedPointer* out, Extent extent) {
    return serve_or_pass(
        [&, caller = LAMINA_CALLER] {
          size_t rows = 0;
          if (out == nullptr || __builtin_mul_overflow(extent.height, extent.depth, &rows) ||
              !self().allocate_pitched(caller, &out->pointer, &out->pitch, extent.width, rows)) {
            return false;
          }
          out->width = extent.width;
          out->height = extent.height;
          return true;
        },
        [&] { return vendor().allocate_3d(out, extent); });
  }

  static int allocation_size(void* pointer, size_t* out_size) {
    return self().run([&] {
      const int code = vendor().allocation_size(pointer, out_size);
      const auto allocation = self().find_containing(pointer);
      if (code == kSuccess && allocation) *out_size = allocation->size;
      return code;
    });
  }

  static int enable_peer(int owner, unsigned flags) {
    return self().run(
        [&] { return self().finish_enabling_peer(owner, vendor().enable_peer(owner, flags)); });
  }

  static int reset() {
    return self().run([] {
      self().prepare_reset(vendor().current_device());
      return vendor().reset();
    });
  }
};

}  // namespace

void* find_hip_hook(const char* name) {
  HipHooks::start();
  for (const HipHooks::Row& row : HipHooks::rows()) {
    if (std::strcmp(row.name, name) == 0) return row.hook;
  }
  return nullptr;
}

}  // namespace lamina::intercept
