// What the `debug` layers of all the process's chains have found.
#include <algorithm>
#include <vector>

#include "bindings.hpp"

namespace lamina::python {
namespace {

using Findings = Capability<lamina_findings_table_t>;

struct Checkers {
  bool any_chain = false;
  std::vector<std::pair<Chain, Findings>> all;  // each with the link that keeps it alive
};

Checkers list_checkers() {
  const auto add = [](void* user, lamina_chain_t* link) {
    guard([&, &checkers = *static_cast<Checkers*>(user)] {
      checkers.any_chain = true;
      const Chain chain = Chain::share(link);
      const Findings findings = chain.capability<lamina_findings_table_t>();
      // The links above a layer offer its capability too.
      const auto is_same = [&](const auto& seen) {
        return seen.second.context == findings.context;
      };
      if (findings &&
          LAMINA_HAS_FIELD(lamina_findings_table_t, findings.table, allow_live_at_exit) &&
          std::ranges::none_of(checkers.all, is_same)) {
        checkers.all.emplace_back(chain, findings);
      }
    });
  };
  Checkers checkers;
  api().chain_list(add, &checkers);
  return checkers;
}

// Returns false if there are chains, but none that can be checked.
bool check_blocks() {
  const Checkers checkers = list_checkers();
  lamina_status_t status = LAMINA_OK;
  std::string cause;
  for (const auto& [chain, findings] : checkers.all) {
    if (const lamina_status_t failed = findings->check(findings.context)) {
      status = failed;
      cause = api().last_error();
    }
  }
  if (status != LAMINA_OK) throw Error(status, cause);
  return !checkers.any_chain || !checkers.all.empty();
}

nb::tuple take_findings() {
  uint64_t count = 0;
  std::string text;
  {
    const WithoutPython unlocked;
    std::string part(64 * kKiB, '\0');
    for (const auto& [chain, findings] : list_checkers().all) {
      count += findings->take_findings(findings.context, part.data(), part.size());
      text += part.c_str();
    }
  }
  return nb::make_tuple(count, decoded(text.c_str()));
}

void allow_live_at_exit() {
  for (const auto& [chain, findings] : list_checkers().all) {
    findings->allow_live_at_exit(findings.context);
  }
}

}  // namespace

void bind_findings(nb::module_& module) {
  module.def("check_blocks", &check_blocks, Unlocked());
  module.def("take_findings", &take_findings);
  module.def("allow_live_at_exit", &allow_live_at_exit, Unlocked());
}

}  // namespace lamina::python
