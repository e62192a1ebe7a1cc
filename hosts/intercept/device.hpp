// One device's default chain, as intercepted calls use it.
#pragma once

#include <deque>
#include <lamina/host.hpp>
#include <mutex>

namespace lamina::intercept {

// Any thread may make any call. `mutex_` protects the deferred frees, and is not held during a wait
// for the device.
class Device {
 public:
  Device(int ordinal, Chain chain, uint64_t alignment);
  Device(const Device&) = delete;
  Device& operator=(const Device&) = delete;
  ~Device();

  int ordinal() const { return ordinal_; }
  const Chain& chain() const { return chain_; }
  bool is_paged() const { return static_cast<bool>(chain_.capability<lamina_paged_table_t>()); }

  lamina_block_t allocate(uint64_t size, lamina_stream_t* stream);
  // Waits for the whole device first. A capture forbids that, and then the free is deferred.
  void free_after_wait(const lamina_block_t& block);
  // Keeps the block until a later wait, which it makes itself once too much is kept.
  void defer_free(const lamina_block_t& block);
  // Returns whether it freed any.
  bool complete_deferred_frees();
  // Gives all idle memory back to the vendor, and returns whether there was any.
  bool release_idle();

  // Adds the chain's idle memory to the vendor's figures, and caps them at its budget.
  void correct_memory_info(size_t& free_bytes, size_t& total_bytes);
  // Whether the chain holds the memory at `address`, in use or not.
  bool holds(uint64_t address) const;
  void report_bad_free(uint64_t address) const;
  // Has the debug layer, if there is one, check every block.
  void check_blocks();
  lamina_status_t enable_access_from(int peer) const;

 private:
  // Returns false during a capture.
  bool wait_and_free(const lamina_block_t* also);
  void list_as_deferred(const lamina_block_t& block);  // under `mutex_`
  uint64_t held_bytes() const { return driver_.statistics().device.held_bytes; }

  const int ordinal_;
  const Chain chain_;
  const Chain driver_;
  const uint64_t alignment_;
  const Capability<lamina_findings_table_t> findings_;

  std::mutex mutex_;
  std::deque<lamina_block_t> deferred_;  // oldest first
  uint64_t completed_count_ = 0;         // of those that have left it
  uint64_t deferred_bytes_ = 0;
};

}  // namespace lamina::intercept
