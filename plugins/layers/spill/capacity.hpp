// How many live bytes fit the device, as learnt from the requests that it refused.
#pragma once

#include <algorithm>
#include <array>
#include <lamina/plugin.hpp>
#include <optional>

#include "common/budgets.hpp"

namespace lamina::spill {

// There are two limits: the budgets beneath this layer, and the device's free memory. A limit's
// ceiling is the most that it would let the driver hold. The capacity is less, by what the layers
// beneath lose to fragmentation. A refusal shows that overhead. From then on the capacity follows
// the ceiling, so a larger budget or another process's exit is noticed without running out again.
//
// Not thread-safe. `note_refusal` and `refresh` may call the driver, so no capture may be under
// way.
class Capacity {
 public:
  explicit Capacity(const lamina_create_info_t& info)
      : driver_(Upstream(info).driver()),
        budgets_(info.self, info.host_allocator),
        device_(Upstream(info).capability<lamina_device_table_t>()) {}

  // UINT64_MAX until a request has been refused.
  uint64_t bytes() const { return bytes_; }

  // With `live` bytes on the device, and nothing left to reclaim, `size` more did not fit.
  void note_refusal(uint64_t live, uint64_t size) {
    if (!learn_overhead(kBudget, live, size) && !learn_overhead(kDevice, live, size)) {
      // Something else refused, such as a budget above this layer. Use the most that has fitted.
      const bool is_consistent = known_to_fit_ && *known_to_fit_ < live + size;
      known_to_fit_ = is_consistent ? std::max(*known_to_fit_, live) : live;
    }
    refresh();
  }

  void refresh() {
    bytes_ = known_to_fit_.value_or(UINT64_MAX);
    for (const Limit limit : {kBudget, kDevice}) {
      if (!overheads_[limit]) continue;
      bytes_ = std::min(bytes_, excess(ceiling(room_left(limit)), *overheads_[limit]));
    }
  }

  void forget() {
    overheads_ = {};
    known_to_fit_.reset();
    bytes_ = UINT64_MAX;
  }

 private:
  enum Limit { kBudget, kDevice };

  // Rounding to pages or slabs has a request refused somewhat before the room is gone.
  static constexpr uint64_t kUnusableRoom = 64 * kMiB;

  uint64_t room_left(Limit limit) const {
    if (limit == kBudget) return std::min(budgets_.room(), LAMINA_MAX_SIZE);
    uint64_t free = 0;
    uint64_t total = 0;
    const bool tells =
        device_ && device_->query_memory(device_.context, &free, &total) == LAMINA_OK;
    return tells ? free : LAMINA_MAX_SIZE;
  }

  uint64_t ceiling(uint64_t room) const { return driver_.statistics().device.held_bytes + room; }

  // Returns false if the limit has room for the request, and so did not refuse it.
  bool learn_overhead(Limit limit, uint64_t live, uint64_t size) {
    const uint64_t room = room_left(limit);
    if (room >= size + kUnusableRoom) return false;
    const uint64_t fits = live + std::min(room, size - 1);
    overheads_[limit] = std::max(overheads_[limit].value_or(0), excess(ceiling(room), fits));
    return true;
  }

  Upstream driver_;
  Budgets budgets_;
  Capability<lamina_device_table_t> device_;
  // By limit: the most that its ceiling has exceeded the capacity.
  std::array<std::optional<uint64_t>, 2> overheads_;
  std::optional<uint64_t> known_to_fit_;
  uint64_t bytes_ = UINT64_MAX;
};

}  // namespace lamina::spill
