// A segment tree: adds to a stretch of values, and finds a stretch's largest, in logarithmic time.
#pragma once

#include <algorithm>
#include <bit>
#include <lamina/host_memory.hpp>
#include <span>

namespace lamina::spill {

// A stretch includes `first`, excludes `last`, and is not empty.
class RangeMax {
 public:
  RangeMax(std::span<const int64_t> values, HostMemory memory)
      : leaves_(std::bit_ceil(values.size())), nodes_(2 * leaves_, memory) {
    for (size_t index = 0; index < values.size(); ++index) {
      nodes_[leaves_ + index].largest = values[index];
    }
    for (size_t node = leaves_ - 1; node > 0; --node) update(node);
  }

  void add(size_t first, size_t last, int64_t amount) { add(1, 0, leaves_, first, last, amount); }
  int64_t largest(size_t first, size_t last) const { return largest(1, 0, leaves_, first, last); }

 private:
  struct Node {
    int64_t largest = 0;  // beneath it, with what was added here but not further up
    int64_t added = 0;
  };

  void update(size_t node) {
    nodes_[node].largest =
        nodes_[node].added + std::max(nodes_[2 * node].largest, nodes_[2 * node + 1].largest);
  }

  // `node` covers the stretch from `low` to `high`.
  void add(size_t node, size_t low, size_t high, size_t first, size_t last, int64_t amount) {
    if (last <= low || high <= first) return;
    if (first <= low && high <= last) {
      nodes_[node].largest += amount;
      nodes_[node].added += amount;
      return;
    }
    const size_t middle = (low + high) / 2;
    add(2 * node, low, middle, first, last, amount);
    add(2 * node + 1, middle, high, first, last, amount);
    update(node);
  }

  int64_t largest(size_t node, size_t low, size_t high, size_t first, size_t last) const {
    if (last <= low || high <= first) return INT64_MIN;
    if (first <= low && high <= last) return nodes_[node].largest;
    const size_t middle = (low + high) / 2;
    return nodes_[node].added + std::max(largest(2 * node, low, middle, first, last),
                                         largest(2 * node + 1, middle, high, first, last));
  }

  size_t leaves_;
  Vector<Node> nodes_;
};

}  // namespace lamina::spill
