// Decides when moving pages has become too slow a way to save memory. Buffers that grow a little at
// every step never repeat a layout, and would have most of their pages remapped each time.
#pragma once

#include <cstddef>
#include <cstdint>

namespace lamina::arena {

class MoveBudget {
 public:
  void count_allocation() { debt_ -= debt_ != 0 ? 1 : 0; }
  void count_remaps(size_t pages) { debt_ += pages * kAllocationsPerRemap; }

  // A job that changes phase remaps a good part of its pages at once, and then settles.
  bool is_spent(size_t pages_held) const {
    return debt_ > (kBurst + pages_held / 2) * kAllocationsPerRemap;
  }

 private:
  // A remap takes about 75 us, so this rate adds about 150 ns to each allocate and free.
  static constexpr uint64_t kAllocationsPerRemap = 256;
  static constexpr uint64_t kBurst = 512;

  uint64_t debt_ = 0;
};

}  // namespace lamina::arena
