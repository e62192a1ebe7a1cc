// What a span means to the GPU drivers. Its handle is the device address of the vendor's allocation
// or of a reserved range, or else the vendor's handle of a page.
#pragma once

#include <lamina/lamina.h>

#include <cstdint>

namespace lamina::gpu {

// Set in the handle of a reserved range. No address has this bit.
inline constexpr uint64_t kRangeBit = uint64_t{1} << 63;

constexpr bool in_range(const lamina_span_t& span) { return (span.handle & kRangeBit) != 0; }

constexpr uint64_t address_of(const lamina_span_t& span) {
  return (span.handle & ~kRangeBit) + span.offset;
}

}  // namespace lamina::gpu
