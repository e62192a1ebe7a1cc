// Ranges of the host's addresses, each with a value, that `munmap` and `mmap` can cut anywhere.
#pragma once

#include <cstdint>
#include <iterator>
#include <map>

namespace lamina::kfd {

template <class Value>
class HostRanges {
 public:
  void assign(uint64_t start, uint64_t end, Value value) {
    erase(start, end);
    ranges_[start] = {end, std::move(value)};
  }

  void erase(uint64_t start, uint64_t end) {
    split_at(start);
    split_at(end);
    ranges_.erase(ranges_.lower_bound(start), ranges_.lower_bound(end));
  }

  // The bytes from `address` to the end of its range, or 0 if it is in none.
  uint64_t bytes_from(uint64_t address) const {
    const auto next = ranges_.upper_bound(address);
    const uint64_t end = next == ranges_.begin() ? 0 : std::prev(next)->second.end;
    return end > address ? end - address : 0;
  }

 private:
  struct Range {
    uint64_t end;
    Value value;
  };

  void split_at(uint64_t address) {
    const auto next = ranges_.lower_bound(address);
    if (next == ranges_.begin()) return;
    Range& before = std::prev(next)->second;
    if (before.end <= address) return;
    ranges_[address] = before;
    before.end = address;
  }

  std::map<uint64_t, Range> ranges_;  // by start; disjoint
};

}  // namespace lamina::kfd
