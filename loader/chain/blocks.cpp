#include "chain/blocks.hpp"

#include "base/errors.hpp"
#include "chain/reports.hpp"
#include "chain/request.hpp"
#include "chain/sharing.hpp"

namespace lamina::loader {
namespace {

lamina_status_t drain_delayed_frees(lamina_chain_t* chain) {
  lamina_status_t status = LAMINA_OK;
  for (; chain != nullptr; chain = chain->beneath()) {
    keep_first(status, chain->delayed_frees().drain());
  }
  return status;
}

}  // namespace

lamina_status_t recover(lamina_chain_t& chain, const lamina_request_t& request,
                        lamina_stream_t* stream, lamina_status_t status, lamina_block_t& out) {
  const bool could_fit = request.size <= chain.heaps()[request.heap].max_allocation_size;
  if (status == LAMINA_OUT_OF_MEMORY && could_fit && !chain.streams().gate().capturing()) {
    chain_trim(&chain, 0);
    chain.device().await_frees();
    status = Upstream(&chain).allocate(request, stream, out);
  }
  if (status == LAMINA_OK) return status;
  out = {};
  return status == LAMINA_OUT_OF_MEMORY ? report_exhaustion(chain, request) : explained(status);
}

lamina_status_t check_usable(const lamina_chain_t& chain, lamina_stream_t* stream) {
  if (chain.inherited()) return Birth::refuse();
  if (stream == nullptr || &Stream::of(stream)->set() == &chain.streams()) return LAMINA_OK;
  return fail(LAMINA_INVALID_ARGUMENT,
              "the stream belongs to another chain's driver; create or register it on this chain");
}

lamina_status_t admit(const lamina_chain_t& chain, const lamina_request_t& asked,
                      lamina_stream_t* stream, lamina_request_t& out) {
  if (const auto status = check_usable(chain, stream)) return status;
  if (const auto status = resolve(chain, asked, out)) return status;
  if ((out.flags & LAMINA_REQUEST_IMPORT) == 0) [[likely]]
    return LAMINA_OK;
  return guard([&] {
    if (checked_import_size(out) == out.size) return LAMINA_OK;
    return fail(LAMINA_INVALID_ARGUMENT, "an import's size must be that of its external memory");
  });
}

lamina_status_t block_allocate(lamina_chain_t* chain, const lamina_request_t* request,
                               lamina_stream_t* stream, lamina_block_t* out_block) {
  lamina_request_t resolved;
  const lamina_status_t status = admit(*chain, *request, stream, resolved);
  if (status == LAMINA_OK && resolved.size != 0) {
    return allocate_resolved(*chain, resolved, stream, *out_block);
  }
  *out_block = {};
  return status;
}

lamina_status_t block_free(lamina_chain_t* chain, const lamina_block_t* block,
                           lamina_stream_t* stream) {
  if (block->span.size == 0 || chain->inherited()) return LAMINA_OK;
  if (const auto status = check_usable(*chain, stream)) return status;
  const lamina_status_t status = Upstream(chain).free(*block, stream);
  return status == LAMINA_OK ? status : explained(status);
}

lamina_status_t block_free_after(lamina_chain_t* chain, const lamina_block_t* block,
                                 lamina_stream_t* stream, lamina_stream_t* const* other_streams,
                                 uint32_t other_count) {
  if (block->span.size == 0 || chain->inherited()) return LAMINA_OK;
  const std::span others(other_streams, other_count);
  if (const auto status = check_usable(*chain, stream)) return status;
  for (lamina_stream_t* other : others) {
    if (const auto status = check_usable(*chain, other)) return status;
  }
  return explained(chain->delayed_frees().add(*block, stream, others));
}

lamina_status_t chain_trim(lamina_chain_t* chain, uint64_t target_bytes) {
  if (chain->inherited()) return LAMINA_OK;
  const CaptureGate::Pass outside_capture(chain->streams().gate());
  if (!outside_capture) return LAMINA_OK;
  const std::lock_guard one_at_a_time(chain->device().trim_mutex);
  lamina_status_t status = drain_delayed_frees(chain);
  for (; chain != nullptr; chain = chain->beneath()) {
    keep_first(status, chain->vtable->trim(chain, target_bytes));
  }
  return explained(status);
}

lamina_status_t chain_synchronize(lamina_chain_t* chain) {
  if (chain->inherited()) return Birth::refuse();
  const CaptureGate::Pass outside_capture(chain->streams().gate());
  if (!outside_capture) {
    return fail(LAMINA_FAILED_PRECONDITION,
                "the host cannot wait for the device during graph capture; end the capture first");
  }
  if (const auto status = chain->streams().synchronize()) return explained(status);
  return explained(drain_delayed_frees(chain));
}

}  // namespace lamina::loader
