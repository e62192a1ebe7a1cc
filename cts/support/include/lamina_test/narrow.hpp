// For tests: a layer that lowers the largest block of each heap.
#pragma once

#include <lamina/plugin.hpp>

namespace lamina::test {

template <uint64_t Largest>
struct Narrow {
  static void register_as_narrow() {
    static constexpr lamina_plugin_t kPlugin = describe<Narrow>(LAMINA_PLUGIN_LAYER, "narrow", "");
    check(api().plugin_register(&kPlugin));
  }

  explicit Narrow(const lamina_create_info_t& info) : upstream(info) {}
  lamina_status_t query_heap(uint32_t index, lamina_heap_t& out) const {
    const lamina_status_t status = upstream.query_heap(index, out);
    out.max_allocation_size = Largest;
    return status;
  }

  Upstream upstream;
};

}  // namespace lamina::test
