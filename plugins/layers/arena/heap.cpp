#include "heap.hpp"

#include <lamina/guards.hpp>

namespace lamina::arena {
namespace {

constexpr uint64_t kLeastQuantum = 256;
constexpr size_t kStreamsSeenPerNewStream = 8;

}  // namespace

Heap::Heap(Context& context, const lamina_heap_t& description)
    : context_(context),
      accounting_(context.accounting_for(description.memory_type)),
      headroom_(context, description),
      quantum_(std::max(description.min_alignment, kLeastQuantum)),
      table_(context.memory) {}

Heap::Freeze::Freeze(Heap& heap) : heap_(heap) {
  heap_.lock_.lock();
  for (StreamHeap& each : heap_.streams_) each.lock.lock();
}

Heap::Freeze::~Freeze() {
  for (StreamHeap& each : heap_.streams_) each.lock.unlock();
  heap_.lock_.unlock();
}

// Nobody says when an unregistered stream is destroyed, and the blocks that outlive it would pin a
// page each. So a new stream takes over a part that has been quiet since it was last seen. If the
// old stream does come back it gets another, and its earlier blocks become cross-stream frees.
StreamHeap* Heap::take_over_abandoned(lamina_stream_t* stream) {
  for (size_t turn = std::min(stream_count_, kStreamsSeenPerNewStream); turn != 0; --turn) {
    StreamHeap& other = *streams_.oldest();
    streams_.remove(&other);
    streams_.push(&other);
    const std::unique_lock slow_path(other.slow_path, std::try_to_lock);
    const std::lock_guard lock(other.lock);
    const bool quiet = std::exchange(other.requests_when_seen, other.requests) == other.requests;
    if (!slow_path || !quiet || other.delayed_frees != 0 || !context_.has_passed(other.last_use) ||
        StreamPin(other.stream)) {
      continue;
    }
    table_.set(std::exchange(other.stream, stream), nullptr);
    other.has_foreign_blocks = true;
    ++other.requests;
    return &other;
  }
  return nullptr;
}

StreamHeap& Heap::stream_heap_for(lamina_stream_t* stream) {
  const std::lock_guard lock(lock_);
  if (StreamHeap* known = table_.find(stream)) return *known;
  table_.make_room_for(stream);
  const bool may_take_over = stream != LAMINA_HOST_STREAM && !context_.settings.hold;
  StreamHeap* own = may_take_over ? take_over_abandoned(stream) : nullptr;
  if (own == nullptr) {
    own = &make_stream_heap();
    own->stream = stream;
    own->requests = 1;
    streams_.push(own);
    ++stream_count_;
  }
  table_.set(stream, own);
  return *own;
}

void Heap::count_and_hand_out(Range* range, const lamina_request_t& request, bool hit,
                              lamina_block_t& out) {
  StreamHeap& owner = *range->segment->owner;
  std::unique_lock lock(owner.lock);
  const bool unsettled = owner.allocated(request.size, hit);
  lock.unlock();
  hand_out(range, request, unsettled, out);
}

lamina_status_t Heap::allocate_slowly(const lamina_request_t& request, lamina_stream_t* stream,
                                      lamina_block_t& out) {
  lamina_stream_t* waiter = context_.settings.overlap ? LAMINA_HOST_STREAM : stream;
  if (const auto status = api().collect_frees(context_.self, waiter)) return status;
  for (;;) {
    StreamHeap& own = stream_heap_for(stream);
    const std::lock_guard slow_path(own.slow_path);
    if (own.stream != stream) continue;
    const OutsideCapture outside_capture(context_.self);
    Miss miss{request, padded_size(request), own, !outside_capture};
    if (const auto status = serve(miss)) return status;
    count_and_hand_out(miss.range, request, !miss.grew, out);
    return LAMINA_OK;
  }
}

lamina_status_t Heap::serve(Miss& miss) {
  std::unique_lock lock(miss.own.lock);
  miss.range = reuse(miss.own, miss.size);
  lock.unlock();
  if (miss.range != nullptr) return LAMINA_OK;
  const lamina_status_t status = obtain(miss);
  return status == LAMINA_OUT_OF_MEMORY ? borrow_range(miss) : status;
}

bool Heap::order_behind(Range* range, lamina_fence_t last_use, lamina_stream_t* stream,
                        bool may_block) {
  if (api().fence_order(context_.with_grace(last_use), stream) == LAMINA_OK ||
      (may_block && context_.wait(last_use) == LAMINA_OK)) {
    return true;
  }
  const std::lock_guard lock(range->segment->owner->lock);
  release(range, {});
  return false;
}

// The last resort. The block stays in the other stream's segment, so its free crosses streams.
lamina_status_t Heap::borrow_range(Miss& miss) {
  Vector<StreamHeap*> lenders(1, &miss.own, context_.memory);
  {
    const std::lock_guard lock(lock_);
    for (StreamHeap& other : streams_) {
      if (&other != &miss.own) lenders.push_back(&other);
    }
  }
  for (const bool may_block : {false, true}) {
    for (StreamHeap* lender : lenders) {
      std::unique_lock lock(lender->lock);
      miss.range = cut_anywhere(*lender, miss.size);
      if (miss.range == nullptr) continue;
      if (lender == &miss.own) return LAMINA_OK;
      lender->has_foreign_blocks = true;
      const lamina_fence_t last_use = lender->last_use;
      lock.unlock();
      if (order_behind(miss.range, last_use, miss.own.stream, may_block)) return LAMINA_OK;
    }
  }
  return LAMINA_OUT_OF_MEMORY;
}

lamina_status_t Heap::free_across_streams(Range* range, lamina_stream_t* stream, bool unsettled,
                                          std::unique_lock<SpinLock> lock) {
  StreamHeap& owner = *range->segment->owner;
  // The host has seen the block's users finish, but a grace period is for those that it has not.
  const bool is_idle = stream == LAMINA_HOST_STREAM;
  const bool has_grace = context_.has_grace();
  const lamina_fence_t fence = api().fence_mark(is_idle && has_grace ? owner.stream : stream);
  const bool is_delayed = !is_idle || (has_grace && owner.has_foreign_blocks);
  const lamina_delayed_free_t delayed{
      context_.with_grace(fence), owner.stream, range->size, &complete_free, this, range};
  if (is_delayed) {
    range->state = Range::State::kDelayed;
    ++owner.delayed_frees;
  } else {
    release_behind(range, fence);
  }
  lock.unlock();
  if (unsettled) accounting_.settle(owner);
  return is_delayed ? api().delay_free(context_.self, &delayed) : LAMINA_OK;
}

lamina_status_t Heap::complete_free(void* context, void* cookie, lamina_stream_t* stream) {
  auto* range = static_cast<Range*>(cookie);
  StreamHeap& owner = *range->segment->owner;
  const std::lock_guard lock(owner.lock);
  --owner.delayed_frees;
  static_cast<Heap*>(context)->release_behind(range, api().fence_mark(stream));
  return LAMINA_OK;
}

void Heap::allocate_at(const lamina_request_t& request, lamina_stream_t* stream,
                       lamina_block_t& out) {
  if (request.place == nullptr) throw Error(LAMINA_INVALID_ARGUMENT, "the request has no place");
  check(api().collect_frees(context_.self, stream));
  const uint64_t size = align_up(request.size, quantum_);
  const uint64_t alignment = std::max(request.alignment, quantum_);
  std::unique_lock heap_lock(lock_);
  for (Segment& segment : segments_) {
    const uint64_t offset = request.place->offset - segment.base.span.offset;
    if (request.place->handle != segment.base.span.handle || offset >= segment.base.span.size) {
      continue;
    }
    if ((position(segment.base) + offset) % alignment != 0) {
      throw Error(LAMINA_INVALID_ARGUMENT, "the place asked for is not aligned to ", alignment,
                  " bytes; pass the span of an earlier block");
    }
    StreamHeap& owner = *segment.owner;
    std::unique_lock lock(owner.lock);
    Range* free = segment.first;
    while (free->end() <= offset) free = free->after;
    const bool fits = free->is_free() && size <= free->end() - offset;
    Range* range = fits ? cut_exactly(free, offset, size) : nullptr;
    if (range == nullptr) break;
    const bool is_foreign = owner.stream != stream;
    owner.has_foreign_blocks = owner.has_foreign_blocks || is_foreign;
    const lamina_fence_t last_use = owner.last_use;
    lock.unlock();
    heap_lock.unlock();
    if (is_foreign && !order_behind(range, last_use, stream, /*may_block=*/false)) {
      throw Error(LAMINA_FAILED_PRECONDITION,
                  "another stream may still be using the place asked for; ask on that stream, or "
                  "synchronize the chain first");
    }
    count_and_hand_out(range, request, /*hit=*/true, out);
    out.flags = request.flags;
    return;
  }
  throw Error(LAMINA_FAILED_PRECONDITION,
              "the place asked for is not idle memory of this arena; free what is there first");
}

void Heap::walk(const Visitor& visitor) {
  const Freeze freeze(*this);
  walk_frozen(visitor);
}

void Heap::wait_for_leaked_blocks() const {
  for (const Segment& segment : segments_) {
    if (segment.is_idle()) continue;
    api().device_wait(context_.self);
    return;
  }
}

}  // namespace lamina::arena
