#include "placement.hpp"

#include <lamina/faults.h>

#include "process_hooks.hpp"

namespace lamina::debug {
namespace {

// PyTorch and CuPy count on this alignment when all their sizes are its multiples. They free a
// block that lacks it and ask again, which would double this layer's work.
constexpr uint64_t kPaddingStep = 512;

}  // namespace

Placer::Placer(const lamina_create_info_t& info, uint64_t guard_bytes, bool guard_page)
    : upstream_(info),
      virtual_memory_(upstream_.capability<lamina_virtual_memory_table_t>()),
      guard_bytes_(guard_bytes),
      heaps_(upstream_.heaps(info.host_allocator)),
      pages_(heaps_.size(), info.host_allocator) {
  if (guard_page) find_pages(info);
}

void Placer::find_pages(const lamina_create_info_t& info) {
  if (!virtual_memory_) {
    api().note_fallback(info.self, "no virtual memory: guard bytes stand in for guard pages");
    return;
  }
  const auto faults = upstream_.capability<lamina_faults_table_t>();
  if (!faults || faults->watch(faults.context, &ProcessHooks::announce_fault) != LAMINA_OK) {
    api().note_fallback(info.self, "no fault addresses: a fault on a guard page names no block");
  }
  for (uint32_t heap = 0; heap < heaps_.size(); ++heap) {
    const lamina_status_t status =
        virtual_memory_->query_pages(virtual_memory_.context, heap, &pages_[heap]);
    if (status != LAMINA_UNSUPPORTED) {
      check(status);
      continue;
    }
    pages_[heap] = {};
    const std::string note =
        concat("heap '", heaps_[heap].name, "' has no pages: guard bytes stand in for guard pages");
    api().note_fallback(info.self, note.c_str());
  }
}

lamina_status_t Placer::place_bare(const lamina_request_t& request, lamina_stream_t* stream,
                                   Placement& out) const {
  const lamina_status_t status = upstream_.allocate(request, stream, out.memory);
  out.block = out.memory;
  return status;
}

lamina_status_t Placer::place_guarded(const lamina_request_t& request, lamina_stream_t* stream,
                                      Placement& out) const {
  if (request.flags == 0 && request.source == nullptr &&
      request.alignment <= pages_[request.heap].granularity) {
    return place_before_hole(request, stream, out);
  }
  const uint64_t step = guard_bytes_ != 0 ? kPaddingStep : 1;
  const uint64_t lead = align_up(guard_bytes_, std::max(request.alignment, step));
  lamina_request_t padded = request;
  padded.size = align_up(lead + request.size + guard_bytes_, step);
  if (!fits(padded)) return place_bare(request, stream, out);
  const lamina_status_t status = upstream_.allocate(padded, stream, out.memory);
  if (status != LAMINA_OK) return status;
  out.block = slice(out.memory, lead, request.size);
  out.front_guard = guard_bytes_;
  out.back_guard = guard_bytes_;
  return LAMINA_OK;
}

lamina_status_t Placer::place_before_hole(const lamina_request_t& request, lamina_stream_t* stream,
                                          Placement& out) const {
  const lamina_pages_t& pages = pages_[request.heap];
  const uint64_t aligned_size = align_up(request.size, request.alignment);
  lamina_request_t page = request;
  page.size = align_up(guard_bytes_ + aligned_size, pages.granularity);
  page.flags = LAMINA_REQUEST_PAGE;
  page.source = pages.source;
  if (!fits(page)) return place_bare(request, stream, out);

  void* const context = virtual_memory_.context;
  lamina_block_t range{};
  lamina_status_t status =
      virtual_memory_->reserve(context, request.heap, page.size + pages.granularity, &range);
  if (status != LAMINA_OK) return status;
  out.range = range.span;
  status = upstream_.allocate(page, stream, out.memory);
  if (status == LAMINA_OK) {
    const lamina_span_t target = out.outline();
    status = virtual_memory_->map(context, &target, &out.memory.span, 1);
    if (status != LAMINA_OK) upstream_.free(out.memory, stream);
  }
  if (status != LAMINA_OK) {
    virtual_memory_->release(context, &range.span);
    return status;
  }
  out.block = slice(range, page.size - aligned_size, request.size);
  out.front_guard = guard_bytes_;
  // Alignment may leave a gap before the hole. Guard bytes watch its start.
  out.back_guard = std::min(guard_bytes_, aligned_size - request.size);
  return LAMINA_OK;
}

lamina_status_t Placer::release(const Placement& placement, lamina_stream_t* stream) const {
  if (!placement.has_hole()) return upstream_.free(placement.memory, stream);
  lamina_status_t status = api().fence_wait(api().fence_mark(stream));
  const lamina_span_t mapped = placement.outline();
  keep_first(status, virtual_memory_->unmap(virtual_memory_.context, &mapped));
  keep_first(status, upstream_.free(placement.memory, stream));
  keep_first(status, virtual_memory_->release(virtual_memory_.context, &placement.range));
  return status;
}

}  // namespace lamina::debug
