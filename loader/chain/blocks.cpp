#include "chain/blocks.hpp"

#include "chain/request.hpp"
#include "chain/sharing.hpp"

namespace lamina::loader {
namespace {

[[gnu::cold]] lamina_status_t check_import(const lamina_request_t& request) {
  return guard([&] {
    if (checked_import_size(request) == request.size) return LAMINA_OK;
    return fail(LAMINA_INVALID_ARGUMENT, "an import's size must be that of its external memory");
  });
}

// Not inlined, so that a request which sets only its size does not pay for these checks.
[[gnu::noinline]] lamina_status_t validate_and_allocate(lamina_chain_t* chain,
                                                        const lamina_request_t* request,
                                                        lamina_stream_t* stream,
                                                        lamina_block_t* out_block) {
  lamina_request_t resolved;
  const lamina_status_t status = validate_and_resolve(*chain, *request, stream, resolved);
  if (status == LAMINA_OK && resolved.size != 0) {
    return allocate_resolved(*chain, resolved, stream, *out_block);
  }
  *out_block = {};
  return status;
}

// The last stage of R8.
lamina_status_t spill(lamina_chain_t& chain, lamina_request_t request, lamina_stream_t* stream,
                      lamina_block_t& out) {
  const bool is_device_local =
      has_all(chain.heaps()[request.heap].memory_type, LAMINA_MEMORY_DEVICE_LOCAL);
  if (!chain.can_spill() || !is_device_local || request.flags != 0) return LAMINA_OUT_OF_MEMORY;
  const CaptureGate::Exclusion outside_capture(chain.device().gate());
  if (!outside_capture) return LAMINA_OUT_OF_MEMORY;
  request.flags = LAMINA_REQUEST_SPILL;
  return Upstream(&chain).allocate(request, stream, out);
}

}  // namespace

[[gnu::noinline]] lamina_status_t handle_failure(lamina_chain_t& chain,
                                                 const lamina_request_t& request,
                                                 lamina_stream_t* stream, lamina_status_t status,
                                                 PluginCall call, lamina_block_t& out) {
  if (status == LAMINA_OUT_OF_MEMORY) {
    status = chain.device().reclaimer.retry({chain, request, stream, out});
  }
  if (status == LAMINA_OUT_OF_MEMORY) status = spill(chain, request, stream, out);
  if (status == LAMINA_OK) return status;
  out = {};
  return status == LAMINA_OUT_OF_MEMORY ? report_exhaustion(chain, request)
                                        : call.ensure_message(status);
}

lamina_status_t refuse_unusable(const lamina_chain_t& chain) {
  if (chain.inherited()) return refuse_inherited();
  return fail(LAMINA_INVALID_ARGUMENT,
              "the stream belongs to another chain's driver; create or register it on this chain");
}

lamina_status_t validate_and_resolve(const lamina_chain_t& chain, const lamina_request_t& asked,
                                     lamina_stream_t* stream, lamina_request_t& out) {
  if (const auto status = check_usable(chain, stream)) return status;
  if (const auto status = resolve(chain, asked, out)) return status;
  return (asked.flags & LAMINA_REQUEST_IMPORT) == 0 ? LAMINA_OK : check_import(out);
}

lamina_status_t block_allocate(lamina_chain_t* chain, const lamina_request_t* request,
                               lamina_stream_t* stream, lamina_block_t* out_block) {
  const bool is_plain =
      is_usable(*chain, stream) && sets_only_size(*request) && chain->is_plain_size(request->size);
  if (!is_plain) return validate_and_allocate(chain, request, stream, out_block);
  lamina_request_t resolved = chain->plain_request();
  resolved.size = request->size;
  return allocate_checked(*chain, resolved, stream, *out_block);
}

lamina_status_t block_free(lamina_chain_t* chain, const lamina_block_t* block,
                           lamina_stream_t* stream) {
  if (block->span.size == 0 || chain->inherited()) return LAMINA_OK;
  if (const auto status = check_usable(*chain, stream)) return status;
  return free_checked(*chain, *block, stream);
}

lamina_status_t block_free_after(lamina_chain_t* chain, const lamina_block_t* block,
                                 lamina_stream_t* stream, lamina_stream_t* const* other_streams,
                                 uint32_t other_count) {
  if (block->span.size == 0 || chain->inherited()) return LAMINA_OK;
  if (const auto status = check_usable(*chain, stream)) return status;
  if (other_count == 0) return free_checked(*chain, *block, stream);
  const std::span others(other_streams, other_count);
  for (lamina_stream_t* other : others) {
    if (other != nullptr && Stream::of(other)->timeline.device().inherited()) {
      return refuse_inherited();
    }
  }
  Reclaimer& reclaimer = chain->device().reclaimer;
  const lamina_status_t status =
      ensure_message([&] { return reclaimer.delayed_frees().add(*chain, *block, stream, others); });
  reclaimer.after_free();
  return status;
}

}  // namespace lamina::loader
