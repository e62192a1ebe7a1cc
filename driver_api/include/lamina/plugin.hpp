// Writing a plugin in C++. An allocator is a class, built from `const lamina_create_info_t&`, with
// any of these members; the loader forwards what it leaves out.
//
//   lamina_status_t allocate(const lamina_request_t&, lamina_stream_t*, lamina_block_t& out);
//   lamina_status_t free(const lamina_block_t&, lamina_stream_t*);
//   lamina_status_t trim(uint64_t target_bytes);
//   lamina_status_t query_heap(uint32_t index, lamina_heap_t& out);
//   void query_statistics(uint32_t flags, lamina_statistics_t& out);
//   lamina_capability_t query_capability(const char* id);
//   static lamina_status_t count_devices(uint32_t& out);  // drivers
//
// Any of them may throw. One that returns no status then gives a zeroed result.
#pragma once

#include <lamina/lamina.h>

#include <lamina/block.hpp>
#include <lamina/error.hpp>
#include <lamina/host_memory.hpp>
#include <lamina/options.hpp>
#include <span>
#include <string_view>

namespace lamina {

// The allocator beneath a layer.
class Upstream {
 public:
  explicit Upstream(const lamina_create_info_t& info) : link_(info.self->upstream) {}
  explicit Upstream(const lamina_allocator_t* link) : link_(link) {}

  lamina_status_t allocate(const lamina_request_t& request, lamina_stream_t* stream,
                           lamina_block_t& out) const {
    return link_->vtable->allocate(link_, &request, stream, &out);
  }
  lamina_status_t free(const lamina_block_t& block, lamina_stream_t* stream) const {
    return link_->vtable->free(link_, &block, stream);
  }
  lamina_status_t query_heap(uint32_t index, lamina_heap_t& out) const {
    return link_->vtable->query_heap(link_, index, &out);
  }
  lamina_statistics_t statistics(uint32_t flags = 0) const {
    lamina_statistics_t out{};
    link_->vtable->query_statistics(link_, flags, &out);
    return out;
  }
  lamina_capability_t query_capability(const char* id) const {
    return link_->vtable->query_capability(link_, id);
  }

  template <class Table>
  Capability<Table> capability() const {
    return Capability<Table>(query_capability(kCapabilityId<Table>));
  }

  Vector<lamina_heap_t> heaps(HostMemory memory) const {
    Vector<lamina_heap_t> all(memory);
    lamina_heap_t heap{};
    while (all.size() < LAMINA_MAX_HEAPS &&
           query_heap(static_cast<uint32_t>(all.size()), heap) == LAMINA_OK) {
      all.push_back(heap);
    }
    return all;
  }

  // The innermost link of the chain.
  Upstream driver() const {
    const lamina_allocator_t* link = link_;
    while (link->upstream != nullptr) link = link->upstream;
    return Upstream(link);
  }

  bool operator==(const Upstream&) const = default;

 private:
  const lamina_allocator_t* link_;
};

template <class Table>
bool is_capability(const char* id) {
  return std::string_view(id) == kCapabilityId<Table>;
}

// The `query_capture` of a driver that has no graphs.
inline lamina_status_t never_captured(void* /*context*/, void* /*stream*/, uint32_t* out_captured) {
  *out_captured = 0;
  return LAMINA_OK;
}

namespace detail {

template <auto Member>
struct Slot;

template <class Result, class Class, class... Arguments, Result (Class::*Member)(Arguments...)>
struct Slot<Member> {
  static Result call(void* context, Arguments... arguments) noexcept {
    const auto body = [&] { return (static_cast<Class*>(context)->*Member)(arguments...); };
    if constexpr (std::is_same_v<Result, lamina_status_t>) {
      return guard(body);
    } else if constexpr (std::is_void_v<Result>) {
      guard(body);
    } else {
      Result result{};
      guard([&] { result = body(); });
      return result;
    }
  }
};

template <class T>
struct Instance {
  explicit Instance(const lamina_create_info_t& info)
      : allocator(info), memory(info.host_allocator) {}

  static T& of(const lamina_allocator_t* self) {
    return static_cast<Instance*>(self->state)->allocator;
  }

  T allocator;
  HostMemory memory;
};

template <class T>
constexpr lamina_allocator_vtable_t make_vtable() {
  using Self = const lamina_allocator_t*;
  lamina_allocator_vtable_t vtable{};
  vtable.struct_size = sizeof(vtable);
  vtable.destroy = [](Self self) {
    auto* instance = static_cast<Instance<T>*>(self->state);
    guard([&] { HostDeleter<Instance<T>>{instance->memory}(instance); });
  };
  if constexpr (requires { &T::allocate; }) {
    vtable.allocate = [](Self self, const lamina_request_t* request, lamina_stream_t* stream,
                         lamina_block_t* out) {
      return guard([&] { return Instance<T>::of(self).allocate(*request, stream, *out); });
    };
  }
  if constexpr (requires { &T::free; }) {
    vtable.free = [](Self self, const lamina_block_t* block, lamina_stream_t* stream) {
      return guard([&] { return Instance<T>::of(self).free(*block, stream); });
    };
  }
  if constexpr (requires { &T::trim; }) {
    vtable.trim = [](Self self, uint64_t target_bytes) {
      return guard([&] { return Instance<T>::of(self).trim(target_bytes); });
    };
  }
  if constexpr (requires { &T::query_heap; }) {
    vtable.query_heap = [](Self self, uint32_t index, lamina_heap_t* out) {
      return guard([&] { return Instance<T>::of(self).query_heap(index, *out); });
    };
  }
  if constexpr (requires { &T::query_statistics; }) {
    vtable.query_statistics = [](Self self, uint32_t flags, lamina_statistics_t* out) {
      guard([&] { Instance<T>::of(self).query_statistics(flags, *out); });
    };
  }
  if constexpr (requires { &T::query_capability; }) {
    vtable.query_capability = [](Self self, const char* id) {
      lamina_capability_t found{};
      guard([&] { found = Instance<T>::of(self).query_capability(id); });
      return found;
    };
  }
  return vtable;
}

template <class T>
lamina_status_t create(const lamina_create_info_t* info,
                       const lamina_allocator_vtable_t** out_vtable, void** out_state) {
  static constexpr lamina_allocator_vtable_t kVtable = make_vtable<T>();
  return guard([&] {
    *out_state = make_owned<Instance<T>>(info->host_allocator, *info).release();
    *out_vtable = &kVtable;
  });
}

}  // namespace detail

// A capability's function that calls a non-const member of its context: `slot<&Limit::set>`.
template <auto Member>
inline constexpr auto slot = &detail::Slot<Member>::call;

template <class T>
constexpr lamina_plugin_t describe(uint32_t kind, const char* name, const char* summary,
                                   std::span<const lamina_option_help_t> options = {},
                                   uint32_t flags = 0) {
  lamina_plugin_t plugin{};
  plugin.struct_size = sizeof(plugin);
  plugin.abi_version = LAMINA_ABI_VERSION;
  plugin.kind = kind;
  plugin.name = name;
  plugin.summary = summary;
  plugin.options = options.data();
  plugin.option_count = static_cast<uint32_t>(options.size());
  plugin.flags = flags;
  plugin.create = &detail::create<T>;
  if constexpr (requires { &T::count_devices; }) {
    plugin.count_devices = [](uint32_t* out) {
      return guard([&] { return T::count_devices(*out); });
    };
  }
  return plugin;
}

}  // namespace lamina

// Defines a library's entry point: `LAMINA_PLUGIN(lamina::describe<Mine>(...))`. The plugin loads
// in every release from 0.1.0 on, whose table ends with `library_bind`.
#define LAMINA_PLUGIN(...) LAMINA_PLUGIN_USING(library_bind, __VA_ARGS__)

// The same, for a plugin that uses later slots of the loader's table, up to `last_slot`. It refuses
// a loader that lacks them.
#define LAMINA_PLUGIN_USING(last_slot, ...)                                        \
  extern "C" const lamina_plugin_t* lamina_plugin_entry(const lamina_api_t* api) { \
    static constexpr lamina_plugin_t kPlugin = __VA_ARGS__;                        \
    if (api->abi_version != LAMINA_ABI_VERSION ||                                  \
        !LAMINA_HAS_FIELD(lamina_api_t, api, last_slot)) {                         \
      return nullptr;                                                              \
    }                                                                              \
    lamina::use_api(api);                                                          \
    return &kPlugin;                                                               \
  }
