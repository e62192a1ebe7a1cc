#include "exit_report.hpp"

#include <unistd.h>

#include <atomic>
#include <lamina/lock.hpp>
#include <mutex>

namespace lamina::debug {
namespace {

using Reports = List<ExitReport, &ExitReport::link>;

// None of these has a destructor, so they are still usable at exit.
constinit SpinLock reports_lock;
constinit Reports reports;
constinit std::atomic<pid_t> latest_owner{0};

// This runs after the program's atexit handlers and static destructors, which may yet free blocks.
[[gnu::destructor]] void run_reports() {
  // A forked child may have inherited the lock held.
  if (latest_owner != getpid()) return;
  const std::lock_guard lock(reports_lock);
  for (const ExitReport* each = reports.oldest(); each != nullptr; each = Reports::newer(each)) {
    each->run_if_owner();
  }
}

}  // namespace

ExitReport::ExitReport(void (*report)(void* user), void* user)
    : report_(report), user_(user), owner_(getpid()) {
  const std::lock_guard lock(reports_lock);
  reports.push(this);
  latest_owner = owner_;
}

ExitReport::~ExitReport() {
  const std::lock_guard lock(reports_lock);
  reports.remove(this);
}

void ExitReport::run_if_owner() const {
  if (owner_ == getpid()) report_(user_);
}

}  // namespace lamina::debug
