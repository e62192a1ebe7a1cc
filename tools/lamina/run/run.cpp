#include "run.hpp"

#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <cstring>
#include <lamina/host.hpp>

#include "environment.hpp"
#include "program.hpp"
#include "supervisor.hpp"

namespace lamina::run {
namespace {

constexpr int kExitFindings = 1;
// As in a shell.
constexpr int kExitNotExecutable = 126;
constexpr int kExitNotFound = 127;

// An empty file, to which the debug layer appends in every process of the job.
class FindingsFile {
 public:
  FindingsFile() {
    const int descriptor = mkstemp(path_.data());
    if (descriptor < 0) {
      throw Error(LAMINA_INTERNAL, "cannot create ", path_, ": ", std::strerror(errno));
    }
    close(descriptor);
    set_variable("LAMINA_FINDINGS_FILE", path_);
  }
  FindingsFile(const FindingsFile&) = delete;
  FindingsFile& operator=(const FindingsFile&) = delete;
  ~FindingsFile() { unlink(path_.c_str()); }

  // Throws if the job has removed it, since findings may have gone with it.
  bool is_empty() const { return std::filesystem::is_empty(path_); }

 private:
  std::string path_ =
      std::filesystem::absolute(std::filesystem::temp_directory_path() / "lamina-findings-XXXXXX");
};

void prepare_environment(const Options& options, const Program& program) {
  if (!options.chain.empty()) set_variable("LAMINA_CHAIN", options.chain);
  if (options.fail_on_findings) require_debug_layer();
  if (options.explain) explain_exhaustion();
  reach_frameworks();
  if (program.is_python && !options.asks_for_interception()) return;

  intercept_vendors();
  if (!options.pass_through.empty()) set_variable("LAMINA_PASS_THROUGH", options.pass_through);
  if (options.defer_frees) set_variable("LAMINA_DEFER_FREES", "1");
  // It still runs, since it may only be a launcher.
  if (const std::string obstacle = obstacle_to_interception(program.file); !obstacle.empty()) {
    std::fprintf(stderr, "lamina: %s %s, so its own allocations cannot be intercepted\n",
                 program.file.c_str(), obstacle.c_str());
  }
}

// Replaces this process with the program, and returns only if that fails.
int become(Program program) {
  if (get_variable("LAMINA_INTERCEPT").empty()) begin_usage_log();
  std::vector<char*> arguments;
  arguments.reserve(program.arguments.size() + 1);
  for (std::string& argument : program.arguments) arguments.push_back(argument.data());
  arguments.push_back(nullptr);
  execv(program.file.c_str(), arguments.data());
  const int cause = errno;
  std::fprintf(stderr, "lamina: cannot run %s: %s\n", program.file.c_str(),
               cause == ENOENT ? "its interpreter is missing" : std::strerror(cause));
  return cause == ENOENT ? kExitNotFound : kExitNotExecutable;
}

int run_and_judge_findings(const Program& program) {
  int status = 0;
  {
    const FindingsFile findings;
    status = supervise([&] { return become(program); });
    if (status == 0 && !findings.is_empty()) {
      std::fputs("lamina: the debug layer has findings, so the run fails\n", stderr);
      return kExitFindings;
    }
  }
  return end_as(status);
}

}  // namespace

int run_program(const Options& options) {
  Program program;
  try {
    program = find_program(options);
  } catch (const Error& missing) {
    std::fprintf(stderr, "lamina: %s\n", missing.what());
    return kExitNotFound;
  }
  prepare_environment(options, program);
  return options.fail_on_findings ? run_and_judge_findings(program) : become(program);
}

}  // namespace lamina::run
