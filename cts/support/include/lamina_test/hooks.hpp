// Plugins that run a test's own code at chosen points of the loader's calls.
#pragma once

#include <atomic>
#include <functional>
#include <lamina/host.hpp>
#include <lamina/plugin.hpp>

namespace lamina::test {

// While one exists, chains can name these:
//   counter     a driver of 256 devices, each with 1 GiB of addresses that have no memory behind
//   them hook        a layer that keeps nothing trim-hook   the same, with a `trim`
class Hooks {
 public:
  static constexpr uint64_t kCapacity = kGiB;

  Hooks() {
    static constexpr std::array kPlugins = {
        describe<Counter>(LAMINA_PLUGIN_DRIVER, "counter", ""),
        describe<Hook>(LAMINA_PLUGIN_LAYER, "hook", ""),
        describe<TrimHook>(LAMINA_PLUGIN_LAYER, "trim-hook", "")};
    for (const lamina_plugin_t& plugin : kPlugins) api().plugin_register(&plugin);
    current = this;
  }
  Hooks(const Hooks&) = delete;
  Hooks& operator=(const Hooks&) = delete;
  ~Hooks() { current = nullptr; }

  std::function<void(const lamina_block_t&)> in_driver_free;  // before the bytes are available
  std::function<void(const lamina_create_info_t&)> on_create;
  std::function<lamina_status_t()> on_allocate;
  std::function<void()> after_free;
  std::function<void()> on_trim;
  std::atomic<const lamina_allocator_t*> newest_layer = nullptr;

 private:
  template <auto Member, class... Arguments>
  static void run(const Arguments&... arguments) {
    if (current != nullptr && current->*Member) (current->*Member)(arguments...);
  }

  class Counter {
   public:
    explicit Counter(const lamina_create_info_t& /*info*/) {}

    static lamina_status_t count_devices(uint32_t& out) { return out = 256, LAMINA_OK; }
    lamina_status_t allocate(const lamina_request_t& request, lamina_stream_t* /*stream*/,
                             lamina_block_t& out) {
      if (used_.fetch_add(request.size) + request.size > kCapacity) {
        used_ -= request.size;
        return LAMINA_OUT_OF_MEMORY;
      }
      out = {.device_address = ++blocks_made_ * kCapacity,
             .span = {.size = request.size},
             .memory_type = LAMINA_MEMORY_DEVICE_LOCAL};
      return LAMINA_OK;
    }
    lamina_status_t free(const lamina_block_t& block, lamina_stream_t* /*stream*/) {
      run<&Hooks::in_driver_free>(block);
      used_ -= block.span.size;
      return LAMINA_OK;
    }
    lamina_status_t query_heap(uint32_t index, lamina_heap_t& out) {
      out = {.memory_type = LAMINA_MEMORY_DEVICE_LOCAL,
             .allowed_usage = LAMINA_USAGE_DEFAULT,
             .max_allocation_size = kCapacity};
      return index == 0 ? LAMINA_OK : LAMINA_OUT_OF_RANGE;
    }
    void query_statistics(uint32_t /*flags*/, lamina_statistics_t& /*out*/) {}
    lamina_capability_t query_capability(const char* /*id*/) { return {}; }

   private:
    std::atomic<uint64_t> used_{0};
    std::atomic<uint64_t> blocks_made_{0};
  };

  class Hook {
   public:
    explicit Hook(const lamina_create_info_t& info) : upstream_(info) {
      current->newest_layer = info.self;
      run<&Hooks::on_create>(info);
    }

    lamina_status_t allocate(const lamina_request_t& request, lamina_stream_t* stream,
                             lamina_block_t& out) {
      const bool is_hooked = current != nullptr && current->on_allocate;
      if (const auto status = is_hooked ? current->on_allocate() : LAMINA_OK) return status;
      return upstream_.allocate(request, stream, out);
    }
    lamina_status_t free(const lamina_block_t& block, lamina_stream_t* stream) {
      const lamina_status_t status = upstream_.free(block, stream);
      run<&Hooks::after_free>();
      return status;
    }

   private:
    Upstream upstream_;
  };

  struct TrimHook : Hook {
    using Hook::Hook;
    lamina_status_t trim(uint64_t /*target_bytes*/) { return run<&Hooks::on_trim>(), LAMINA_OK; }
  };

  static inline Hooks* current = nullptr;
};

}  // namespace lamina::test
