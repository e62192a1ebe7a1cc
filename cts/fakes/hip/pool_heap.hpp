// From HIP 7.2, a pool that cannot be exported cuts its blocks from one range of addresses, which
// it backs in steps.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <set>

namespace lamina::sim {

class Charge;

class PoolHeap {
 public:
  static constexpr uint64_t kStep = 32 << 20;

  explicit PoolHeap(int device) : device_(device) {}

  // The offset of a new block, or nothing if the device is full.
  std::optional<uint64_t> place(uint64_t size);
  void remove(uint64_t offset) { blocks_.erase(offset); }
  // Unmaps steps that no block touches, until at most `bytes_to_keep` of them are left.
  void trim(uint64_t bytes_to_keep);
  uint64_t reserved_bytes() const { return mapped_.size() * kStep; }

 private:
  uint64_t best_gap(uint64_t size) const;
  bool is_in_use(uint64_t step) const;
  bool map(uint64_t step);
  void unmap(uint64_t step);

  int device_;
  std::map<uint64_t, uint64_t> blocks_;  // sizes by offset
  std::set<uint64_t> mapped_;
  // For each mapped step, and with kUnmapLeavesHostMapping for each that ever was.
  std::map<uint64_t, std::shared_ptr<Charge>> charges_;
};

}  // namespace lamina::sim
