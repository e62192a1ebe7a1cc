// Sizes in rising order, with a quick search for those that are asked for again. Not thread-safe.
#pragma once

#include <bit>
#include <lamina/host_memory.hpp>

namespace lamina::caching {

class SizeIndex {
 public:
  explicit SizeIndex(HostMemory memory) : sizes_(memory), guesses_(kGuessesPerSize, memory) {}

  size_t count() const { return sizes_.size(); }
  uint64_t operator[](size_t index) const { return sizes_[index]; }

  // On failure nothing changes.
  void insert(size_t index, uint64_t size) {
    if (guesses_.size() < kGuessesPerSize * count()) guesses_.resize(2 * guesses_.size());
    sizes_.insert(sizes_.begin() + static_cast<ptrdiff_t>(index), size);
  }
  void erase(size_t index) { sizes_.erase(sizes_.begin() + static_cast<ptrdiff_t>(index)); }

  // Returns `count()` if all are smaller.
  size_t first_at_least(uint64_t size) {
    constexpr uint64_t kScatter = 0x9E3779B97F4A7C15;
    uint32_t& guess = guesses_[size * kScatter >> (64 - std::countr_zero(guesses_.size()))];
    if (guess < count() && sizes_[guess] >= size && (guess == 0 || sizes_[guess - 1] < size)) {
      return guess;
    }
    const size_t index = search(size);
    guess = static_cast<uint32_t>(index);
    return index;
  }

 private:
  static constexpr size_t kGuessesPerSize = 8;

  // Unlike std::lower_bound this has no branch to mispredict, which makes it several times faster.
  size_t search(uint64_t size) const {
    if (sizes_.empty()) return 0;
    size_t first = 0;
    for (size_t left = count(); left > 1; left -= left / 2) {
      const size_t middle = first + left / 2;
      first = sizes_[middle] < size ? middle : first;
    }
    return first + (sizes_[first] < size ? 1 : 0);
  }

  Vector<uint64_t> sizes_;
  // Earlier answers by hash, a power of two of them. Each is checked, so none is ever cleared.
  Vector<uint32_t> guesses_;
};

}  // namespace lamina::caching
