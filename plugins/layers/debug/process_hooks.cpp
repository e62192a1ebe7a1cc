#include "process_hooks.hpp"

#include <pthread.h>
#include <unistd.h>

#include <atomic>
#include <cstdlib>
#include <lamina/lock.hpp>
#include <mutex>

namespace lamina::debug {
namespace {

// None of these has a destructor, so they are still usable at exit.
constinit SpinLock hooks_lock;
constinit List<ProcessHooks, &ProcessHooks::link> hooks;
constinit std::atomic<pid_t> latest_owner{0};
// Not a thread_local, whose first use allocates: a fault may come from inside `malloc`.
constinit std::atomic<pthread_t> thread_in_hook{};

template <class Call>
void for_each_hook(Call call) {
  // A forked child may have inherited the lock held. A hook may itself exit or fault.
  if (latest_owner != getpid() || thread_in_hook == pthread_self()) return;
  const std::lock_guard lock(hooks_lock);
  thread_in_hook = pthread_self();
  for (const ProcessHooks& each : hooks) {
    if (each.owner == getpid()) call(each);
  }
  thread_in_hook = pthread_t{};
}

// Each chain registers this, and the newest, which runs first, serves them all.
void announce_early_exit() {
  static constinit std::atomic<bool> has_run{false};
  if (has_run.exchange(true)) return;
  for_each_hook([](const ProcessHooks& each) {
    if (each.early_at_exit != nullptr) each.early_at_exit(each.user);
  });
}

// This runs after the program's atexit handlers and static destructors, which may yet free blocks.
[[gnu::destructor]] void announce_exit() {
  for_each_hook([](const ProcessHooks& each) { each.at_exit(each.user); });
}

}  // namespace

ProcessHooks::ProcessHooks(AtExit early_exit_function, AtExit exit_function, OnFault fault_function,
                           void* context)
    : early_at_exit(early_exit_function),
      at_exit(exit_function),
      on_fault(fault_function),
      user(context),
      owner(getpid()) {
  // This chain's runtime has started by now, so this runs before the handler that shuts it down.
  if (early_at_exit != nullptr) std::atexit(&announce_early_exit);
  const std::lock_guard lock(hooks_lock);
  hooks.push(this);
  latest_owner = owner;
}

ProcessHooks::~ProcessHooks() {
  const std::lock_guard lock(hooks_lock);
  hooks.remove(this);
}

void ProcessHooks::announce_fault(uint64_t address) {
  for_each_hook([address](const ProcessHooks& each) { each.on_fault(each.user, address); });
}

}  // namespace lamina::debug
