// A vendor's runtime, pointed at one device. A subclass holds all that differs between vendors.
#pragma once

#include <lamina/lamina.h>

#include <lamina/error.hpp>
#include <string>
#include <type_traits>

#include "gpu/abi.hpp"

namespace lamina::gpu {

// How much a symbol is needed, in a vendor's list.
enum class Need {
  kProbe,  // to learn the version and count devices, so present in versions that are too old
  kRequired,
  kOptional,
};

// Makes a lamina_symbol_t of an entry in a vendor's list. It is required if its need is at most
// the variable `needed`.
#define LAMINA_GPU_SYMBOL(need, symbol, function) \
  lamina::gpu::wanted(function, #symbol, lamina::gpu::Need::need <= needed),

template <class Callable>
lamina_symbol_t wanted(Callable& function, const char* name, bool required) {
  function.name = name;
  return {name, &function.address, required ? 1U : 0U, 0};
}

// What the device and this version of the runtime can do.
struct Traits {
  int32_t dlpack_device_type = 0;
  bool total_may_be_too_low = false;  // as on an APU, which also allocates from the host's memory
  bool free_may_be_too_low = false;   // likewise, where the device is known to be one
  bool concurrent_managed_access = false;
  bool registering_is_quicker = false;  // than the vendor's own allocation of much pinned memory
  bool contexts = false;  // a device has several, each with its own null and per-thread streams
  bool device_events = false;  // one event can mark all of the device's streams
  bool pools = false;
  bool pool_trim_counts_idle_bytes = false;  // otherwise all reserved bytes
  bool pool_follows_events_soundly = false;
  bool pools_must_be_exportable = false;
  bool pages = false;
  bool pages_preferred = false;
  bool mixed_page_sizes = false;
  bool pages_need_rdma_flag = false;  // for a network card to reach them, as it does plain memory
  bool map_fails_unseen = false;
  bool freeing_ranges_is_unsafe = false;
  bool transfers_cross_pages = false;
  const char* format = "";  // of what it exports
  bool page_descriptors = false;
  bool imports_descriptor_by_address = false;  // otherwise by value
  bool external_import_takes_descriptor = false;
  bool ipc_memory_is_lost = false;  // freeing memory that has had an IPC handle gives none back
  bool uuid_is_vulkans = false;
  bool peers = false;
};

struct PointerInfo {
  enum Kind { kUnknown, kPinned, kDevice, kManaged };
  Kind kind = kUnknown;
  int ordinal = 0;
};

// The thread's state before `enter`.
struct Entry {
  bool switched = false;
  int previous_device = 0;
};

class Runtime {
 public:
  Runtime(const Runtime&) = delete;
  Runtime& operator=(const Runtime&) = delete;

  const Calls& calls() const { return calls_; }
  const Traits& traits() const { return traits_; }
  const lamina_library_t* library() const { return library_; }
  int version() const { return version_; }
  uint32_t device_count() const { return static_cast<uint32_t>(device_count_); }
  int ordinal() const { return ordinal_; }
  int native_device() const { return native_device_; }
  Location location() const { return {.id = ordinal_}; }
  bool has_external_calls() const;

  // False if the device's free count rules out `size` bytes. The device must be current. Throws.
  bool may_have_room(uint64_t size) const;

  // Points this at a device and learns its traits. Throws.
  void select(uint32_t device);

  template <class... Parameters>
  lamina_status_t call(const Function<Parameters...>& function,
                       std::type_identity_t<Parameters>... arguments) const {
    return result(function.name, function(arguments...));
  }
  // Turns the code that a vendor's function returned into a status with its cause.
  lamina_status_t result(const char* function, int code) const {
    return code == kSuccess ? LAMINA_OK : failure(function, code);
  }

  // Such as "HIP 6.3.42134".
  virtual std::string title() const = 0;
  // Makes the device current on this thread, and undoes that.
  virtual lamina_status_t enter(Entry& out) const = 0;
  virtual void leave(const Entry& entry) const = 0;
  // Keeps a failure that was handled here from surfacing in the host's next call.
  virtual void clear_error() const {}
  // For a stream that the host created.
  virtual lamina_status_t stream_id(void* stream, uint64_t& out) const = 0;
  // Not 0 if the thread's current context is one of the device's, but not its primary one.
  virtual uint64_t other_context_id() const { return 0; }
  // A wait for the primary context may leave such a context out. The first has the current one
  // included in the second from now on, and throws.
  virtual void note_current_context() const {}
  virtual lamina_status_t synchronize_other_contexts() const { return LAMINA_OK; }
  // Whether `stream` is a handle that now means a stream of such a context.
  bool means_other_context(const void* stream) const {
    const auto handle = reinterpret_cast<uintptr_t>(stream);
    return (handle == kStreamLegacy || handle == kStreamPerThread) && other_context_id() != 0;
  }
  // Needs Traits::device_events.
  virtual lamina_status_t record_device_event(void* /*event*/) const { return LAMINA_UNSUPPORTED; }
  // Tells `note_fallback` what this version of the runtime must do without.
  virtual void note_fallbacks(const lamina_allocator_t* /*self*/) const {}
  // Throws.
  virtual int native_device_of(int ordinal) const { return ordinal; }
  // The rest need the device to be current.
  // Opens the device's plain allocations to another device.
  virtual lamina_status_t enable_access_from(int peer) const = 0;
  virtual lamina_status_t copy(void* target, const void* source, size_t size,
                               void* stream) const = 0;
  virtual lamina_status_t describe_pointer(void* pointer, PointerInfo& out) const = 0;
  // Unmaps one page, and leaves nothing there that would keep its memory in use.
  // Returns the vendor's code.
  virtual int unmap(void* address, size_t size) const { return calls_.unmap(address, size); }
  // For an imported page that is still mapped at `address`, and is about to be released.
  virtual lamina_status_t prepare_import_release(void* /*address*/) const { return LAMINA_OK; }

 protected:
  Runtime() = default;
  ~Runtime() = default;

  // NULL if the runtime has no name for it.
  virtual const char* error_name(int code) const = 0;
  // Sets `native_device_` and `traits_` for `ordinal_`. Throws.
  virtual void open_device() = 0;

  // Such as "hipMalloc failed with hipErrorOutOfMemory (2)".
  std::string describe_failure(const char* function, int code) const;
  // The title and the path of the library.
  std::string origin() const;
  bool has_attribute(int attribute) const;
  bool has_pool_calls() const;
  bool has_page_calls() const;
  bool has_page_sharing_calls() const { return calls_.page_export && calls_.page_import; }
  bool has_peer_calls() const { return calls_.can_access_peer && calls_.pool_set_access; }

  Calls calls_;
  Traits traits_;
  const lamina_library_t* library_ = nullptr;
  int version_ = 0;
  int device_count_ = 0;
  int ordinal_ = 0;
  int native_device_ = 0;

 private:
  [[gnu::cold]] lamina_status_t failure(const char* function, int code) const;
};

// Makes the device current for its lifetime, and then restores the thread as it was.
class Scope {
 public:
  enum Mode {
    kQueue,    // for calls that only queue work, which a capture may record
    kRelaxed,  // for all others, which would otherwise ruin any capture under way
  };

  // If the calls are on `stream`, and that belongs to the current context, the context stays.
  explicit Scope(const Runtime& runtime, Mode mode = kRelaxed, const void* stream = nullptr);
  Scope(const Scope&) = delete;
  Scope& operator=(const Scope&) = delete;
  ~Scope();

  // Calls that give something back go ahead even if this is a failure.
  lamina_status_t status() const { return status_; }

  template <class... Parameters>
  lamina_status_t call(const Function<Parameters...>& function,
                       std::type_identity_t<Parameters>... arguments) const {
    return status_ == LAMINA_OK ? runtime_.call(function, arguments...) : status_;
  }

 private:
  const Runtime& runtime_;
  Entry entry_;
  lamina_status_t status_;
  bool relaxed_ = false;
  int capture_mode_ = kCaptureModeRelaxed;
};

}  // namespace lamina::gpu
