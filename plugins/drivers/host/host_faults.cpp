#include "host_faults.hpp"

#include <csignal>

#include "fault_handlers.hpp"

namespace lamina::host {
namespace {

struct sigaction previous;

void on_signal(int number, siginfo_t* info, void* machine) {
  const bool is_fault = info->si_code > 0;  // and not a signal that was sent
  if (is_fault) FaultHandlers::call(reinterpret_cast<uintptr_t>(info->si_addr));
  if (previous.sa_handler == SIG_DFL || previous.sa_handler == SIG_IGN) {
    // On return, the access faults again.
    sigaction(number, &previous, nullptr);
    if (!is_fault) raise(number);
  } else if ((previous.sa_flags & SA_SIGINFO) != 0) {
    previous.sa_sigaction(number, info, machine);
  } else {
    previous.sa_handler(number);
  }
}

lamina_status_t watch(void* /*context*/, lamina_fault_fn handler) {
  [[maybe_unused]] static const int installed = [] {
    struct sigaction action {};
    action.sa_sigaction = &on_signal;
    action.sa_flags = SA_SIGINFO;
    return sigaction(SIGSEGV, &action, &previous);
  }();
  return FaultHandlers::add(handler);
}

}  // namespace

lamina_capability_t faults_capability() {
  static constexpr lamina_faults_table_t kTable = {sizeof(kTable), &watch};
  return {&kTable, nullptr};
}

}  // namespace lamina::host
