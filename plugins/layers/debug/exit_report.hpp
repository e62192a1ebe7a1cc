// A call at process exit, for layers whose chain is never destroyed.
#pragma once

#include <sys/types.h>

#include <lamina/list.hpp>

namespace lamina::debug {

// Calls `report` at exit if this object still lives then, and not in a forked child. The host's own
// static destructors have run by that time, and the driver may be gone.
class ExitReport {
 public:
  ExitReport(void (*report)(void* user), void* user);
  ExitReport(const ExitReport&) = delete;
  ExitReport& operator=(const ExitReport&) = delete;
  ~ExitReport();

  void run_if_owner() const;

  Link<ExitReport> link;

 private:
  void (*report_)(void* user);
  void* user_;
  pid_t owner_;
};

}  // namespace lamina::debug
