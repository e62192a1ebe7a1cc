// Free ranges by size, for a best fit in constant time: sixteen bins to each power of two.
#pragma once

#include <array>
#include <bit>

#include "range.hpp"

namespace lamina::arena {

class SizeBins {
 public:
  void insert(Range* range) { insert(range, bin_of(range->size)); }

  void erase(Range* range) {
    Range* left = range->links.left;
    Range* right = range->links.right;
    if (right != nullptr) right->links.left = left;
    if (left != nullptr) {
      left->links.right = right;
      return;
    }
    const unsigned bin = range->bin;
    heads_[bin] = right;
    occupied_[bin / 64] ^= uint64_t{right == nullptr} << (bin % 64);
  }

  void resize(Range* range, uint64_t offset, uint64_t size) {
    range->offset = offset;
    range->size = size;
    const unsigned bin = bin_of(size);
    if (bin == range->bin) return;
    erase(range);
    insert(range, bin);
  }

  // The request's own bin comes first: starting at the next would pass over exact fits.
  Range* find(uint64_t size) const {
    const unsigned bin = bin_of(size);
    Range* best = nullptr;
    Range* range = heads_[bin];
    for (unsigned looks = 0; range != nullptr && looks < kLooksInOwnBin; ++looks) {
      if (range->size == size) return range;
      if (range->size > size && (best == nullptr || range->size < best->size)) best = range;
      range = range->links.right;
    }
    return best != nullptr ? best : first_above(bin);
  }

  // The range after `range`, roughly in order of size.
  Range* next(const Range* range) const {
    return range->links.right != nullptr ? range->links.right : first_above(range->bin);
  }

  // One of the largest, or NULL.
  Range* largest() const {
    for (size_t word = occupied_.size(); word-- != 0;) {
      if (occupied_[word] != 0) return heads_[word * 64 + std::bit_width(occupied_[word]) - 1];
    }
    return nullptr;
  }

  // Offers `take` each range of at least `size` bytes, roughly smallest first, until it returns
  // true.
  template <class Take>
  void search(uint64_t size, Take take) const {
    const unsigned bin = bin_of(size);
    Range* range = heads_[bin] != nullptr ? heads_[bin] : first_above(bin);
    while (range != nullptr && (range->size < size || !take(range))) range = next(range);
  }

 private:
  static constexpr unsigned kStepBits = 4;
  static constexpr unsigned kBins = 64 << kStepBits;
  static constexpr unsigned kLooksInOwnBin = 8;

  // Sizes are at least 2^kStepBits, and below 2^63.
  static unsigned bin_of(uint64_t size) {
    // The index of the highest bit. With a subtraction, GCC needs two more instructions.
    const unsigned power = 63 ^ static_cast<unsigned>(__builtin_clzll(size));
    const unsigned shift = power - kStepBits;
    return (shift << kStepBits) + static_cast<unsigned>(size >> shift);
  }

  void insert(Range* range, unsigned bin) {
    range->bin = bin;
    range->links.left = nullptr;
    range->links.right = heads_[bin];
    if (heads_[bin] != nullptr) heads_[bin]->links.left = range;
    heads_[bin] = range;
    occupied_[bin / 64] |= uint64_t{1} << (bin % 64);
  }

  Range* first_above(unsigned bin) const {
    size_t word = bin / 64;
    uint64_t bins = occupied_[word] & (~uint64_t{1} << (bin % 64));
    while (bins == 0) {
      if (++word == occupied_.size()) return nullptr;
      bins = occupied_[word];
    }
    return heads_[word * 64 + static_cast<unsigned>(__builtin_ctzll(bins))];
  }

  std::array<uint64_t, kBins / 64> occupied_{};  // a bit for each bin that has a range
  std::array<Range*, kBins> heads_{};
};

}  // namespace lamina::arena
