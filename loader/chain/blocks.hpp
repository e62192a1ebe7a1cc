// A host's way into a chain: allocating, freeing and giving back.
#pragma once

#include <lamina/lamina.h>

#include "chain/chain.hpp"

namespace lamina::loader {

// After a failed allocation: the second try (R8), and the message.
lamina_status_t recover(lamina_chain_t& chain, const lamina_request_t& request,
                        lamina_stream_t* stream, lamina_status_t status, lamina_block_t& out);

// For a resolved request of at least one byte, on a stream of this chain.
inline lamina_status_t allocate_resolved(lamina_chain_t& chain, const lamina_request_t& request,
                                         lamina_stream_t* stream, lamina_block_t& out) {
  if (!chain.delayed_frees().empty()) [[unlikely]]
    chain.delayed_frees().poll();
  const lamina_status_t status = request.size <= chain.heaps()[request.heap].max_allocation_size
                                     ? Upstream(&chain).allocate(request, stream, out)
                                     : LAMINA_OUT_OF_MEMORY;
  if (status == LAMINA_OK) [[likely]]
    return LAMINA_OK;
  return recover(chain, request, stream, status, out);
}

// Refuses a chain inherited through fork, and a stream of another driver.
lamina_status_t check_usable(const lamina_chain_t& chain, lamina_stream_t* stream);
// Checks all that a host passes for an allocation, and resolves the request.
lamina_status_t admit(const lamina_chain_t& chain, const lamina_request_t& asked,
                      lamina_stream_t* stream, lamina_request_t& out);

lamina_status_t block_allocate(lamina_chain_t* chain, const lamina_request_t* request,
                               lamina_stream_t* stream, lamina_block_t* out_block);
lamina_status_t block_free(lamina_chain_t* chain, const lamina_block_t* block,
                           lamina_stream_t* stream);
lamina_status_t block_free_after(lamina_chain_t* chain, const lamina_block_t* block,
                                 lamina_stream_t* stream, lamina_stream_t* const* other_streams,
                                 uint32_t other_count);
lamina_status_t chain_trim(lamina_chain_t* chain, uint64_t target_bytes);
lamina_status_t chain_synchronize(lamina_chain_t* chain);

}  // namespace lamina::loader
