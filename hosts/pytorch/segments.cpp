#include "segments.hpp"

#include <algorithm>

namespace lamina::pytorch {
namespace {

constexpr const char* kName = "torch-pool";
constexpr const char* kSelf = "lamina.torch.segments";

}  // namespace

Chain Segments::stack_on(const Chain& shared, Owner owner, Segments*& out) {
  static constexpr lamina_plugin_t kPlugin =
      describe<Segments>(LAMINA_PLUGIN_LAYER, kName, "the segments of one of PyTorch's pools");
  static const lamina_status_t registered = api().plugin_register(&kPlugin);
  check(registered);
  Chain chain = shared.extend(kName);
  out = static_cast<Segments*>(api().chain_query_capability(chain.get(), kSelf).context);
  out->owner_ = std::move(owner);
  return chain;
}

lamina_status_t Segments::allocate(const lamina_request_t& request, lamina_stream_t* stream,
                                   lamina_block_t& out) {
  if (!may_grow_) return LAMINA_OUT_OF_MEMORY;
  if ((request.flags & LAMINA_REQUEST_PAGE) != 0) return upstream_.allocate(request, stream, out);
  const auto handle = static_cast<StreamHandle>(stream != nullptr ? stream->native : nullptr);
  if (has_supplier()) {
    const auto address =
        reinterpret_cast<uintptr_t>(owner_.supplier.allocate(request.size, handle));
    if (address == 0) return LAMINA_OUT_OF_MEMORY;
    out = {.device_address = address,
           .span = {address, 0, request.size},
           .memory_type = LAMINA_MEMORY_DEVICE_LOCAL};
  } else if (const auto status = upstream_.allocate(request, stream, out)) {
    return status;
  }
  bytes_ += request.size;
  const Event made{TraceEntry::SEGMENT_ALLOC,
                   owner_.device,
                   out.device_address,
                   request.size,
                   handle,
                   owner_.pool};
  owner_.history->note(made);
  const std::lock_guard lock(mutex_);
  segments_.push_back(made);
  return LAMINA_OK;
}

lamina_status_t Segments::free(const lamina_block_t& block, lamina_stream_t* stream) {
  if ((block.flags & LAMINA_REQUEST_PAGE) != 0) return upstream_.free(block, stream);
  bytes_ -= block.span.size;
  std::unique_lock lock(mutex_);
  const auto found = std::find_if(segments_.begin(), segments_.end(), [&](const Event& segment) {
    return segment.address == block.device_address;
  });
  Event gone = *found;
  segments_.erase(found);
  lock.unlock();
  gone.action = TraceEntry::SEGMENT_FREE;
  owner_.history->note(gone);
  if (!has_supplier()) return upstream_.free(block, stream);
  if (const auto status = api().fence_wait(api().fence_mark(stream))) return status;
  owner_.supplier.free(reinterpret_cast<void*>(block.device_address));
  return LAMINA_OK;
}

lamina_capability_t Segments::query_capability(const char* id) {
  if (std::string_view(id) == kSelf) return {kSelf, this};
  return upstream_.query_capability(id);
}

std::vector<Event> Segments::list() const {
  const std::lock_guard lock(mutex_);
  return segments_;
}

}  // namespace lamina::pytorch
