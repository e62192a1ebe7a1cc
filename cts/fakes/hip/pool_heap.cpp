#include "pool_heap.hpp"

#include <algorithm>
#include <vector>

#include "state.hpp"

namespace lamina::sim {

uint64_t PoolHeap::best_gap(uint64_t size) const {
  std::optional<uint64_t> best;
  uint64_t best_size = UINT64_MAX;
  uint64_t end = 0;
  for (const auto& [offset, length] : blocks_) {
    if (offset - end >= size && offset - end < best_size) {
      best = end;
      best_size = offset - end;
    }
    end = offset + length;
  }
  return best.value_or(end);
}

bool PoolHeap::is_in_use(uint64_t step) const {
  const auto after = blocks_.lower_bound((step + 1) * kStep);
  return after != blocks_.begin() &&
         std::prev(after)->first + std::prev(after)->second > step * kStep;
}

bool PoolHeap::map(uint64_t step) {
  if (!charges_.contains(step)) {
    if (free_bytes(device_) < kStep) return false;
    charges_[step] = std::make_shared<Charge>(device_, kStep);
  }
  mapped_.insert(step);
  return true;
}

void PoolHeap::unmap(uint64_t step) {
  mapped_.erase(step);
  if (!has_fault(kUnmapLeavesHostMapping)) charges_.erase(step);
}

std::optional<uint64_t> PoolHeap::place(uint64_t size) {
  const uint64_t offset = best_gap(size);
  std::vector<uint64_t> fresh;
  for (uint64_t step = offset / kStep; step * kStep < offset + size; ++step) {
    if (mapped_.contains(step)) continue;
    if (!map(step)) {
      if (has_fault(kFailedPoolRequestHoards)) return std::nullopt;
      for (const uint64_t made : fresh) unmap(made);
      return std::nullopt;
    }
    fresh.push_back(step);
  }
  blocks_[offset] = size;
  return offset;
}

void PoolHeap::trim(uint64_t bytes_to_keep) {
  std::vector<uint64_t> idle;
  std::copy_if(mapped_.begin(), mapped_.end(), std::back_inserter(idle),
               [&](uint64_t step) { return !is_in_use(step); });
  for (; idle.size() * kStep > bytes_to_keep; idle.pop_back()) unmap(idle.back());
}

}  // namespace lamina::sim
