// Which private pool, such as a graph's, each part of a PyTorch snapshot belongs to.
#pragma once

#include <map>

#include "snapshot_record.hpp"

namespace lamina::traces {

// Pools are numbered from 1, and 0 is ordinary memory.
class SnapshotPools {
 public:
  explicit SnapshotPools(const Document& document) : document_(document) {}

  uint32_t of_segment(const Record& segment) { return number(segment, "segment_pool_id"); }

  // Older versions name no pool in an event. Its address then tells, if that lies in a segment
  // which is there at the end and had been made by then. Add the segments first.
  void add_segment(const Record& segment) {
    if (const uint32_t pool = of_segment(segment)) {
      ranges_[segment.number("address")] = {segment.size("total_size"), pool};
    }
  }
  void note_segment_made(uint64_t address, size_t entry) {
    if (const auto found = ranges_.find(address); found != ranges_.end()) {
      found->second.since = entry;
    }
  }

  uint32_t of_event(const Record& event, size_t entry) {
    if (event.find("pool_id")) return number(event, "pool_id");
    if (ranges_.empty() || !event.find("addr")) return 0;
    const uint64_t address = event.number("addr");
    const auto after = ranges_.upper_bound(address);
    if (after == ranges_.begin()) return 0;
    const auto& [start, range] = *std::prev(after);
    return address - start < range.size && entry >= range.since ? range.pool : 0;
  }

 private:
  static constexpr size_t kMostDigits = 20;

  struct Range {
    uint64_t size = 0;
    uint32_t pool = 0;
    size_t since = 0;
  };

  // An id is a pair of numbers, which JSON may have as text.
  uint32_t number(const Record& record, Key key) {
    const std::span<const Value> parts = record.list_or_none(key);
    if (parts.size() > 2) record.reject(key, "is not a pair of numbers");
    std::string id;
    for (const Value part : parts) id.append(document_.text(part).substr(0, kMostDigits)) += ',';
    if (id.find_first_not_of("0,") == std::string::npos) return 0;
    return numbers_.try_emplace(id, static_cast<uint32_t>(numbers_.size() + 1)).first->second;
  }

  const Document& document_;
  std::map<std::string, uint32_t> numbers_;
  std::map<uint64_t, Range> ranges_;
};

}  // namespace lamina::traces
