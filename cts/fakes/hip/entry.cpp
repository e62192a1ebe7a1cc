#include "entry.hpp"

#include <cinttypes>
#include <cstdio>
#include <cstdlib>
#include <utility>

#include "state.hpp"

namespace lamina::sim {
namespace {

bool should_fail(const char* function) {
  InjectedFailure& failure = state().failure;
  if (failure.calls_to_fail == 0) return false;
  if (!failure.function.empty() && failure.function != function) return false;
  if (failure.calls_to_skip > 0) {
    --failure.calls_to_skip;
    return false;
  }
  --failure.calls_to_fail;
  failure.hit = function;
  return true;
}

// Like HIP's own teardown, this runs before the destructors of statics that were made earlier.
void note_exit() {
  const std::lock_guard lock(state().mutex);
  state().exited = true;
}

}  // namespace

void report_misuse(const char* function, const std::string& cause) {
  const std::string text = function + (": " + cause);
  if (state().config.collect_misuse) {
    state().misuse.push_back(text);
    return;
  }
  std::fprintf(stderr, "HIP simulator: misuse of %s\n", text.c_str());
  std::abort();
}

std::string describe_range(uint64_t address, uint64_t size) {
  std::array<char, 64> text{};
  std::snprintf(text.data(), text.size(), "%" PRIu64 " bytes at %#" PRIx64, size, address);
  return text.data();
}

Call::Call(const char* function) : function_(function), lock_(state().mutex) {
  if (!state().forked) ++state().calls[function];
}

hipError_t Call::refusal() {
  require(!state().forked, "HIP was called in a forked child", hipErrorNotInitialized);
  require(!this_thread().in_host_function, "HIP was called from a host function");
  if (!std::exchange(state().started, true)) std::atexit(&note_exit);
  if (state().exited && has_fault(kTornDownAtExit)) return hipErrorDeinitialized;
  was_injected_ = should_fail(function_);
  if (was_injected_) return state().failure.error;
  const bool needs_no_device = std::string_view(function_).ends_with("GetVersion");
  return state().config.devices > 0 || needs_no_device ? hipSuccess : hipErrorNoDevice;
}

hipError_t Call::finish(hipError_t result) const {
  if (state().config.version < kRocm7 || (result != hipSuccess && result != hipErrorNotReady)) {
    this_thread().last_error = result;
  }
  return result;
}

}  // namespace lamina::sim
