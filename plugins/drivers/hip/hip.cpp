// The `hip` driver: AMD GPUs through libamdhip64.
#include <sys/mman.h>

#include <array>
#include <cerrno>
#include <cstdlib>
#include <lamina/plugin.hpp>

#include "faults.hpp"
#include "gpu/driver.hpp"
#include "quirks.hpp"
#include "symbols.hpp"

namespace lamina::hip {
namespace {

constexpr int32_t kDlpackRocm = 10;

// Replaces a mapping of a file with a bare reservation, as later versions of ROCr do themselves.
// MADV_FREE tells the two apart, since it refuses anything but private, anonymous memory.
void drop_host_mapping(void* address, size_t size) {
  if (madvise(address, 1, MADV_FREE) == 0 || errno != EINVAL) return;
  constexpr int kFlags = MAP_FIXED | MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;
  // If this fails, the page is still unmapped, and its memory returns with the range.
  static_cast<void>(mmap(address, size, PROT_NONE, kFlags, -1, 0));
}

bool uses_legacy_ipc() {
  const char* setting = std::getenv("HSA_ENABLE_IPC_MODE_LEGACY");
  return setting != nullptr && std::string_view(setting) == "1";
}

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
    quirks_ = quirks_of(version_);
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

  int unmap(void* address, size_t size) const override {
    const int code = calls_.unmap(address, size);
    if (code == gpu::kSuccess && quirks_.unmap_leaves_host_mapping) {
      drop_host_mapping(address, size);
    }
    return code;
  }

  // Asking for ROCr's handle adds a reference, and the other one is HIP's. The mapping keeps the
  // page until the unmap.
  lamina_status_t prepare_import_release(void* address) const override {
    if (!quirks_.imported_pages_are_lost) return LAMINA_OK;
    uint64_t page = 0;
    if (rocr_.retain_page(&page, address) == 0 && rocr_.release_page(page) == 0 &&
        rocr_.release_page(page) == 0) {
      return LAMINA_OK;
    }
    return fail(LAMINA_DEVICE_ERROR, "ROCr does not release an imported page on ", title());
  }

  void note_fallbacks(const lamina_allocator_t* self) const override {
    if (const char* cause = why_no_pages()) {
      api().note_fallback(self,
                          concat("no pages, so sharing is by IPC handle only: ", cause).c_str());
    }
    if (traits_.ipc_memory_is_lost) {
      api().note_fallback(self,
                          "memory that has had an IPC handle is kept for reuse, since this version "
                          "of HIP does not free it; share by descriptor to avoid that");
    }
  }

 private:
  // NULL if nothing is wrong with this version's pages.
  const char* why_no_pages() const {
    if (quirks_.released_pages_are_lost) return "before ROCm 6.4.2, releasing one frees nothing";
    const bool needs_rocr = quirks_.shutdown_crashes_on_mappings || quirks_.imported_pages_are_lost;
    if (needs_rocr && !(rocr_.initialize && rocr_.retain_page && rocr_.release_page)) {
      return "this version of HIP needs workarounds in ROCr, which was not found beneath it";
    }
    return nullptr;
  }

  lamina_status_t bind(gpu::Need needed) {
    gpu::Calls& shared = calls_;
    Calls& own = own_;
    RocrCalls& rocr = rocr_;
    const std::array symbols = {LAMINA_HIP_SYMBOLS(LAMINA_GPU_SYMBOL)
                                    LAMINA_ROCR_SYMBOLS(LAMINA_GPU_SYMBOL)};
    return api().library_bind(library_, symbols.data(), symbols.size());
  }

  void count_devices() {
    const int code = calls_.device_count(&device_count_);
    if (code != gpu::kSuccess) clear_error();
    const bool none = code == gpu::kErrorNoDevice || (code == gpu::kSuccess && device_count_ == 0);
    if (version_ < kOldestVersion) {
      throw Error(none ? LAMINA_UNAVAILABLE : LAMINA_INCOMPATIBLE, origin(), " is too old",
                  none ? ", and sees no device" : "",
                  "; install ROCm 6 or later, or point LAMINA_HIP_LIBRARY at its libamdhip64");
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
        // Not every version says that an APU is integrated.
        .total_may_be_too_low = true,
        .free_may_be_too_low = has_attribute(kAttributeIntegrated),
        .concurrent_managed_access = has_attribute(kAttributeConcurrentManagedAccess),
        .pools = has_pool_calls() && has_attribute(kAttributeMemoryPools),
        .pool_trim_counts_idle_bytes = true,
        .pools_must_be_exportable = quirks_.unmap_leaves_host_mapping,
        .pages =
            why_no_pages() == nullptr && has_page_calls() && has_attribute(kAttributeVirtualMemory),
        .map_fails_unseen = true,
        // Every version frees a range's addresses before it takes the range out of its table. That
        // late removal can hit whatever another call has placed at the same address.
        .freeing_ranges_is_unsafe = true,
        .format = LAMINA_FORMAT_HIP,
        .imports_descriptor_by_address = quirks_.imports_descriptor_by_address,
        .ipc_memory_is_lost = quirks_.ipc_memory_is_lost && !uses_legacy_ipc(),
        .peers = has_peer_calls() && own_.enable_peer_access,
    };
    traits_.page_descriptors = traits_.pages && has_page_sharing_calls();
    if (traits_.pages && quirks_.shutdown_crashes_on_mappings && rocr_.initialize() != 0) {
      throw Error(LAMINA_DEVICE_ERROR, "hsa_init failed beneath ", origin());
    }
  }

  Calls own_;
  RocrCalls rocr_;
  Quirks quirks_{};
};

class Driver : public gpu::VendorDriver<Runtime> {
 public:
  using VendorDriver::VendorDriver;

  // NOLINTNEXTLINE(bugprone-derived-method-shadowing-base-method): `describe` calls it by name
  lamina_capability_t query_capability(const char* id) {
    if (is_capability<lamina_faults_table_t>(id)) return faults_capability(vendor.library());
    return VendorDriver::query_capability(id);
  }
};

}  // namespace
}  // namespace lamina::hip

LAMINA_PLUGIN_USING(await_frees,
                    lamina::describe<lamina::hip::Driver>(
                        LAMINA_PLUGIN_DRIVER, "hip",
                        "AMD GPUs through libamdhip64, ROCm 6 and later", lamina::gpu::kOptions))
