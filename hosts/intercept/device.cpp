#include "device.hpp"

#include <algorithm>
#include <lamina/frameworks.hpp>

namespace lamina::intercept {
namespace {

constexpr uint64_t kMostDeferredBytes = 256 * kMiB;
constexpr size_t kMostDeferredBlocks = 4096;

uint32_t reclaim_deferred(void* device, const lamina_request_t* /*request*/) {
  bool has_freed = false;
  guard([&] { has_freed = static_cast<Device*>(device)->complete_deferred_frees(); });
  return has_freed ? 1 : 0;
}

bool has_extent_at(const Chain& chain, uint64_t address) {
  struct Search {
    uint64_t address;
    bool is_found;
  } search{address, false};
  const auto visit = [](void* user, const lamina_extent_t* extent) {
    auto& wanted = *static_cast<Search*>(user);
    const uint64_t start = extent->device_address;
    if (start != 0 && wanted.address - start < extent->span.size) wanted.is_found = true;
  };
  if (const auto walk = chain.capability<lamina_walk_table_t>()) {
    walk->walk(walk.context, visit, &search);
  }
  return search.is_found;
}

}  // namespace

Device::Device(int ordinal, Chain chain, uint64_t alignment)
    : ordinal_(ordinal),
      chain_(std::move(chain)),
      driver_(chain_.driver()),
      alignment_(alignment),
      findings_(chain_.capability<lamina_findings_table_t>()) {
  check(api().reclaim_callback_add(chain_.get(), reclaim_deferred, this));
}

Device::~Device() { api().reclaim_callback_remove(chain_.get(), reclaim_deferred, this); }

lamina_block_t Device::allocate(uint64_t size, lamina_stream_t* stream) {
  if (size > LAMINA_MAX_SIZE) throw Error(LAMINA_OUT_OF_MEMORY, "no device has ", size, " bytes");
  if (alignment_ < kFrameworkAlignment) return chain_.allocate_block({.size = size}, stream);
  // Whole multiples keep blocks aligned without padding, but would hide a small overrun.
  if (findings_) return chain_.allocate_block({.size = size, .alignment = alignment_}, stream);
  lamina_block_t block{};
  check(allocate_for_framework(chain_.get(), align_up(size, alignment_), stream, block));
  return block;
}

// The blocks stay listed during the wait, so that a thread that runs out still finds them.
bool Device::wait_and_free(const lamina_block_t* also) {
  std::unique_lock lock(mutex_);
  const uint64_t covered = completed_count_ + deferred_.size();
  lock.unlock();
  lamina_status_t status = api().chain_synchronize(chain_.get());
  if (status == LAMINA_OK && also != nullptr) chain_.free_block(*also);
  lock.lock();
  if (status != LAMINA_OK) {
    if (also != nullptr) list_as_deferred(*also);
    if (status != LAMINA_FAILED_PRECONDITION) check(status);
    return false;
  }
  for (; completed_count_ < covered; ++completed_count_, deferred_.pop_front()) {
    deferred_bytes_ -= deferred_.front().span.size;
    keep_first(status, api().block_free(chain_.get(), &deferred_.front(), LAMINA_HOST_STREAM));
  }
  check(status);
  return true;
}

void Device::list_as_deferred(const lamina_block_t& block) {
  deferred_.push_back(block);
  deferred_bytes_ += block.span.size;
}

void Device::free_after_wait(const lamina_block_t& block) { wait_and_free(&block); }

void Device::defer_free(const lamina_block_t& block) {
  std::unique_lock lock(mutex_);
  list_as_deferred(block);
  if (deferred_bytes_ <= kMostDeferredBytes && deferred_.size() <= kMostDeferredBlocks) return;
  lock.unlock();
  wait_and_free(nullptr);
}

bool Device::complete_deferred_frees() {
  if (const std::lock_guard lock(mutex_); deferred_.empty()) return false;
  return wait_and_free(nullptr);
}

bool Device::release_idle() {
  const uint64_t before = held_bytes();
  complete_deferred_frees();
  chain_.trim();
  return held_bytes() < before;
}

void Device::correct_memory_info(size_t& free_bytes, size_t& total_bytes) {
  uint64_t live = chain_.statistics().device.live_bytes;
  if (const std::lock_guard lock(mutex_); deferred_bytes_ != 0)
    live = excess(live, deferred_bytes_);
  free_bytes = std::min(free_bytes + excess(held_bytes(), live), total_bytes);
  for (Chain link = chain_; link; link = link.upstream()) {
    const auto limit = link.capability<lamina_budget_table_t>();
    if (!limit) break;
    uint64_t budget = 0;
    uint64_t used = 0;
    limit->query(limit.context, &budget, &used);
    // Beneath a cache, `used` includes idle memory. Beside `spill`, `live` includes the host's.
    free_bytes = std::min(free_bytes, excess(budget, std::min(used, live)));
    total_bytes = std::min(total_bytes, budget);
  }
}

// The driver knows its slabs, but only a layer knows where it has mapped pages.
bool Device::holds(uint64_t address) const {
  return has_extent_at(driver_, address) || (is_paged() && has_extent_at(chain_, address));
}

void Device::report_bad_free(uint64_t address) const {
  if (findings_) findings_->report_bad_free(findings_.context, address, 0);
}

void Device::check_blocks() {
  if (!findings_) return;
  complete_deferred_frees();
  check(findings_->check(findings_.context));
}

lamina_status_t Device::enable_access_from(int peer) const {
  const auto peers = chain_.capability<lamina_peers_table_t>();
  return peers ? peers->enable_access(peers.context, static_cast<uint32_t>(peer)) : LAMINA_OK;
}

}  // namespace lamina::intercept
