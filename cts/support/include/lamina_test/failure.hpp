#pragma once

#include <gmock/gmock.h>

#include <lamina/host.hpp>

namespace lamina::test {

using testing::AllOf;
using testing::HasSubstr;

// The status's name and the cause, or "ok".
inline std::string outcome(lamina_status_t status) {
  return status == LAMINA_OK ? "ok" : concat(api().status_name(status), ": ", api().last_error());
}

inline std::string outcome_of_spec(const std::string& spec) {
  lamina_chain_t* chain = nullptr;
  std::string result = outcome(api().chain_create(spec.c_str(), nullptr, &chain));
  api().chain_release(chain);
  return result;
}

template <class... Words>
auto says(const Words&... words) {
  return AllOf(HasSubstr(words)...);
}

}  // namespace lamina::test
