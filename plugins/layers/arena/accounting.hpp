// Exact statistics without a counter that every stream writes to.
#pragma once

#include <lamina/lamina.h>

#include <atomic>
#include <lamina/list.hpp>
#include <lamina/lock.hpp>

namespace lamina::arena {

// One stream's part of the statistics. `lock` protects every member but `link`.
struct Account {
  // Both return whether Accounting::settle must follow, once the lock is released.
  [[nodiscard]] bool allocated(uint64_t bytes, bool hit) {
    ++(hit ? hits : misses);
    credit -= static_cast<int64_t>(bytes);
    return credit < 0 || !listed;
  }
  [[nodiscard]] bool freed(uint64_t bytes) {
    ++frees;
    credit += static_cast<int64_t>(bytes);
    return !listed;
  }

  SpinLock lock;
  bool listed = false;
  int64_t credit = 0;  // bytes that may be allocated here without setting a new peak
  uint64_t hits = 0;
  uint64_t misses = 0;
  uint64_t frees = 0;
  Link<Account> link;
};

// The counters for device memory, or those for host memory.
//
// The distance from the live bytes up to their peak is shared out as credit, so that
// peak = live + spare + the credit of all accounts. Only an account that runs out looks at others.
// An account that is not in `listed_` is all zeros, unless a call to `settle` is on its way.
//
// `lock_` protects the list and the totals, and is taken before an account's lock. The atomic
// members may be read without it.
class Accounting {
 public:
  void settle(Account& account);
  void acquired(uint64_t bytes);
  void released(uint64_t bytes);
  void query(uint32_t flags, lamina_counters_t& out);

  uint64_t held_bytes() const { return held_.load(std::memory_order_relaxed); }
  // Over the arena's life, so that reading the statistics never changes a policy.
  uint64_t peak_live_bytes() const { return lifetime_peak_live_.load(std::memory_order_relaxed); }

 private:
  // These need both locks.
  void close(Account& account);
  void draw_on(Account& account);
  // This needs `lock_`.
  void raise_peak_if_overdrawn();

  SpinLock lock_;
  List<Account, &Account::link> listed_;
  int64_t spare_ = 0;
  lamina_counters_t totals_{};
  std::atomic<uint64_t> held_{0};
  std::atomic<uint64_t> lifetime_peak_live_{0};
};

}  // namespace lamina::arena
