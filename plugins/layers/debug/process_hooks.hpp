// Calls for events of the whole process: its exit, and a memory fault.
#pragma once

#include <sys/types.h>

#include <cstdint>
#include <lamina/list.hpp>

namespace lamina::debug {

// Its functions are called while it lives, and not in a forked child.
struct ProcessHooks {
  using AtExit = void (*)(void* user);
  using OnFault = void (*)(void* user, uint64_t address);

  ProcessHooks(AtExit early_exit_function, AtExit exit_function, OnFault fault_function,
               void* context);
  ProcessHooks(const ProcessHooks&) = delete;
  ProcessHooks& operator=(const ProcessHooks&) = delete;
  ~ProcessHooks();

  // The handler for a driver's faults capability.
  static void announce_fault(uint64_t address);

  AtExit early_at_exit;  // the driver still works then; may be NULL
  AtExit at_exit;  // the host's static destructors have run by then, and the driver may be gone
  OnFault on_fault;
  void* user;
  pid_t owner;
  Link<ProcessHooks> link;
};

}  // namespace lamina::debug
