// The ids of the unregistered streams seen most recently, which tell a new stream from an old one.
#pragma once

#include <lamina/maps.hpp>
#include <variant>

namespace lamina::loader {

// Not thread-safe.
class RecentIds {
 public:
  static constexpr size_t kCapacity = 16384;

  explicit RecentIds(HostMemory memory) : known_(memory), arrivals_(memory) {}

  bool contains(uint64_t id) const { return known_.contains(id); }

  // For an id that it does not contain. Once full, it forgets the oldest.
  void add(uint64_t id) {
    if (arrivals_.size() < kCapacity) reserve_more(arrivals_);
    known_.try_emplace(id);
    if (arrivals_.size() < kCapacity) return arrivals_.push_back(id);
    known_.erase(std::exchange(arrivals_[oldest_], id));
    oldest_ = (oldest_ + 1) % kCapacity;
  }

 private:
  HashMap<uint64_t, std::monostate> known_;
  Vector<uint64_t> arrivals_;  // a ring
  size_t oldest_ = 0;
};

}  // namespace lamina::loader
