#include "interceptor.hpp"

#include <unistd.h>

#include <cstdlib>
#include <cstring>

#include "callers.hpp"

namespace lamina::intercept {
namespace {

// While it is set, an allocation comes from a plugin, and serving that would recurse.
thread_local bool is_in_chain = false;

std::string_view variable(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : "";
}

}  // namespace

Interceptor::Interceptor(Vendor& vendor, void (*at_exit)()) : vendor_(vendor), at_exit_(at_exit) {
  const std::string_view size = variable("LAMINA_PASS_THROUGH");
  if (!size.empty() && api().parse_size(size.data(), &pass_through_size_) != LAMINA_OK) {
    throw Error(LAMINA_INVALID_ARGUMENT, "LAMINA_PASS_THROUGH: ", api().last_error());
  }
  defers_frees_ = variable("LAMINA_DEFER_FREES") == "1";
}

int Interceptor::code_for(lamina_status_t status) noexcept {
  if (status == LAMINA_OUT_OF_MEMORY || status == LAMINA_OUT_OF_HOST_MEMORY ||
      status == LAMINA_OUT_OF_RANGE) {
    exhaustion_.print(api().last_error());
    return kErrorOutOfMemory;
  }
  // After a kernel's fault or the runtime's shutdown, every call gives the code for that.
  if (status == LAMINA_DEVICE_ERROR && !streams_.is_any_capturing()) {
    if (const int code = vendor_.real.synchronize_device()) return code;
  }
  failure_.print(api().last_error());
  return status == LAMINA_DEVICE_ERROR ? kErrorUnknown : kErrorInvalidValue;
}

// What a bad or empty request means differs by vendor and version, so the vendor answers it.
bool Interceptor::may_serve(const void* caller, void** out, size_t size) const {
  return out != nullptr && size != 0 && !is_in_chain && devices_.is_serving() &&
         !is_collective_library(caller);
}

void* Interceptor::allocate_on(Device& device, size_t size, lamina_stream_t* stream) {
  struct InChain {
    InChain() { is_in_chain = true; }
    ~InChain() { is_in_chain = false; }
  } const in_chain;
  const lamina_block_t block = device.allocate(size, stream);
  const lamina_fence_t ready = stream != nullptr ? api().fence_mark(stream) : lamina_fence_t{};
  try {
    allocations_.insert(block.device_address, size, Allocation{&device, block, size, ready});
  } catch (const std::bad_alloc&) {
    device.chain().free_block(block, stream);
    throw;
  }
  // The vendor's runtime has started by now, so this runs before the handler that shuts it down.
  if (allocating_process_ == 0 && allocating_process_.exchange(getpid()) == 0)
    std::atexit(at_exit_);
  return to_pointer(block.device_address);
}

void Interceptor::check_blocks() noexcept {
  if (getpid() != allocating_process_) return;
  guard([&] {
    for (Device* device : devices_.all()) device->check_blocks();
  });
}

bool Interceptor::allocate(const void* caller, void** out, size_t size) {
  if (size >= pass_through_size_ || !may_serve(caller, out, size)) return false;
  Device* device = devices_.open(vendor_.current_device());
  if (device == nullptr) return false;
  *out = nullptr;  // what a failure leaves
  *out = allocate_on(*device, size, LAMINA_HOST_STREAM);
  return true;
}

bool Interceptor::allocate_pitched(const void* caller, void** out, size_t* out_pitch, size_t width,
                                   size_t rows) {
  if (out_pitch == nullptr || width > LAMINA_MAX_SIZE) return false;
  const size_t pitch = align_up(width, vendor_.traits.alignment);
  size_t size = 0;
  if (__builtin_mul_overflow(pitch, rows, &size) || !allocate(caller, out, size)) return false;
  *out_pitch = pitch;
  return true;
}

bool Interceptor::allocate_async(const void* caller, void** out, size_t size,
                                 std::optional<void*> pool, void* native) {
  // During a capture the call makes a node of the graph, and no memory.
  if (!may_serve(caller, out, size) || vendor_.is_capturing(native)) return false;
  const StreamUse stream = streams_.use(native);
  if (stream.device() == nullptr) return false;
  const int ordinal = stream.device()->ordinal();
  if (!pool && vendor_.real.current_pool(&pool.emplace(), ordinal) != kSuccess) return false;
  if (pools_.device_of(*pool, ordinal) != ordinal) return false;
  *out = nullptr;
  *out = allocate_on(*stream.device(), size, stream.get());
  return true;
}

// Given an address in a slab, the vendor might free the slab, and every other block in it.
bool Interceptor::refuse_bad_free(void* pointer) {
  if (pointer == nullptr) return false;
  for (const Device* device : devices_.all()) {
    if (!device->holds(to_address(pointer))) continue;
    device->report_bad_free(to_address(pointer));
    return true;
  }
  return false;
}

int Interceptor::free(void* pointer) {
  const std::optional<Allocation> allocation = allocations_.take(to_address(pointer));
  if (!allocation)
    return refuse_bad_free(pointer) ? kErrorInvalidValue : vendor_.real.free(pointer);
  Device& device = *allocation->device;
  // In CUDA, a plain free of stream-ordered memory promises that all work on it has ended.
  const bool needs_no_wait = allocation->ready.stream != nullptr && !vendor_.traits.always_waits;
  if (needs_no_wait && api().fence_order(allocation->ready, LAMINA_HOST_STREAM) == LAMINA_OK) {
    device.chain().free_block(allocation->block);
  } else if (needs_no_wait || defers_frees_) {
    device.defer_free(allocation->block);
  } else {
    device.free_after_wait(allocation->block);
  }
  return kSuccess;
}

int Interceptor::free_async(void* pointer, void* native) {
  if (!allocations_.find(to_address(pointer), [](const Allocation&) {})) {
    return refuse_bad_free(pointer) ? kErrorInvalidValue : vendor_.real.free_async(pointer, native);
  }
  if (vendor_.is_capturing(native)) {
    refused_free_.print("a graph cannot free memory that was allocated outside a capture");
    return kErrorInvalidValue;
  }
  const StreamUse stream = streams_.use(native);
  // No chain knows a stream of another context, so the host has to wait for it.
  if (stream.device() == nullptr) {
    if (const int code = vendor_.real.synchronize_stream(native)) return code;
  }
  const std::optional<Allocation> allocation = allocations_.take(to_address(pointer));
  if (!allocation) return kErrorInvalidValue;  // another thread freed it
  const Chain& chain = allocation->device->chain();
  lamina_stream_t* const order = stream.get();
  if (stream.device() == nullptr || stream.device() == allocation->device) {
    chain.free_block(allocation->block, order);
  } else {
    check(api().block_free_after(chain.get(), &allocation->block, LAMINA_HOST_STREAM, &order, 1));
  }
  return kSuccess;
}

bool Interceptor::release_idle() {
  if (is_in_chain) return false;
  bool has_released = false;
  for (Device* device : devices_.all()) has_released = device->release_idle() || has_released;
  return has_released;
}

std::optional<Allocation> Interceptor::find_containing(const void* pointer) {
  std::optional<Allocation> found;
  allocations_.find_containing(to_address(pointer), [&](const Allocation& each) { found = each; });
  return found;
}

int Interceptor::memory_info(size_t* out_free, size_t* out_total) {
  Device* device = devices_.open(vendor_.current_device());
  if (device == nullptr) return vendor_.real.memory_info(out_free, out_total);
  size_t free_bytes = 0;
  size_t total_bytes = 0;
  if (const int code = vendor_.real.memory_info(&free_bytes, &total_bytes)) return code;
  device->correct_memory_info(free_bytes, total_bytes);
  if (out_free != nullptr) *out_free = free_bytes;
  if (out_total != nullptr) *out_total = total_bytes;
  return kSuccess;
}

bool Interceptor::is_whole_allocation(const Allocation& allocation) const {
  void* const start = to_pointer(allocation.block.device_address);
  void* base = nullptr;
  size_t size = 0;
  return !allocation.device->is_paged() &&
         vendor_.real.address_range(&base, &size, start) == kSuccess && base == start &&
         size <= align_up(allocation.size, vendor_.traits.alignment);
}

int Interceptor::ipc_handle(void* out_handle, void* pointer) {
  const std::optional<Allocation> allocation = find_containing(pointer);
  if (!allocation || is_whole_allocation(*allocation)) {
    return vendor_.real.ipc_handle(out_handle, pointer);
  }
  const std::string line = concat(
      "a block of ", format_size(allocation->size), " gets no IPC handle, because it is no whole ",
      "allocation of the vendor's; use `lamina run --pass-through ", allocation->size, "b`",
      allocation->ready.stream != nullptr ? " and a plain allocation" : "");
  refused_ipc_.print(line.c_str());
  return kErrorInvalidValue;
}

void Interceptor::correct_attribute(const Allocation& allocation, int attribute, void* value) {
  void* const start = to_pointer(allocation.block.device_address);
  if (attribute == kPointerRangeStart) std::memcpy(value, &start, sizeof(start));
  if (attribute == kPointerRangeSize) {
    // HIP has written only 32 bits of it, and its callers may have no room for more.
    uint64_t probe = UINT64_MAX;
    vendor_.real.pointer_attribute(&probe, attribute, start);
    std::memcpy(value, &allocation.size, probe >> 32 == UINT32_MAX ? 4 : sizeof(allocation.size));
  }
  // The vendors differ in the width of this boolean, but only its first byte can be set.
  if (attribute == kPointerIsIpcCapable && !is_whole_allocation(allocation)) {
    std::memset(value, 0, 1);
  }
}

int Interceptor::end_capture(void* native, void** out_graph) {
  const int code = streams_.end_capture(native, out_graph);
  if (defers_frees_) return code;
  // The program must get its graph even if these fail.
  for (Device* device : devices_.all()) guard([&] { device->complete_deferred_frees(); });
  return code;
}

int Interceptor::set_pool_access(void* pool, const AccessDescription* access, size_t count) {
  if (const int code = vendor_.real.set_pool_access(pool, access, count)) return code;
  const Device* device = devices_.open(pools_.device_of(pool));
  if (device == nullptr) return kSuccess;
  for (const AccessDescription& one : std::span(access, count)) {
    if (one.location.type == kLocationDevice && one.flags != 0) {
      check(device->enable_access_from(one.location.id));
    }
  }
  return kSuccess;
}

int Interceptor::trim_pool(void* pool, size_t bytes_to_keep) {
  if (const int code = vendor_.real.trim_pool(pool, bytes_to_keep)) return code;
  if (const Device* device = devices_.find(pools_.device_of(pool))) {
    device->chain().trim(bytes_to_keep);
  }
  return kSuccess;
}

int Interceptor::finish_enabling_peer(int owner, int code) {
  if (code != kSuccess && code != kErrorPeerAlreadyEnabled) return code;
  const int accessor = vendor_.current_device();
  const Device* device = devices_.is_serving() ? devices_.open(owner) : devices_.find(owner);
  if (device == nullptr || accessor == kNoDevice) return code;
  check(device->enable_access_from(accessor));
  // "Already enabled" is an error only if the program did that, and not Lamina.
  const std::lock_guard lock(peers_mutex_);
  return programs_peers_.emplace(accessor, owner).second ? kSuccess : code;
}

// A default chain cannot be replaced, and a reset destroys its streams and events. So the vendor
// serves all later calls.
void Interceptor::prepare_reset(int ordinal) {
  reset_.print("the program reset a device, so from now on the vendor serves its allocations");
  devices_.stop_serving();
  Device* device = devices_.find(ordinal);
  if (device == nullptr) return;
  devices_.forget(*device);
  std::vector<uint64_t> addresses;
  allocations_.for_each([&](const Allocation& each) {
    if (each.device == device) addresses.push_back(each.block.device_address);
  });
  // A reset does not free mapped pages, so they go now. After a fault, each step may fail.
  streams_.close_all_of(*device);
  for (const uint64_t address : addresses) {
    if (const auto allocation = allocations_.take(address)) {
      guard([&] { device->defer_free(allocation->block); });
    }
  }
  guard([&] { device->release_idle(); });
}

}  // namespace lamina::intercept
