// The `hip` driver: AMD GPUs through libamdhip64.
#include <array>
#include <lamina/plugin.hpp>

#include "gpu/driver.hpp"
#include "symbols.hpp"

namespace lamina::hip {
namespace {

// The runtime's version is major * 10^7 + minor * 10^5 + build.
constexpr int kOldestVersion = 60000000;      // the ABI changed in 6.0
constexpr int kSoundPagesVersion = 60443484;  // ROCm 6.4.2; before it, releasing frees nothing
constexpr int kDescriptorByValueVersion = 70100000;
constexpr int32_t kDlpackRocm = 10;

class Runtime final : public gpu::Runtime {
 public:
  Runtime() {
    static constexpr std::array<const char*, 5> kSonames = {
        "libamdhip64.so.7", "libamdhip64.so.6", "libamdhip64.so.5", "libamdhip64.so", nullptr};
    const lamina_library_search_t search = {sizeof(search), "LAMINA_HIP_LIBRARY", "libamdhip64",
                                            kSonames.data()};
    check(api().library_open(&search, &library_));
    check(bind(gpu::Need::kProbe));
    check(call(calls_.version, &version_));
    count_devices();
    if (bind(gpu::Need::kRequired) != LAMINA_OK) {
      throw Error(LAMINA_INCOMPATIBLE, title(), ": ", api().last_error());
    }
  }

  std::string title() const override {
    return concat("HIP ", version_ / 10000000, ".", version_ / 100000 % 100, ".",
                  version_ % 100000);
  }

  lamina_status_t enter(gpu::Entry& out) const override {
    lamina_status_t status = call(own_.get_device, &out.previous_device);
    if (status != LAMINA_OK || out.previous_device == ordinal_) return status;
    status = call(own_.set_device, ordinal_);
    out.switched = status == LAMINA_OK;
    return status;
  }

  void leave(const gpu::Entry& entry) const override {
    if (own_.set_device(entry.previous_device) != gpu::kSuccess) clear_error();
  }

  void clear_error() const override { own_.last_error(); }

  // A handle may come back for a new stream, but destroying the old one drained it.
  lamina_status_t stream_id(void* stream, uint64_t& out) const override {
    out = gpu::to_address(stream);
    return LAMINA_OK;
  }

  lamina_status_t enable_access_from(int peer) const override {
    check(call(own_.set_device, peer));
    int code = own_.enable_peer_access(ordinal_, 0);
    if (code == gpu::kErrorPeerAlreadyEnabled) {
      clear_error();
      code = gpu::kSuccess;
    }
    lamina_status_t status = result(own_.enable_peer_access.name, code);
    keep_first(status, call(own_.set_device, ordinal_));
    return status;
  }

  lamina_status_t copy(void* target, const void* source, size_t size, void* stream) const override {
    return call(own_.copy, target, source, size, kCopyDefault, stream);
  }

  lamina_status_t describe_pointer(void* pointer, gpu::PointerInfo& out) const override {
    PointerAttributes attributes{};
    const int code = own_.pointer_attributes(&attributes, pointer);
    out = {.ordinal = attributes.device};
    if (code == gpu::kErrorInvalidValue) {  // how some versions report a foreign pointer
      clear_error();
      return LAMINA_OK;
    }
    if (attributes.type == kMemoryHost) out.kind = gpu::PointerInfo::kPinned;
    if (attributes.type == kMemoryDevice) out.kind = gpu::PointerInfo::kDevice;
    if (attributes.type == kMemoryManaged || attributes.is_managed != 0) {
      out.kind = gpu::PointerInfo::kManaged;
    }
    return result(own_.pointer_attributes.name, code);
  }

 private:
  lamina_status_t bind(gpu::Need needed) {
    gpu::Calls& shared = calls_;
    Calls& own = own_;
    const std::array symbols = {LAMINA_HIP_SYMBOLS(LAMINA_GPU_SYMBOL)};
    return api().library_bind(library_, symbols.data(), symbols.size());
  }

  void count_devices() {
    const int code = calls_.device_count(&device_count_);
    if (code != gpu::kSuccess) clear_error();
    const bool none = code == gpu::kErrorNoDevice || (code == gpu::kSuccess && device_count_ == 0);
    if (version_ < kOldestVersion) {
      throw Error(none ? LAMINA_UNAVAILABLE : LAMINA_INCOMPATIBLE, origin(), " is too old",
                  none ? ", and sees no device" : "",
                  "; install ROCm 6 or 7, or point LAMINA_HIP_LIBRARY at its libamdhip64");
    }
    if (none) {
      throw Error(LAMINA_UNAVAILABLE, origin(), " reports no device; if there is an AMD GPU, ",
                  "check HIP_VISIBLE_DEVICES and that this user may open /dev/kfd");
    }
    if (code != gpu::kSuccess) {
      throw Error(LAMINA_DEVICE_ERROR, origin(),
                  " does not start: ", describe_failure(calls_.device_count.name, code));
    }
  }

  const char* error_name(int code) const override { return own_.error_name(code); }

  void open_device() override {
    native_device_ = ordinal_;
    // Pages are not preferred: new mappings have lost writes as late as ROCm 7.2.
    traits_ = {
        .dlpack_device_type = kDlpackRocm,
        .concurrent_managed_access = has_attribute(kAttributeConcurrentManagedAccess),
        .pools = has_pool_calls() && has_attribute(kAttributeMemoryPools),
        .pool_trim_counts_idle_bytes = true,
        .pages = version_ >= kSoundPagesVersion && has_page_calls() &&
                 has_attribute(kAttributeVirtualMemory),
        .map_fails_unseen = true,
        .format = LAMINA_FORMAT_HIP,
        .imports_descriptor_by_address = version_ < kDescriptorByValueVersion,
        .peers = has_peer_calls() && own_.enable_peer_access,
    };
    traits_.page_descriptors = traits_.pages && has_page_sharing_calls();
  }

  Calls own_;
};

}  // namespace
}  // namespace lamina::hip

LAMINA_PLUGIN(lamina::describe<lamina::gpu::VendorDriver<lamina::hip::Runtime>>(
    LAMINA_PLUGIN_DRIVER, "hip", "AMD GPUs through libamdhip64, ROCm 6 and 7",
    lamina::gpu::kOptions))
