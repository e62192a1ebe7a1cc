// Learns from a job that repeats itself which blocks had best be spilled before the device is full.
// docs/internals/spilling.md explains the design.
#pragma once

#include <array>
#include <lamina/block.hpp>
#include <lamina/maps.hpp>

#include "place.hpp"

namespace lamina::spill {

// A request's *context* is its size and the few calls before it. Its *site* is that context and the
// number of live blocks which share it. So each layer of a model has its own sites, and has the
// same ones in every step of the same shape. Time is counted in allocations.
//
// Not thread-safe. If a call throws, `forget` must follow.
class Forecast {
 public:
  // Smaller blocks make no room that is worth the bookkeeping. The callers leave them out.
  static constexpr uint64_t kSmallestBlock = 64 * kKiB;
  // A step that repeats after more allocations than this is not recognised.
  static constexpr uint64_t kHorizon = 1 << 16;

  explicit Forecast(HostMemory memory);

  // How far the device's live bytes will rise during the life of a block of `size` that is made
  // now and stays on the device. It assumes that the blocks which are better to spill are spilled,
  // as far as `capacity` requires. 0 if that is not known.
  uint64_t predict_rise(uint64_t size, uint64_t capacity);
  // `demand` is the live bytes with this block, spilled ones included.
  void note_allocation(const lamina_span_t& span, uint64_t demand, bool overflows);
  // Needs no memory.
  void note_free(const lamina_span_t& span);
  void forget();

 private:
  static constexpr uint64_t kNever = UINT64_MAX;

  struct Life {
    uint64_t site;
    uint64_t size;
    uint64_t demand;
    uint64_t freed_at = kNever;
    bool awaits_plan = false;  // it has lived through an overflow, and no plan has seen that
    bool overflowed = false;
  };
  struct Site {
    uint64_t last_seen = 0;
    uint64_t last_freed = kNever;  // when the block that it last freed was made
    uint64_t rise = 0;
    uint64_t planned_over = 0;  // the length of the step that `rise` is from
    // The layer watches only after an overflow, so a new site starts with that one.
    uint32_t overflows_in_a_row = 1;
  };
  struct Live {
    uint64_t context;
    uint64_t made_at;
  };

  uint64_t now() const { return first_ + log_.size(); }
  uint64_t context_of(uint64_t size) const;
  uint64_t site_of(uint64_t context) const;
  void remember_call(uint64_t call);
  void plan(uint64_t start, uint64_t capacity);
  void drop_oldest();

  HostMemory memory_;
  std::array<uint64_t, 4> recent_calls_{};
  Vector<Life> log_;  // by the time of allocation, from `first_` on
  uint64_t first_ = 0;
  uint64_t last_overflow_end_ = 0;  // the time just after the latest allocation that overflowed
  uint64_t planning_credit_ = 0;    // in entries of the log
  HashMap<uint64_t, Site> sites_;
  HashMap<uint64_t, uint64_t> live_in_context_;
  OrderedMap<Place, Live> live_;
};

}  // namespace lamina::spill
