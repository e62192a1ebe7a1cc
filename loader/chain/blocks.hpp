// A host's way into a chain: allocating and freeing blocks.
#pragma once

#include <lamina/lamina.h>

#include "base/errors.hpp"
#include "chain/chain.hpp"
#include "chain/reports.hpp"

namespace lamina::loader {

// After a failed allocation: the further tries (R8), and the message.
lamina_status_t handle_failure(lamina_chain_t& chain, const lamina_request_t& request,
                               lamina_stream_t* stream, lamina_status_t status, PluginCall call,
                               lamina_block_t& out);

// For a resolved request of a size that its heap allows, on a stream of this chain.
inline lamina_status_t allocate_checked(lamina_chain_t& chain, const lamina_request_t& request,
                                        lamina_stream_t* stream, lamina_block_t& out) {
  chain.device().reclaimer.before_allocation();
  const PluginCall call;
  lamina_status_t status = chain.check_awake(nullptr);
  if (status == LAMINA_OK) [[likely]]
    status = Upstream(&chain).allocate(request, stream, out);
  if (status == LAMINA_OK) [[likely]]
    return LAMINA_OK;
  return handle_failure(chain, request, stream, status, call, out);
}

// For a resolved request of at least one byte, on a stream of this chain.
inline lamina_status_t allocate_resolved(lamina_chain_t& chain, const lamina_request_t& request,
                                         lamina_stream_t* stream, lamina_block_t& out) {
  if (request.size <= chain.heaps()[request.heap].max_allocation_size) [[likely]]
    return allocate_checked(chain, request, stream, out);
  out = {};
  return report_exhaustion(chain, request);
}

// For a block of at least one byte, on a stream of this chain.
inline lamina_status_t free_checked(lamina_chain_t& chain, const lamina_block_t& block,
                                    lamina_stream_t* stream) {
  const lamina_status_t status =
      ensure_message([&] { return Upstream(&chain).free(block, stream); });
  chain.device().reclaimer.after_free();
  return status;
}

[[gnu::cold]] lamina_status_t refuse_unusable(const lamina_chain_t& chain);

// False for a chain inherited through fork, and for a stream of another driver.
inline bool is_usable(const lamina_chain_t& chain, lamina_stream_t* stream) {
  const bool is_own = stream == nullptr || &Stream::of(stream)->table == &chain.device().streams;
  return is_own && !chain.inherited();
}

inline lamina_status_t check_usable(const lamina_chain_t& chain, lamina_stream_t* stream) {
  return is_usable(chain, stream) ? LAMINA_OK : refuse_unusable(chain);
}

// Checks all that a host passes for an allocation, and resolves the request.
lamina_status_t validate_and_resolve(const lamina_chain_t& chain, const lamina_request_t& asked,
                                     lamina_stream_t* stream, lamina_request_t& out);

lamina_status_t block_allocate(lamina_chain_t* chain, const lamina_request_t* request,
                               lamina_stream_t* stream, lamina_block_t* out_block);
lamina_status_t block_free(lamina_chain_t* chain, const lamina_block_t* block,
                           lamina_stream_t* stream);
lamina_status_t block_free_after(lamina_chain_t* chain, const lamina_block_t* block,
                                 lamina_stream_t* stream, lamina_stream_t* const* other_streams,
                                 uint32_t other_count);

}  // namespace lamina::loader
