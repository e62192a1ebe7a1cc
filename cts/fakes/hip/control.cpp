// Settings from tests and from the environment, and the start and end of the process.
#include <pthread.h>

#include <charconv>
#include <cstdio>
#include <cstdlib>
#include <utility>

#include "state.hpp"

namespace lamina::sim {
namespace {

[[noreturn]] void refuse_setting(const std::string& cause) {
  std::fprintf(stderr, "HIP simulator: %s\n", cause.c_str());
  std::abort();
}

uint64_t parse_number(const char* variable, std::string_view text, uint64_t least, uint64_t most) {
  uint64_t value = 0;
  const auto result = std::from_chars(text.data(), text.data() + text.size(), value);
  if (result.ec != std::errc() || result.ptr != text.data() + text.size() || value < least ||
      value > most) {
    refuse_setting(variable + (" needs a whole number from " + std::to_string(least)) + " to " +
                   std::to_string(most) + ", not '" + std::string(text) + "'");
  }
  return value;
}

uint64_t number_from(const char* variable, uint64_t fallback, uint64_t most) {
  const char* text = std::getenv(variable);
  return text == nullptr ? fallback : parse_number(variable, text, 0, most);
}

Config config_from_environment() {
  Config config;
  config.devices = number_from("LAMINA_SIM_DEVICES", config.devices, kMaxDevices);
  config.device_bytes = number_from("LAMINA_SIM_DEVICE_MIB", config.device_bytes >> 20, 1 << 22)
                        << 20;
  config.version = static_cast<int>(number_from("LAMINA_SIM_VERSION", kLibraryVersion, INT32_MAX));
  config.faults = number_from("LAMINA_SIM_FAULTS", 0, UINT32_MAX);
  return config;
}

// FUNCTION[:NTH[:ERROR]]. Without NTH, every call fails.
InjectedFailure failure_from_environment() {
  const char* variable = "LAMINA_SIM_FAIL";
  if (std::getenv(variable) == nullptr) return {};
  std::string_view rest = std::getenv(variable);
  const auto next_field = [&] {
    const std::string_view field = rest.substr(0, rest.find(':'));
    rest.remove_prefix(std::min(rest.size(), field.size() + 1));
    return field;
  };
  InjectedFailure failure{std::string(next_field()), 0, UINT64_MAX, hipErrorUnknown};
  if (rest.empty()) return failure;
  failure.calls_to_skip = parse_number(variable, next_field(), 1, UINT64_MAX) - 1;
  failure.calls_to_fail = 1;
  if (!rest.empty()) failure.error = static_cast<int>(parse_number(variable, rest, 1, INT32_MAX));
  return failure;
}

// Runs after the static destructors, which may still release things.
[[gnu::destructor]] void check_leaks_at_exit() {
  if (number_from("LAMINA_SIM_CHECK_LEAKS", 0, 1) == 0) return;
  const std::lock_guard lock(state().mutex);
  if (state().forked) return;
  state().leaks_after = 0;
  const std::vector<std::string> leaks = list_leaks();
  if (leaks.empty()) return;
  for (const auto& leak : leaks) std::fprintf(stderr, "HIP simulator: leaked %s\n", leak.c_str());
  std::fflush(nullptr);
  std::_Exit(EXIT_FAILURE);
}

[[gnu::destructor]] void shut_down() {
  const std::lock_guard lock(state().mutex);
  if (state().forked || !has_fault(kShutdownCrashesOnMappings)) return;
  if (!state().mappings.empty() && !state().keeps_rocr_open) {
    report_misuse("exit", "a page is still mapped, which crashes this version");
  }
}

void configure(const Config* config) {
  State& all = state();
  const std::lock_guard lock(all.mutex);
  if (!all.misuse.empty()) refuse_setting("the test ignored misuse of " + all.misuse.front());
  all.config = config != nullptr ? *config : all.environment;
  if (all.config.devices > kMaxDevices) refuse_setting("at most 16 devices can be simulated");
  if (all.config.version == 0) all.config.version = all.environment.version;
  all.failure = {};
  all.calls.clear();
  all.lost_memory.clear();
  all.host_mappings.clear();
  all.keeps_rocr_open = false;
  all.leaks_after = all.last_serial;
  for (Device& device : all.devices) {
    device.has_context = false;
    device.accessible_from = 0;
  }
}

void fail_calls(const char* function, uint64_t nth, uint64_t count, int error) {
  const std::lock_guard lock(state().mutex);
  state().failure = {function, nth - 1, count, error, count == 0 ? state().failure.hit : ""};
}

uint64_t count_calls(const char* function) {
  const std::lock_guard lock(state().mutex);
  uint64_t sum = 0;
  for (const auto& [name, count] : state().calls) {
    if (*function == '\0' || name == function) sum += count;
  }
  return sum;
}

template <class Read>
auto read_locked(Read read) {
  const std::lock_guard lock(state().mutex);
  return read();
}

void visit_all(const std::vector<std::string>& lines, TextVisitor visit, void* user) {
  for (const std::string& line : lines) visit(user, line.c_str());
}

constexpr ControlTable kControlTable{
    .configure = &configure,
    .fail_calls = &fail_calls,
    .failed_function = [] { return read_locked([] { return state().failure.hit; }); },
    .calls = &count_calls,
    .take_misuse =
        [](TextVisitor visit, void* user) {
          visit_all(read_locked([] { return std::exchange(state().misuse, {}); }), visit, user);
        },
    .list_leaks = [](TextVisitor visit,
                     void* user) { visit_all(read_locked(&list_leaks), visit, user); },
    .used_bytes =
        [](int device) {
          return read_locked([&] {
            return device == kHost ? state().host_used_bytes
                                   : state().devices.at(device).used_bytes;
          });
        },
    .free_bytes = [](int device) { return read_locked([&] { return free_bytes(device); }); },
    .has_context =
        [](int device) {
          return read_locked([&] { return state().devices.at(device).has_context; });
        },
};

State* make_state() {
  auto* made = new State;
  made->config = made->environment = config_from_environment();
  made->failure = failure_from_environment();
  // Locking across the fork could deadlock with a caller's own handlers. A child may not use HIP,
  // so it needs only a free lock with which to be told so.
  pthread_atfork(nullptr, nullptr, [] {
    state().forked = state().started;
    new (&state().mutex) std::mutex;
  });
  return made;
}

State* const the_state = make_state();

}  // namespace

State& state() { return *the_state; }

}  // namespace lamina::sim

const lamina::sim::ControlTable* lamina_sim_control() { return &lamina::sim::kControlTable; }
