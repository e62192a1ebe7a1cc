// From what a host asks for to what an allocator is given: defaults, checks and the heap.
#pragma once

#include <lamina/lamina.h>

#include "chain/chain.hpp"

namespace lamina::loader {

lamina_status_t resolve_fully(std::span<const lamina_heap_t> heaps, const lamina_request_t& asked,
                              lamina_request_t& out);

inline bool has_reserved_bits(const lamina_request_t& request) {
  return (request.reserved0 | request.reserved[0] | request.reserved[1] | request.may_spill |
          request.reserved1) != 0;
}

inline bool sets_only_size(const lamina_request_t& request) {
  return (request.alignment | request.memory_type | request.usage | request.access | request.flags |
          request.export_type) == 0 &&
         request.source == nullptr && !has_reserved_bits(request);
}

// Most requests set only their size, and the chain has resolved the rest of those once.
inline lamina_status_t resolve_size(const lamina_chain_t& chain, uint64_t size,
                                    lamina_request_t& out) {
  if (!chain.is_plain_size(size)) [[unlikely]]
    return resolve_fully(chain.heaps(), {.size = size}, out);
  out = chain.plain_request();
  out.size = size;
  return LAMINA_OK;
}

inline lamina_status_t resolve(const lamina_chain_t& chain, const lamina_request_t& asked,
                               lamina_request_t& out) {
  if (sets_only_size(asked)) return resolve_size(chain, asked.size, out);
  const lamina_status_t status = resolve_fully(chain.heaps(), asked, out);
  out.may_spill = chain.may_spill_ahead();
  return status;
}

uint32_t chain_query_compatibility(lamina_chain_t* chain, const lamina_request_t* request,
                                   lamina_request_t* out_resolved);

}  // namespace lamina::loader
