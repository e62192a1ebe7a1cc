// For the layer's tests: a chain that spills, and what it has spilled.
#pragma once

#include <lamina_test/layer_test.hpp>

namespace lamina::test {

class SpillTest : public LayerTest {
 protected:
  lamina_spill_statistics_t spilled(uint32_t flags = 0) const {
    const auto spill = chain_.capability<lamina_spill_table_t>();
    lamina_spill_statistics_t statistics{};
    spill->query(spill.context, flags, &statistics);
    return statistics;
  }
  void set_budget(uint64_t bytes) const {
    const auto budget = chain_.capability<lamina_budget_table_t>();
    budget->set(budget.context, bytes);
  }
  uint64_t pinned_bytes() const { return driver_.statistics().host.live_bytes; }
};

}  // namespace lamina::test
