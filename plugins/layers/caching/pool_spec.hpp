// IREE's pool grammar: `TYPE[;USAGE][=LARGEST[;CAPACITY[;ENTRIES]]]`, joined by commas.
#pragma once

#include <lamina/plugin.hpp>

namespace lamina::caching {

struct PoolSpec {
  uint32_t heap = 0;
  uint64_t largest_block = UINT64_MAX;
  uint64_t capacity = UINT64_MAX;  // idle bytes
  uint64_t entries = 64;           // idle blocks
};

// Sorted by heap, then by largest block. With no options, each heap gets one pool.
Vector<PoolSpec> read_pool_specs(const lamina_create_info_t& info);

}  // namespace lamina::caching
