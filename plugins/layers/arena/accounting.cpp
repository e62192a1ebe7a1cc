#include "accounting.hpp"

#include <algorithm>
#include <mutex>
#include <utility>

namespace lamina::arena {

void Accounting::close(Account& account) {
  spare_ += std::exchange(account.credit, 0);
  totals_.hits += std::exchange(account.hits, 0);
  totals_.misses += std::exchange(account.misses, 0);
  totals_.frees += std::exchange(account.frees, 0);
  account.listed = false;
  listed_.remove(&account);
}

// Leaves the account half of what is not needed, so that it does not come straight back for more.
void Accounting::draw_on(Account& account) {
  if (account.credit <= -spare_) return close(account);
  const int64_t kept = (account.credit + spare_) / 2;
  spare_ += std::exchange(account.credit, kept) - kept;
  listed_.remove(&account);
  listed_.push(&account);
}

void Accounting::raise_peak_if_overdrawn() {
  if (spare_ >= 0) return;
  totals_.peak_live_bytes += static_cast<uint64_t>(-std::exchange(spare_, 0));
  lifetime_peak_live_.store(std::max(peak_live_bytes(), totals_.peak_live_bytes),
                            std::memory_order_relaxed);
}

void Accounting::settle(Account& account) {
  const std::lock_guard lock(lock_);
  // Never two accounts' locks at once, since a heap's slow path takes several in any order.
  std::unique_lock own(account.lock);
  if (!std::exchange(account.listed, true)) listed_.push(&account);
  if (account.credit >= 0) return;
  spare_ += std::exchange(account.credit, 0);
  own.unlock();

  while (spare_ < 0) {
    Account* other = listed_.oldest();
    if (other == &account) other = listed_.newer(other);
    if (other == nullptr) break;
    const std::lock_guard theirs(other->lock);
    draw_on(*other);
  }
  raise_peak_if_overdrawn();
  if (spare_ == 0) return;
  own.lock();
  account.credit += std::exchange(spare_, 0);
}

void Accounting::acquired(uint64_t bytes) {
  const std::lock_guard lock(lock_);
  totals_.peak_held_bytes = std::max(totals_.peak_held_bytes, held_ += bytes);
}

void Accounting::released(uint64_t bytes) { held_ -= bytes; }

void Accounting::query(uint32_t flags, lamina_counters_t& out) {
  const std::lock_guard lock(lock_);
  while (Account* account = listed_.oldest()) {
    const std::lock_guard theirs(account->lock);
    close(*account);
  }
  raise_peak_if_overdrawn();
  totals_.live_bytes = totals_.peak_live_bytes - static_cast<uint64_t>(spare_);
  totals_.held_bytes = held_;
  totals_.allocations = totals_.hits + totals_.misses;
  out = totals_;
  if ((flags & LAMINA_STATISTICS_RESET_PEAKS) == 0) return;
  totals_.peak_live_bytes = totals_.live_bytes;
  totals_.peak_held_bytes = totals_.held_bytes;
  spare_ = 0;
}

}  // namespace lamina::arena
