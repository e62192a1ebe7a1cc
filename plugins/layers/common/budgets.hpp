// The budgets beneath a layer. The upstream's capability is only the outermost of them.
#pragma once

#include <algorithm>
#include <lamina/plugin.hpp>

namespace lamina {

class Budgets {
 public:
  Budgets(const lamina_allocator_t* self, HostMemory memory) : budgets_(memory) {
    for (const lamina_allocator_t* link = self->upstream; link != nullptr; link = link->upstream) {
      const auto budget = Upstream(link).capability<lamina_budget_table_t>();
      const bool is_new = budgets_.empty() || budgets_.back().context != budget.context;
      if (budget && is_new) budgets_.push_back(budget);
    }
  }

  // What the tightest has left, or UINT64_MAX if there is none.
  uint64_t room() const {
    uint64_t least = UINT64_MAX;
    for (const Capability<lamina_budget_table_t>& budget : budgets_) {
      uint64_t allowed = 0;
      uint64_t used = 0;
      budget->query(budget.context, &allowed, &used);
      least = std::min(least, excess(allowed, used));
    }
    return least;
  }

 private:
  Vector<Capability<lamina_budget_table_t>> budgets_;
};

}  // namespace lamina
