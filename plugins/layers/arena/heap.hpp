// What the arena does with one of the upstream's heaps in either mode: it finds the stream's own
// part, counts, and routes frees. docs/internals/arena.md has the diagram and the lock order.
#pragma once

#include <mutex>

#include "context.hpp"
#include "headroom.hpp"
#include "stream_heap.hpp"

namespace lamina::arena {

// A request that the stream's free ranges could not serve as they were.
struct Miss {
  const lamina_request_t& request;
  uint64_t size;  // rounded up, and padded for alignment
  StreamHeap& own;
  bool capturing;  // if false, no capture begins before the request ends
  Range* range = nullptr;
  bool grew = false;  // the upstream gave memory
};

// `lock_` protects what the streams share. It comes before any stream's lock, and only its holder
// takes more than one of those. The driver is never called under either.
class Heap {
 public:
  Heap(const Heap&) = delete;
  Heap& operator=(const Heap&) = delete;

  // The warm call. Returns false if the stream's free ranges cannot serve the request as they are.
  virtual bool allocate_warm(const lamina_request_t& request, lamina_stream_t* stream,
                             lamina_block_t& out) = 0;
  lamina_status_t allocate_slowly(const lamina_request_t& request, lamina_stream_t* stream,
                                  lamina_block_t& out);
  virtual lamina_status_t free(Range* range, uint64_t bytes, lamina_stream_t* stream) = 0;
  // For LAMINA_REQUEST_PLACED. Throws if the place is not free.
  void allocate_at(const lamina_request_t& request, lamina_stream_t* stream, lamina_block_t& out);
  void walk(const Visitor& visitor);
  // Gives idle memory back until the arena holds at most `target_bytes`. Needs no capture.
  virtual lamina_status_t release_idle(uint64_t target_bytes) = 0;

 protected:
  using Segments = List<Segment, &Segment::in_heap>;
  using Streams = List<StreamHeap, &StreamHeap::in_heap>;

  // Holds `lock_` and every stream's lock.
  class Freeze {
   public:
    explicit Freeze(Heap& heap);
    Freeze(const Freeze&) = delete;
    Freeze& operator=(const Freeze&) = delete;
    ~Freeze();

   private:
    Heap& heap_;
  };

  Heap(Context& context, const lamina_heap_t& description);
  ~Heap() = default;

  // The bodies of `allocate_warm` and `free`. They are compiled once for each mode, so that a warm
  // call runs as one function.
  template <class Mode>
  bool allocate_warm_as(const lamina_request_t& request, lamina_stream_t* stream,
                        lamina_block_t& out);
  template <class Mode>
  lamina_status_t free_as(Range* range, uint64_t bytes, lamina_stream_t* stream);

  // These four need the lock of the stream that they are given, or of the segment's owner. The
  // first three cut a block only where that takes no driver call, and otherwise return NULL.
  virtual Range* reuse(StreamHeap& own, uint64_t size) = 0;
  // Tries every free range, whatever the policy says.
  virtual Range* cut_anywhere(StreamHeap& owner, uint64_t size) = 0;
  virtual Range* cut_exactly(Range* free, uint64_t offset, uint64_t size) = 0;
  // Takes back a range whose users all precede `fence`, which is zeroed if they have finished.
  virtual void release(Range* range, lamina_fence_t fence) = 0;

  // Sets `miss.range`, by any means but another stream's free ranges. Needs `miss.own.slow_path`.
  virtual lamina_status_t obtain(Miss& miss) = 0;
  // Needs `lock_`. The result lives as long as the heap.
  virtual StreamHeap& make_stream_heap() = 0;
  // Needs a Freeze.
  virtual void walk_frozen(const Visitor& visitor) const = 0;

  // For destructors: the host may still be using blocks that it never freed.
  void wait_for_leaked_blocks() const;

  Context& context_;
  Accounting& accounting_;
  const Headroom headroom_;
  const uint64_t quantum_;
  SpinLock lock_;
  Segments segments_;
  Streams streams_;
  size_t stream_count_ = 0;

 private:
  uint64_t padded_size(const lamina_request_t& request) const {
    const uint64_t size = align_up(request.size, quantum_);
    if (request.alignment <= quantum_) [[likely]]
      return size;
    // An even number of quanta, so that blocks which the frameworks align leave the next aligned.
    return align_up(size + request.alignment - quantum_, 2 * quantum_);
  }
  // Needs no lock, since a live range stays where it is and its segment keeps its owner.
  [[gnu::always_inline]] void hand_out(Range* range, const lamina_request_t& request,
                                       bool unsettled, lamina_block_t& out) {
    const Segment& segment = *range->segment;
    uint64_t offset = range->offset;
    if (request.alignment > quantum_) [[unlikely]] {
      offset =
          align_up(position(segment.base) + offset, request.alignment) - position(segment.base);
    }
    out = slice(segment.base, offset, request.size);
    out.cookie = static_cast<Record*>(range);
    if (unsettled) [[unlikely]] {
      accounting_.settle(*segment.owner);
    }
  }
  template <class Mode = Heap>
  void release_behind(Range* range, lamina_fence_t fence) {
    if (fence.stream != nullptr) range->segment->owner->last_use = fence;
    static_cast<Mode*>(this)->release(range, fence);
  }

  void count_and_hand_out(Range* range, const lamina_request_t& request, bool hit,
                          lamina_block_t& out);
  lamina_status_t serve(Miss& miss);
  lamina_status_t borrow_range(Miss& miss);
  // Gives the range back and returns false if `stream` cannot be put behind its last users.
  bool order_behind(Range* range, lamina_fence_t last_use, lamina_stream_t* stream, bool may_block);
  lamina_status_t free_across_streams(Range* range, lamina_stream_t* stream, bool unsettled,
                                      std::unique_lock<SpinLock> lock);
  static lamina_status_t complete_free(void* context, void* cookie, lamina_stream_t* stream);
  StreamHeap& stream_heap_for(lamina_stream_t* stream);
  StreamHeap* take_over_abandoned(lamina_stream_t* stream);

  StreamTable table_;
};

template <class Mode>
bool Heap::allocate_warm_as(const lamina_request_t& request, lamina_stream_t* stream,
                            lamina_block_t& out) {
  StreamHeap* own = table_.find(stream);
  if (own == nullptr) return false;
  const uint64_t size = padded_size(request);
  std::unique_lock lock(own->lock);
  ++own->requests;
  Range* range = own->stream == stream ? static_cast<Mode*>(this)->reuse(*own, size) : nullptr;
  if (range == nullptr) [[unlikely]]
    return false;
  const bool unsettled = own->allocated(request.size, /*hit=*/true);
  lock.unlock();
  hand_out(range, request, unsettled, out);
  return true;
}

template <class Mode>
lamina_status_t Heap::free_as(Range* range, uint64_t bytes, lamina_stream_t* stream) {
  StreamHeap& owner = *range->segment->owner;
  std::unique_lock lock(owner.lock);
  const bool unsettled = owner.freed(bytes);
  if (stream != owner.stream) [[unlikely]] {
    return free_across_streams(range, stream, unsettled, std::move(lock));
  }
  // Marked under the lock, so that a later free never leaves an earlier fence.
  release_behind<Mode>(range, api().fence_mark(stream));
  lock.unlock();
  if (unsettled) [[unlikely]] {
    accounting_.settle(owner);
  }
  return LAMINA_OK;
}

}  // namespace lamina::arena
