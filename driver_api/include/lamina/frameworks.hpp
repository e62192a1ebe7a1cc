// What programs expect of the allocator beneath PyTorch or CuPy, beyond the rules of lamina.h.
#pragma once

#include <lamina/host.hpp>

namespace lamina {

// The frameworks' own pools give this, and textures need it.
inline constexpr uint64_t kFrameworkAlignment = 512;

// Asking for the alignment costs padding. A size that is a multiple of it is nearly always aligned
// without, so that is tried first.
inline lamina_status_t allocate_for_framework(lamina_chain_t* chain, uint64_t size,
                                              lamina_stream_t* stream, lamina_block_t& out) {
  lamina_request_t request{.size = size};
  if (size % kFrameworkAlignment == 0) [[likely]] {
    const lamina_status_t status = api().block_allocate(chain, &request, stream, &out);
    if (status != LAMINA_OK || out.device_address % kFrameworkAlignment == 0) return status;
    if (const auto failed = api().block_free(chain, &out, stream)) return failed;
  }
  request.alignment = kFrameworkAlignment;
  return api().block_allocate(chain, &request, stream, &out);
}

// Returns false if the chain has no grace period. `flags` are LAMINA_GRACE_* bits.
inline bool enable_grace(const Chain& chain, uint32_t flags) {
  const auto grace = chain.capability<lamina_grace_table_t>();
  if (grace) check(grace->enable(grace.context, flags));
  return static_cast<bool>(grace);
}

}  // namespace lamina
