// The arena without virtual memory: it cuts up slabs, each of which belongs to one stream at a
// time.
#pragma once

#include "age_tree.hpp"
#include "heap.hpp"
#include "size_bins.hpp"

namespace lamina::arena {

class SlabHeap final : public Heap {
 public:
  struct Policy {
    uint64_t largest_slab;
    uint64_t split;  // a larger block has a slab to itself
    bool hold;       // no slab goes back before the heap does
  };

  SlabHeap(Books& books, Policy policy);
  ~SlabHeap();

  Range* reuse(uint64_t size, lamina_stream_t* stream) override;
  lamina_status_t obtain(const lamina_request_t& request, uint64_t size, lamina_stream_t* stream,
                         Range*& out, bool& out_grew) override;
  void release(Range* range, uint64_t epoch) override;
  lamina_status_t trim(uint64_t target_bytes) override;
  void walk(const Visitor& visitor) const override;

  // Cuts exactly `place`, or throws.
  Range* claim(const lamina_span_t& place, uint64_t alignment, lamina_stream_t* stream);
  // Trims, even with `hold`.
  lamina_status_t release_idle(uint64_t target_bytes);

 private:
  enum class Kind : uint8_t { kSmall, kLarge, kWhole };
  struct Lane {
    SizeBins small;
    AgeTree large;
    SizeBins whole;
  };
  struct Slab : Region {
    bool is_idle() const { return first->is_whole_free_region(); }

    Lane* lane = nullptr;
    Kind kind = Kind::kSmall;
    lamina_fence_t fence{};  // behind the last use of every free range
    uint64_t last_use = 0;
  };

  template <class Use>
  static auto with_index(const Slab& slab, Use use) {
    if (slab.kind == Kind::kLarge) return use(slab.lane->large);
    return use(slab.kind == Kind::kSmall ? slab.lane->small : slab.lane->whole);
  }

  Kind kind_for(uint64_t size) const {
    if (size <= kSmallBlock) return Kind::kSmall;
    return size <= policy_.split ? Kind::kLarge : Kind::kWhole;
  }
  uint64_t slab_size_for(uint64_t size) const;
  bool adopt_idle_slab(uint64_t size, lamina_stream_t* stream);
  lamina_status_t make_room(uint64_t size, Kind kind, lamina_stream_t* stream);
  lamina_status_t add_slab(lamina_request_t request, Kind kind, lamina_stream_t* stream);
  // Returns LAMINA_NOT_FOUND if no idle slab is eligible.
  template <class Eligible>
  lamina_status_t free_longest_idle(Eligible is_eligible);
  lamina_status_t give_back(const Slab& slab);

  Books& books_;
  Policy policy_;
  Lanes<Lane> lanes_;
  Vector<Owned<Slab>> slabs_;
  uint64_t clock_ = 0;
  uint64_t held_ = 0;
  uint64_t record_ = 0;  // the most held since the last trim
  uint64_t evictions_ = 0;
};

}  // namespace lamina::arena
