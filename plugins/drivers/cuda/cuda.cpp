// The `cuda` driver: NVIDIA GPUs through libcuda.so.1.
#include <array>
#include <lamina/plugin.hpp>

#include "gpu/driver.hpp"
#include "own_contexts.hpp"
#include "process_memory.hpp"
#include "scan.hpp"
#include "symbols.hpp"

namespace lamina::cuda {
namespace {

// The driver's version is major * 1000 + minor * 10.
constexpr int kOldestVersion = 12000;  // the first with stream ids
constexpr int32_t kDlpackCuda = 2;
// Marks a stream id that was made from a handle.
constexpr uint64_t kCapturingBit = uint64_t{1} << 62;

class Runtime final : public gpu::Runtime {
 public:
  Runtime() {
    static constexpr std::array<const char*, 2> kSonames = {"libcuda.so.1", nullptr};
    const lamina_library_search_t search = {sizeof(search), nullptr, "libcuda", kSonames.data()};
    check(api().library_open(&search, &library_));
    check(bind(gpu::Need::kProbe));
    count_devices();
    if (bind(gpu::Need::kRequired) != LAMINA_OK) {
      throw Error(LAMINA_INCOMPATIBLE, title(), ": ", api().last_error());
    }
  }

  const Calls& own_calls() const { return own_; }

  std::string title() const override {
    return concat("CUDA ", version_ / 1000, ".", version_ % 1000 / 10);
  }

  lamina_status_t enter(gpu::Entry& out) const override {
    void* current = nullptr;
    lamina_status_t status = call(own_.current_context, &current);
    if (status != LAMINA_OK || current == context_) return status;
    status = call(own_.push_context, context_);
    out.switched = status == LAMINA_OK;
    return status;
  }

  void leave(const gpu::Entry& /*entry*/) const override {
    void* popped = nullptr;
    own_.pop_context(&popped);
  }

  // Asking for the id of a capturing stream ruins the capture. Its handle serves meanwhile, which
  // is safe because nothing runs on it.
  lamina_status_t stream_id(void* stream, uint64_t& out) const override {
    const gpu::Scope scope(*this);
    int capture_status = gpu::kCaptureStatusNone;
    check(scope.call(calls_.stream_is_capturing, stream, &capture_status));
    if (capture_status != gpu::kCaptureStatusNone) {
      out = gpu::to_address(stream) | kCapturingBit;
      return LAMINA_OK;
    }
    check(scope.call(own_.stream_id, stream, &out));
    ++out;  // 0 is the null stream's
    return LAMINA_OK;
  }

  int native_device_of(int ordinal) const override {
    int device = 0;
    check(call(own_.get_device, &device, ordinal));
    return device;
  }

  uint64_t other_context_id() const override {
    void* current = nullptr;
    if (own_.current_context(&current) != gpu::kSuccess || current == context_ ||
        current == nullptr) [[likely]] {
      return 0;
    }
    int device = -1;
    uint64_t id = 0;
    if (own_.context_device(&device) != gpu::kSuccess || device != native_device_ ||
        own_.context_id(current, &id) != gpu::kSuccess) {
      return 0;
    }
    return id + 1;
  }

  void note_current_context() const override {
    const uint64_t id = other_context_id();
    void* green = nullptr;
    if (id == 0 || (own_.green_context && own_.green_context(nullptr, &green) == gpu::kSuccess &&
                    green != nullptr)) {
      return;
    }
    void* current = nullptr;
    check(call(own_.current_context, &current));
    own_contexts_.add(current, id);
  }

  lamina_status_t synchronize_other_contexts() const override {
    return own_contexts_.synchronize();
  }

  lamina_status_t record_device_event(void* event) const override {
    return call(own_.record_context_event, context_, event);
  }

  // The grant lasts as long as the peer's context, so that is never released either.
  lamina_status_t enable_access_from(int peer) const override {
    void* context = nullptr;
    check(call(own_.retain_primary_context, &context, native_device_of(peer)));
    check(call(own_.push_context, context));
    const int code = own_.enable_peer_access(context_, 0);
    own_.pop_context(&context);
    return code == gpu::kErrorPeerAlreadyEnabled ? LAMINA_OK
                                                 : result(own_.enable_peer_access.name, code);
  }

  lamina_status_t copy(void* target, const void* source, size_t size, void* stream) const override {
    return call(own_.copy, target, source, size, stream);
  }

  lamina_status_t describe_pointer(void* pointer, gpu::PointerInfo& out) const override {
    out = {};
    int type = 0;
    int is_managed = 0;
    std::array attributes = {kPointerMemoryType, kPointerIsManaged, kPointerDeviceOrdinal};
    std::array<void*, 3> values = {&type, &is_managed, &out.ordinal};
    const lamina_status_t status =
        call(own_.pointer_attributes, attributes.size(), attributes.data(), values.data(), pointer);
    if (type == kMemoryHost) out.kind = gpu::PointerInfo::kPinned;
    if (type == kMemoryDevice) out.kind = gpu::PointerInfo::kDevice;
    if (is_managed != 0) out.kind = gpu::PointerInfo::kManaged;
    return status;
  }

 private:
  lamina_status_t bind(gpu::Need needed) {
    gpu::Calls& shared = calls_;
    Calls& own = own_;
    const std::array symbols = {LAMINA_CUDA_SYMBOLS(LAMINA_GPU_SYMBOL)};
    return api().library_bind(library_, symbols.data(), symbols.size());
  }

  void count_devices() {
    const int code = own_.initialize(0);
    if (code == kErrorStubLibrary) {
      throw Error(LAMINA_UNAVAILABLE, api().library_path(library_),
                  " is the CUDA toolkit's stub; install NVIDIA's driver");
    }
    check(call(calls_.version, &version_));
    if (code != gpu::kSuccess && code != gpu::kErrorNoDevice) {
      throw Error(LAMINA_DEVICE_ERROR, origin(),
                  " does not start: ", describe_failure(own_.initialize.name, code));
    }
    if (code == gpu::kSuccess) check(call(calls_.device_count, &device_count_));
    if (device_count_ == 0) {
      throw Error(LAMINA_UNAVAILABLE, origin(),
                  " reports no device; if there is an NVIDIA GPU, check CUDA_VISIBLE_DEVICES");
    }
    if (version_ < kOldestVersion) {
      throw Error(LAMINA_INCOMPATIBLE, origin(), " is too old; install a driver for CUDA 12 or 13");
    }
  }

  const char* error_name(int code) const override {
    const char* name = nullptr;
    own_.error_name(code, &name);
    return name;
  }

  void open_device() override {
    native_device_ = native_device_of(ordinal_);
    // Never released: the last release would take the host's own streams and memory with it.
    check(call(own_.retain_primary_context, &context_, native_device_));
    traits_ = {
        .dlpack_device_type = kDlpackCuda,
        .concurrent_managed_access = has_attribute(kAttributeConcurrentManagedAccess),
        .registering_is_quicker = true,
        .contexts = true,
        .device_events = static_cast<bool>(own_.record_context_event),
        .pools = has_pool_calls() && has_attribute(kAttributeMemoryPools),
        .pool_follows_events_soundly = true,
        .pages = has_page_calls() && has_attribute(kAttributeVirtualMemory),
        .pages_preferred = true,
        .mixed_page_sizes = true,
        .pages_need_rdma_flag = has_attribute(kAttributePageRdma),
        .transfers_cross_pages = true,
        .format = LAMINA_FORMAT_CUDA,
        .external_import_takes_descriptor = true,
        .uuid_is_vulkans = true,
        .peers = has_peer_calls() && own_.enable_peer_access,
    };
    traits_.page_descriptors =
        traits_.pages && has_page_sharing_calls() && has_attribute(kAttributePageDescriptors);
  }

  Calls own_;
  void* context_ = nullptr;
  mutable OwnContexts own_contexts_{*this, own_};
};

class Driver : public gpu::VendorDriver<Runtime> {
 public:
  explicit Driver(const lamina_create_info_t& info)
      : VendorDriver(info), scanning_{vendor, vendor.own_calls(), info.host_allocator} {}

  // NOLINTNEXTLINE(bugprone-derived-method-shadowing-base-method): `describe` calls it by name
  lamina_capability_t query_capability(const char* id) {
    static constexpr lamina_process_memory_table_t kProcessMemory{
        sizeof(kProcessMemory), slot<&Driver::query_process_memory>};
    if (is_capability<lamina_process_memory_table_t>(id)) return {&kProcessMemory, this};
    if (is_capability<lamina_scan_table_t>(id)) return scanning_.capability();
    return VendorDriver::query_capability(id);
  }

 private:
  uint64_t query_process_memory() {
    lamina_statistics_t statistics{};
    query_statistics(0, statistics);
    return process_bytes(vendor, statistics.device.held_bytes);
  }

  Scanning scanning_;
};

}  // namespace
}  // namespace lamina::cuda

LAMINA_PLUGIN_USING(await_frees,
                    lamina::describe<lamina::cuda::Driver>(LAMINA_PLUGIN_DRIVER, "cuda",
                                                           "NVIDIA GPUs through libcuda.so.1",
                                                           lamina::gpu::kOptions))
