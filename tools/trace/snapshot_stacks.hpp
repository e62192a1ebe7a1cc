// The call stacks of a PyTorch snapshot, as text.
#pragma once

#include <map>
#include <unordered_map>

#include "builder.hpp"
#include "snapshot_record.hpp"

namespace lamina::traces {

class SnapshotStacks {
 public:
  SnapshotStacks(const Document& document, Builder& builder)
      : document_(document), builder_(builder) {}

  // The trace's index for the `frames` of an event or a block.
  uint32_t of(const Record& record);

 private:
  std::vector<Value> frames_to_show(std::span<const Value> frames) const;
  std::string describe(Value value) const;

  const Document& document_;
  Builder& builder_;
  std::unordered_map<const Value*, uint32_t> by_list_;
  std::map<std::vector<Value>, uint32_t> by_frames_;
};

}  // namespace lamina::traces
