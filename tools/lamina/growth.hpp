// Memory that piles up from step to step.
#pragma once

#include <lamina_traces/trace.hpp>
#include <map>

namespace lamina::cli {

// Where blocks come from: their stack, or if they have none, their size. Scalars go by both, since
// the line that makes a loss also makes larger temporaries.
struct Site {
  // Lamina records a scalar tensor at this size.
  static constexpr uint64_t kScalarBytes = 512;

  uint32_t stack = 0;
  uint64_t size = 0;  // 0 for any

  static Site of(const traces::Trace& trace, uint64_t event) {
    const uint32_t stack = trace.stack_of(event);
    const uint64_t size = trace.events[event].size;
    return {stack, stack == 0 || size <= kScalarBytes ? size : 0};
  }
  bool is_a_lines_scalar() const { return stack != 0 && size != 0; }
  auto operator<=>(const Site&) const = default;
};

struct Growth {
  uint64_t bytes = 0;  // live now
  uint64_t steps = 0;
  // Each step swaps a block for a larger one, as `torch.cat` does, instead of keeping another.
  bool is_by_size = false;
};

// The sites that were still growing at `moment`.
std::map<Site, Growth> find_growth(const traces::Trace& trace, traces::Moment moment);

}  // namespace lamina::cli
