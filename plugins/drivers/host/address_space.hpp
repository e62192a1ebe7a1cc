// The `host` driver's spans. A handle is the address at which an allocation or a range starts.
#pragma once

#include <lamina/lamina.h>

#include <cstddef>

#include "anonymous_memory.hpp"

namespace lamina::host {

inline std::byte* address_of(const lamina_span_t& span) {
  return reinterpret_cast<std::byte*>(span.handle + span.offset);
}

inline lamina_block_t block_at(void* address, uint64_t size, uint32_t memory_type) {
  const auto number = reinterpret_cast<uintptr_t>(address);
  return {number, address, {number, 0, size}, memory_type};
}

}  // namespace lamina::host
