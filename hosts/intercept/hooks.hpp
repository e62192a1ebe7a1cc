// The functions that take the vendors' places.
#pragma once

#include <memory>
#include <tuple>

#include "interceptor.hpp"

// In a hook: where the program's call will return to.
#define LAMINA_CALLER __builtin_return_address(0)

namespace lamina::intercept {

// The hook for a function of the vendor's library, or NULL. They throw if there is no library.
void* find_hip_hook(const char* name);
void* find_cuda_hook(const char* name);

template <class Function>
void* address_of_hook(Function* hook) {
  return reinterpret_cast<void*>(hook);
}

// Whether a null stream means the calling thread's own, as in the vendors' _spt and _ptsz calls.
enum NullStream { kLegacy, kPerThread };

// The hooks whose arguments are the same for both vendors. `Kind` is a Vendor.
template <class Kind>
class SharedHooks {
 public:
  // Must come before any hook is handed out. It takes no lock, since it opens a library and may
  // itself be called from a library's constructor.
  static void start() {
    if (instance_ != nullptr) return;
    auto made = std::make_unique<Instance>();
    Instance* none = nullptr;
    if (instance_.compare_exchange_strong(none, made.get())) std::ignore = made.release();
  }

  static int allocate(void** out, size_t size) {
    return serve_or_pass([&, caller = LAMINA_CALLER] { return self().allocate(caller, out, size); },
                         [&] { return real().allocate(out, size); });
  }

  static int allocate_elements(void** out, size_t* out_pitch, size_t width, size_t height,
                               unsigned element) {
    return serve_or_pass(
        [&, caller = LAMINA_CALLER] {
          return (element == 4 || element == 8 || element == 16) &&
                 self().allocate_pitched(caller, out, out_pitch, width, height);
        },
        [&] { return real().allocate_elements(out, out_pitch, width, height, element); });
  }

  template <NullStream kNull>
  static int allocate_async(void** out, size_t size, void* stream) {
    stream = meant<kNull>(stream);
    return serve_or_pass(
        [&, caller = LAMINA_CALLER] {
          return self().allocate_async(caller, out, size, {}, stream);
        },
        [&] { return real().allocate_async(out, size, stream); });
  }

  template <NullStream kNull>
  static int allocate_from_pool(void** out, size_t size, void* pool, void* stream) {
    stream = meant<kNull>(stream);
    return serve_or_pass(
        [&, caller = LAMINA_CALLER] {
          return self().allocate_async(caller, out, size, pool, stream);
        },
        [&] { return real().allocate_from_pool(out, size, pool, stream); });
  }

  static int free(void* pointer) {
    return self().run([&] { return self().free(pointer); });
  }

  template <NullStream kNull>
  static int free_async(void* pointer, void* stream) {
    return self().run([&] { return self().free_async(pointer, meant<kNull>(stream)); });
  }

  // For a call that takes device memory, and is never served.
  template <OwnAllocation SharedCalls::*kCall>
  static int make_room_for(uintptr_t a, uintptr_t b, uintptr_t c, uintptr_t d, uintptr_t e) {
    return serve_or_pass([] { return false; }, [&] { return (real().*kCall)(a, b, c, d, e); });
  }

  static int create_pool(void** out, const PoolProperties* properties) {
    return self().run([&] {
      const int code = real().create_pool(out, properties);
      if (code == kSuccess) self().pools().add(*out, *properties);
      return code;
    });
  }

  static int destroy_pool(void* pool) {
    self().pools().remove(pool);
    return real().destroy_pool(pool);
  }

  static int set_pool_access(void* pool, const AccessDescription* access, size_t count) {
    return self().run([&] { return self().set_pool_access(pool, access, count); });
  }

  static int trim_pool(void* pool, size_t bytes_to_keep) {
    return self().run([&] { return self().trim_pool(pool, bytes_to_keep); });
  }

  static int memory_info(size_t* out_free, size_t* out_total) {
    return self().run([&] { return self().memory_info(out_free, out_total); });
  }

  static int address_range(void** out_base, size_t* out_size, void* pointer) {
    return self().run([&] {
      const auto allocation = self().find_containing(pointer);
      if (!allocation) return real().address_range(out_base, out_size, pointer);
      if (out_base != nullptr) *out_base = to_pointer(allocation->block.device_address);
      if (out_size != nullptr) *out_size = allocation->size;
      return kSuccess;
    });
  }

  static int pointer_attribute(void* value, int attribute, void* pointer) {
    return self().run([&] {
      const int code = real().pointer_attribute(value, attribute, pointer);
      if (code == kSuccess) correct_attributes({&attribute, 1}, &value, pointer);
      return code;
    });
  }

  static int pointer_attributes(unsigned count, const int* attributes, void* const* values,
                                void* pointer) {
    return self().run([&] {
      const int code = real().pointer_attributes(count, attributes, values, pointer);
      if (code == kSuccess) correct_attributes({attributes, count}, values, pointer);
      return code;
    });
  }

  static int ipc_handle(void* out, void* pointer) {
    return self().run([&] { return self().ipc_handle(out, pointer); });
  }

  static int destroy_stream(void* stream) {
    return self().run([&] { return self().streams().destroy(stream); });
  }

  template <NullStream kNull>
  static int begin_capture(void* stream, int mode) {
    stream = meant<kNull>(stream);
    return begin_with(stream, [&] { return real().begin_capture(stream, mode); });
  }

  template <NullStream kNull>
  static int begin_capture_to_graph(void* stream, void* graph, const void* nodes, const void* edges,
                                    size_t count, int mode) {
    stream = meant<kNull>(stream);
    return begin_with(stream, [&] {
      return real().begin_capture_to_graph(stream, graph, nodes, edges, count, mode);
    });
  }

  template <NullStream kNull>
  static int end_capture(void* stream, void** out_graph) {
    return self().run([&] { return self().end_capture(meant<kNull>(stream), out_graph); });
  }

  static Kind& vendor() { return instance_.load()->vendor; }

 protected:
  static Interceptor& self() { return instance_.load()->interceptor; }
  static const SharedCalls& real() { return vendor().real; }

  // `serve` returns false if the request is for `pass`, the vendor's call.
  template <class Serve, class Pass>
  static int serve_or_pass(Serve serve, Pass pass) {
    return self().run([&] { return serve() ? kSuccess : self().with_room(pass); });
  }

 private:
  struct Instance {
    Kind vendor;
    Interceptor interceptor{vendor, [] { self().check_blocks(); }};
  };

  template <NullStream kNull>
  static void* meant(void* stream) {
    return kNull == kPerThread && stream == nullptr ? to_pointer(kStreamPerThread) : stream;
  }

  template <class Begin>
  static int begin_with(void* stream, Begin begin) {
    return self().run([&] { return self().streams().begin_capture(stream, begin); });
  }

  static void correct_attributes(std::span<const int> attributes, void* const* values,
                                 void* pointer) {
    for (const int attribute : attributes) {
      void* const value = *values++;
      // Most queries are for none of these, and need no lookup.
      if (attribute < kPointerIsIpcCapable || attribute > kPointerRangeSize) continue;
      if (const auto allocation = self().find_containing(pointer); allocation && value != nullptr) {
        self().correct_attribute(*allocation, attribute, value);
      }
    }
  }

  // Never destroyed, since programs free memory from their own static destructors.
  static inline std::atomic<Instance*> instance_{nullptr};
};

}  // namespace lamina::intercept
