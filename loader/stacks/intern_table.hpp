// Numbers for records that are found by key. Of fixed size, and free of locks, so that it works in
// any allocation, before constructors have run and after a fork.
#pragma once

#include <algorithm>
#include <array>
#include <atomic>
#include <bit>
#include <cstdint>

namespace lamina::loader {

// `Record` has a 64-bit `key`, which is its whole identity. Numbers start at 1, and 0 means none.
// It has no constructor, and is empty when zeroed: a static one takes memory only as it is used.
template <class Record, uint32_t Capacity>
class InternTable {
 public:
  uint32_t find(uint64_t key) const {
    const uint64_t hash = hash_of(key);
    const std::atomic_ref cached(cache_[hash >> (64 - kCacheBits)]);
    const uint64_t tag = hash << kCacheBits & ~kNumberMask;
    const uint64_t entry = cached.load(std::memory_order_acquire);
    if (entry != 0 && (entry & ~kNumberMask) == tag) {
      return static_cast<uint32_t>(entry & kNumberMask);
    }
    const uint32_t number = search(key);
    if (number != 0) cached.store(tag | number, std::memory_order_release);
    return number;
  }

  // If two threads add one key, both get the number of the first. Returns 0 when full.
  uint32_t add(const Record& record) {
    const uint32_t number = full() ? Capacity + 1 : ++std::atomic_ref(count_);
    if (number > Capacity) return 0;
    records_[number - 1] = record;
    for (uint32_t slot = first_slot(record.key);; slot = (slot + 1) % kSlots) {
      uint32_t present = 0;
      if (std::atomic_ref(slots_[slot]).compare_exchange_strong(present, number)) return number;
      if ((*this)[present].key == record.key) return present;
    }
  }

  bool full() const { return count() >= Capacity; }
  bool has(uint32_t number) const { return number != 0 && number <= std::min(count(), Capacity); }
  const Record& operator[](uint32_t number) const { return records_[number - 1]; }

 private:
  // Half stay empty, so every search ends.
  static constexpr uint32_t kSlots = 2 * Capacity;
  static_assert(std::has_single_bit(kSlots));
  // The slots and records that a job uses lie far apart, so reading one mostly misses the TLB. A
  // small cache of the latest answers stays in it. An entry holds the number and, so that a hit
  // reads no record, the next bits of the key's hash. With the entry's place, that is over 50 bits.
  static constexpr int kCacheBits = 10;
  static constexpr uint64_t kNumberMask = std::bit_ceil(uint64_t{Capacity} + 1) - 1;
  static_assert(std::countl_zero(kNumberMask) + kCacheBits > 50);

  static uint64_t hash_of(uint64_t key) { return key * 0x9E3779B97F4A7C15; }
  static uint32_t first_slot(uint64_t key) {
    return static_cast<uint32_t>(hash_of(key) >> (64 - std::countr_zero(kSlots)));
  }

  uint32_t search(uint64_t key) const {
    for (uint32_t slot = first_slot(key);; slot = (slot + 1) % kSlots) {
      const uint32_t number = std::atomic_ref(slots_[slot]).load(std::memory_order_acquire);
      if (number == 0 || (*this)[number].key == key) return number;
    }
  }

  uint32_t count() const { return std::atomic_ref(count_).load(std::memory_order_relaxed); }

  mutable uint32_t count_;
  mutable std::array<uint64_t, 1U << kCacheBits> cache_;
  mutable std::array<uint32_t, kSlots> slots_;
  std::array<Record, Capacity> records_;
};

}  // namespace lamina::loader
