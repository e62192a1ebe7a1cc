// The figures behind `torch.cuda.memory_stats()` for one device.
#pragma once

#include <lamina/lock.hpp>
#include <mutex>

#include "pytorch.hpp"

namespace lamina::pytorch {

// The index of a figure's total over small and large blocks.
inline constexpr auto kAll = static_cast<size_t>(c10::CachingAllocator::StatType::AGGREGATE);

// Tensors are counted here, and segments by the driver. Any thread may make any call.
class Counters {
 public:
  Counters() { figures_.max_split_size = -1; }

  void allocated(uint64_t size, size_t requested) { count<&Stat::increase>(size, requested); }
  void freed(uint64_t size, size_t requested) { count<&Stat::decrease>(size, requested); }
  void retried() {
    const std::lock_guard lock(lock_);
    ++figures_.num_alloc_retries;
  }
  void ran_out() {
    const std::lock_guard lock(lock_);
    ++figures_.num_ooms;
  }

  // `supplied` is the bytes that users' own allocators have given to pools.
  DeviceStats read(const lamina_counters_t& driver, uint64_t supplied) const {
    const std::lock_guard lock(lock_);
    DeviceStats out = figures_;
    out.active = out.allocation;
    out.active_bytes = out.allocated_bytes;
    out.reserved_bytes[kAll].current = static_cast<int64_t>(driver.held_bytes + supplied);
    out.reserved_bytes[kAll].peak = static_cast<int64_t>(driver.peak_held_bytes + supplied);
    out.num_device_alloc = static_cast<int64_t>(driver.allocations - driver_at_reset_.allocations);
    out.num_device_free = static_cast<int64_t>(driver.frees - driver_at_reset_.frees);
    out.segment[kAll] = {.current = static_cast<int64_t>(driver.allocations - driver.frees),
                         .allocated = out.num_device_alloc,
                         .freed = out.num_device_free};
    return out;
  }

  void reset_peaks() {
    const std::lock_guard lock(lock_);
    reset<&Stat::reset_peak>();
  }
  void reset_totals(const lamina_counters_t& driver) {
    const std::lock_guard lock(lock_);
    reset<&Stat::reset_accumulated>();
    figures_.num_alloc_retries = figures_.num_ooms = 0;
    driver_at_reset_ = driver;
  }

 private:
  using Stat = c10::CachingAllocator::Stat;
  using StatType = c10::CachingAllocator::StatType;

  // As in PyTorch's own figures.
  static constexpr uint64_t kLargestSmallBlock = kMiB;

  template <void (Stat::*Change)(size_t)>
  void count(uint64_t size, size_t requested) {
    const auto kind = size <= kLargestSmallBlock ? StatType::SMALL_POOL : StatType::LARGE_POOL;
    const std::lock_guard lock(lock_);
    for (const size_t type : {kAll, static_cast<size_t>(kind)}) {
      (figures_.allocation[type].*Change)(1);
      (figures_.allocated_bytes[type].*Change)(size);
      (figures_.requested_bytes[type].*Change)(requested);
    }
  }

  // Needs `lock_`.
  template <void (Stat::*Reset)()>
  void reset() {
    for (auto* stats :
         {&figures_.allocation, &figures_.allocated_bytes, &figures_.requested_bytes}) {
      for (Stat& stat : *stats) (stat.*Reset)();
    }
  }

  mutable SpinLock lock_;  // guards all that follows
  DeviceStats figures_;
  lamina_counters_t driver_at_reset_{};
};

}  // namespace lamina::pytorch
