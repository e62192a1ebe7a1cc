#include "supervisor.hpp"

#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cerrno>
#include <csignal>
#include <cstring>
#include <lamina/error.hpp>

namespace lamina::run {

int supervise(const std::function<int()>& start) {
  sigset_t awaited;
  sigset_t original;
  sigfillset(&awaited);
  // The shell must see this process stop, too.
  for (const int stop : {SIGTSTP, SIGTTIN, SIGTTOU}) sigdelset(&awaited, stop);
  sigprocmask(SIG_BLOCK, &awaited, &original);
  // If SIGCHLD were ignored, the child's status would be lost.
  const auto on_child = std::signal(SIGCHLD, SIG_DFL);

  const pid_t child = fork();
  if (child < 0) throw Error(LAMINA_INTERNAL, "cannot start a process: ", std::strerror(errno));
  if (child == 0) {
    prctl(PR_SET_PDEATHSIG, SIGKILL);  // the one signal that cannot be passed on
    std::signal(SIGCHLD, on_child);
    sigprocmask(SIG_SETMASK, &original, nullptr);
    _exit(start());
  }
  for (;;) {
    siginfo_t received{};
    const int number = sigwaitinfo(&awaited, &received);
    int status = 0;
    if (number == SIGCHLD && waitpid(child, &status, WNOHANG) == child) return status;
    // The terminal sends these to the child as well.
    const bool is_from_terminal = received.si_code == SI_KERNEL && number != SIGHUP;
    if (number > 0 && number != SIGCHLD && !is_from_terminal) kill(child, number);
  }
}

int end_as(int wait_status) {
  if (WIFEXITED(wait_status)) return WEXITSTATUS(wait_status);
  const int number = WTERMSIG(wait_status);
  const rlimit no_core{};  // it would replace the program's
  setrlimit(RLIMIT_CORE, &no_core);
  std::signal(number, SIG_DFL);
  sigset_t fatal;
  sigemptyset(&fatal);
  sigaddset(&fatal, number);
  sigprocmask(SIG_UNBLOCK, &fatal, nullptr);
  raise(number);
  return 128 + number;  // a container's first process survives that
}

}  // namespace lamina::run
