// The hooks for libcuda.so.1. cudart, static or shared, gets them through cuGetProcAddress.
#include <array>
#include <cstring>

#include "hooks.hpp"

namespace lamina::intercept {
namespace {

constexpr uint64_t kResolveDefault = 0;
constexpr uint64_t kResolvePerThread = 2;

constexpr std::array<const char*, 2> kCudaSonames = {"libcuda.so.1", nullptr};

class Cuda final : public Vendor {
 public:
  Cuda()
      : Vendor({.name = "CUDA", .alignment = 512, .always_waits = false},
               {sizeof(lamina_library_search_t), nullptr, "libcuda", kCudaSonames.data()}) {
    bind(real.allocate, "cuMemAlloc_v2");
    bind(real.allocate_elements, "cuMemAllocPitch_v2");
    bind(real.free, "cuMemFree_v2");
    bind(real.allocate_async, "cuMemAllocAsync");
    bind(real.allocate_from_pool, "cuMemAllocFromPoolAsync");
    bind(real.free_async, "cuMemFreeAsync");
    bind(real.create_page, "cuMemCreate");
    bind(real.create_array, "cuArrayCreate_v2");
    bind(real.create_3d_array, "cuArray3DCreate_v2");
    bind(real.create_other_array, "cuMipmappedArrayCreate");
    bind(real.create_pool, "cuMemPoolCreate");
    bind(real.destroy_pool, "cuMemPoolDestroy");
    bind(real.set_pool_access, "cuMemPoolSetAccess");
    bind(real.trim_pool, "cuMemPoolTrimTo");
    bind(real.default_pool, "cuDeviceGetDefaultMemPool");
    bind(real.current_pool, "cuDeviceGetMemPool");
    bind(real.memory_info, "cuMemGetInfo_v2");
    bind(real.address_range, "cuMemGetAddressRange_v2");
    bind(real.pointer_attribute, "cuPointerGetAttribute");
    bind(real.pointer_attributes, "cuPointerGetAttributes");
    bind(real.ipc_handle, "cuIpcGetMemHandle");
    bind(real.synchronize_device, "cuCtxSynchronize");
    bind(real.synchronize_stream, "cuStreamSynchronize");
    bind(real.destroy_stream, "cuStreamDestroy_v2");
    bind(real.is_capturing, "cuStreamIsCapturing");
    bind(real.begin_capture, "cuStreamBeginCapture_v2");
    bind(real.begin_capture_to_graph, "cuStreamBeginCaptureToGraph");
    bind(real.end_capture, "cuStreamEndCapture");
    bind(real.destroy_graph, "cuGraphDestroy");
    bind(current_context_, "cuCtxGetCurrent");
    bind(stream_context_, "cuStreamGetCtx");
    bind(push_context_, "cuCtxPushCurrent_v2");
    bind(pop_context_, "cuCtxPopCurrent_v2");
    bind(context_device_, "cuCtxGetDevice");
    bind(primary_state_, "cuDevicePrimaryCtxGetState");
    bind(retain_primary_, "cuDevicePrimaryCtxRetain");
    bind(release_primary_, "cuDevicePrimaryCtxRelease_v2");
    bind(proc_address, "cuGetProcAddress");
    bind(proc_address_v2, "cuGetProcAddress_v2");
    bind(enable_peer, "cuCtxEnablePeerAccess");
    bind(reset, "cuDevicePrimaryCtxReset");
    bind(reset_v2, "cuDevicePrimaryCtxReset_v2");
  }

  int current_device() override {
    void* context = nullptr;
    return current_context_(&context) == kSuccess ? device_of_context(context) : kNoDevice;
  }

  int device_of_stream(void* stream) override {
    if (is_built_in(stream)) return current_device();
    void* context = nullptr;
    return stream_context_(stream, &context) == kSuccess ? device_of_context(context) : kNoDevice;
  }

  // kNoDevice unless it is a primary context.
  int device_of_context(void* context) {
    if (context == nullptr) return kNoDevice;
    for (int device = 0; device < kMostDevices; ++device) {
      if (primaries_.at(device) == context) return device;
    }
    if (push_context_(context) != kSuccess) return kNoDevice;
    int device = kNoDevice;
    const int code = context_device_(&device);
    void* popped = nullptr;
    pop_context_(&popped);
    return code == kSuccess && device < kMostDevices && primary_of(device) == context ? device
                                                                                      : kNoDevice;
  }

  Real<const char*, void**, int, uint64_t> proc_address;
  Real<const char*, void**, int, uint64_t, int*> proc_address_v2;
  Real<void*, unsigned> enable_peer;
  Real<int> reset;
  Real<int> reset_v2;

 private:
  // NULL unless it is active, since asking for its handle would start it.
  void* primary_of(int device) {
    unsigned flags = 0;
    int is_active = 0;
    void* primary = nullptr;
    if (primary_state_(device, &flags, &is_active) != kSuccess || is_active == 0 ||
        retain_primary_(&primary, device) != kSuccess) {
      return nullptr;
    }
    release_primary_(device);
    return primaries_.at(device) = primary;
  }

  Real<void**> current_context_;
  Real<void*, void**> stream_context_;
  Real<void*> push_context_;
  Real<void**> pop_context_;
  Real<int*> context_device_;
  Real<int, unsigned*, int*> primary_state_;
  Real<void**, int> retain_primary_;
  Real<int> release_primary_;
  std::array<std::atomic<void*>, kMostDevices> primaries_{};
};

class CudaHooks : public SharedHooks<Cuda> {
 public:
  // The library exports `name` + `suffix`, and the resolver gives that for `name` at `version`.
  struct Row {
    std::string_view name;
    std::string_view suffix;
    int version;
    void* hook;
  };

  static auto rows() {
    return std::to_array<Row>({
        {"cuGetProcAddress", "", 11030, address_of_hook(proc_address)},
        {"cuGetProcAddress", "_v2", 12000, address_of_hook(proc_address_v2)},
        {"cuMemAlloc", "_v2", 3020, address_of_hook(allocate)},
        {"cuMemAllocPitch", "_v2", 3020, address_of_hook(allocate_elements)},
        {"cuMemFree", "_v2", 3020, address_of_hook(free)},
        {"cuMemAllocAsync", "", 11020, address_of_hook(allocate_async<kLegacy>)},
        {"cuMemAllocAsync", "_ptsz", 11020, address_of_hook(allocate_async<kPerThread>)},
        {"cuMemAllocFromPoolAsync", "", 11020, address_of_hook(allocate_from_pool<kLegacy>)},
        {"cuMemAllocFromPoolAsync", "_ptsz", 11020,
         address_of_hook(allocate_from_pool<kPerThread>)},
        {"cuMemFreeAsync", "", 11020, address_of_hook(free_async<kLegacy>)},
        {"cuMemFreeAsync", "_ptsz", 11020, address_of_hook(free_async<kPerThread>)},
        {"cuMemCreate", "", 10020, address_of_hook(make_room_for<&SharedCalls::create_page>)},
        {"cuArrayCreate", "_v2", 3020, address_of_hook(make_room_for<&SharedCalls::create_array>)},
        {"cuArray3DCreate", "_v2", 3020,
         address_of_hook(make_room_for<&SharedCalls::create_3d_array>)},
        {"cuMipmappedArrayCreate", "", 5000,
         address_of_hook(make_room_for<&SharedCalls::create_other_array>)},
        {"cuMemPoolCreate", "", 11020, address_of_hook(create_pool)},
        {"cuMemPoolDestroy", "", 11020, address_of_hook(destroy_pool)},
        {"cuMemPoolSetAccess", "", 11020, address_of_hook(set_pool_access)},
        {"cuMemPoolTrimTo", "", 11020, address_of_hook(trim_pool)},
        {"cuMemGetInfo", "_v2", 3020, address_of_hook(memory_info)},
        {"cuMemGetAddressRange", "_v2", 3020, address_of_hook(address_range)},
        {"cuPointerGetAttribute", "", 4000, address_of_hook(pointer_attribute)},
        {"cuPointerGetAttributes", "", 7000, address_of_hook(pointer_attributes)},
        {"cuIpcGetMemHandle", "", 4010, address_of_hook(ipc_handle)},
        {"cuCtxEnablePeerAccess", "", 4000, address_of_hook(enable_peer)},
        {"cuStreamDestroy", "_v2", 4000, address_of_hook(destroy_stream)},
        {"cuStreamBeginCapture", "_v2", 10010, address_of_hook(begin_capture<kLegacy>)},
        {"cuStreamBeginCapture", "_v2_ptsz", 10010, address_of_hook(begin_capture<kPerThread>)},
        {"cuStreamBeginCaptureToGraph", "", 12030,
         address_of_hook(begin_capture_to_graph<kLegacy>)},
        {"cuStreamBeginCaptureToGraph", "_ptsz", 12030,
         address_of_hook(begin_capture_to_graph<kPerThread>)},
        {"cuStreamEndCapture", "", 10000, address_of_hook(end_capture<kLegacy>)},
        {"cuStreamEndCapture", "_ptsz", 10000, address_of_hook(end_capture<kPerThread>)},
        {"cuDevicePrimaryCtxReset", "", 7000, address_of_hook(reset<&Cuda::reset>)},
        {"cuDevicePrimaryCtxReset", "_v2", 11000, address_of_hook(reset<&Cuda::reset_v2>)},
    });
  }

 private:
  // A later version may mean a function with other arguments. So the driver's answer is swapped
  // only if it gives the same one for a version and a flag that a hook was written for.
  template <class Resolve>
  static int swap_for_hook(int code, const char* name, void** function, Resolve resolve) {
    if (code != kSuccess || *function == nullptr) return code;
    for (const Row& row : rows()) {
      const uint64_t flags = row.suffix.ends_with("_ptsz") ? kResolvePerThread : kResolveDefault;
      void* known = nullptr;
      if (row.name == name && resolve(&known, row.version, flags) == kSuccess &&
          known == *function) {
        *function = row.hook;
        break;
      }
    }
    return code;
  }

  static int proc_address(const char* name, void** out, int version, uint64_t flags) {
    const auto resolve = [&](void** function, int of_version, uint64_t with_flags) {
      return vendor().proc_address(name, function, of_version, with_flags);
    };
    return swap_for_hook(resolve(out, version, flags), name, out, resolve);
  }

  static int proc_address_v2(const char* name, void** out, int version, uint64_t flags,
                             int* out_status) {
    const auto resolve = [&](void** function, int of_version, uint64_t with_flags) {
      int status = 0;
      return vendor().proc_address_v2(name, function, of_version, with_flags, &status);
    };
    const int code = vendor().proc_address_v2(name, out, version, flags, out_status);
    return swap_for_hook(code, name, out, resolve);
  }

  static int enable_peer(void* context, unsigned flags) {
    return self().run([&] {
      const int code = vendor().enable_peer(context, flags);
      if (code != kSuccess && code != kErrorPeerAlreadyEnabled) return code;
      return self().finish_enabling_peer(vendor().device_of_context(context), code);
    });
  }

  template <Real<int> Cuda::*kReset>
  static int reset(int device) {
    return self().run([&] {
      self().prepare_reset(device);
      return (vendor().*kReset)(device);
    });
  }
};

}  // namespace

void* find_cuda_hook(const char* name) {
  CudaHooks::start();
  for (const CudaHooks::Row& row : CudaHooks::rows()) {
    if (concat(row.name, row.suffix) == name) return row.hook;
  }
  return nullptr;
}

}  // namespace lamina::intercept
