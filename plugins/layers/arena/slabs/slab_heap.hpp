// The arena without virtual memory: it cuts up slabs, each of which belongs to one stream at a
// time.
#pragma once

#include "heap.hpp"
#include "ordering.hpp"
#include "slabs/idle_slabs.hpp"
#include "slabs/slab_policy.hpp"

namespace lamina::arena {

// A slab that is changing streams or going back is in no list and no index, so it is its mover's.
class SlabHeap final : public Heap {
 public:
  SlabHeap(Context& context, const lamina_heap_t& description);
  ~SlabHeap();

  bool allocate_warm(const lamina_request_t& request, lamina_stream_t* stream,
                     lamina_block_t& out) override;
  lamina_status_t free(Range* range, uint64_t bytes, lamina_stream_t* stream) override;
  lamina_status_t release_idle(uint64_t target_bytes) override;

 private:
  friend class Heap;

  // Whose work the host may wait for, to give a slab back.
  enum class Patience : uint8_t { kNone, kOwnStream, kAnyStream };

  Range* reuse(StreamHeap& own, uint64_t size) override;
  Range* cut_anywhere(StreamHeap& owner, uint64_t size) override;
  Range* cut_exactly(Range* free, uint64_t offset, uint64_t size) override;
  void release(Range* range, lamina_fence_t fence) override;
  lamina_status_t obtain(Miss& miss) override;
  StreamHeap& make_stream_heap() override;
  void walk_frozen(const Visitor& visitor) const override;

  // These two need the heap's lock and the owner's.
  Owned<Slab> detach(Slab& slab);
  void attach(Owned<Slab> slab);
  // Gives the slab to the stream that missed, and cuts its block.
  void settle_in(Owned<Slab> slab, Slab::Kind kind, Miss& miss);

  // LAMINA_NOT_FOUND if no idle slab suits.
  lamina_status_t adopt_idle_slab(Miss& miss, bool device_waits);
  Owned<Slab> take_idle_slab(const Miss& miss, Ordering& ordering, Vector<lamina_fence_t>& unknown);
  lamina_status_t add_slab(Miss& miss, uint64_t size);
  lamina_status_t avoid_new_peak(Miss& miss, uint64_t slab_size);
  // Gives back the longest idle slab that it can. LAMINA_NOT_FOUND if there is none.
  lamina_status_t evict(Patience patience, const StreamHeap* own, uint64_t& freed_bytes);
  lamina_status_t give_back(const Slab& slab);

  const bool frees_block_;
  SlabPolicy policy_;
  IdleSlabs idle_;
  Vector<Owned<SlabStream>> stream_heaps_;
  uint64_t births_ = 0;
};

}  // namespace lamina::arena
