#include "reporter.hpp"

#include <fcntl.h>
#include <poll.h>
#include <spawn.h>
#include <sys/wait.h>

#include <array>
#include <cstring>
#include <lamina/error.hpp>
#include <memory>

#include "common/write_signal_block.hpp"
#include "snapshot_file.hpp"

namespace lamina::explain {
namespace {

// Reports may take this long, and a fiftieth of the job's time.
constexpr std::chrono::seconds kAllowance{1};
constexpr int kJobTimePerReportTime = 50;
constexpr int kReplayTimeoutMs = 60'000;
// A job that allocates more often than this after a refusal has got over it.
constexpr uint64_t kMostAllocationsAfterDeath = 16;

// Launchers give a process its rank in one of these.
std::string rank_part() {
  for (const char* variable : {"RANK", "OMPI_COMM_WORLD_RANK", "PMI_RANK", "SLURM_PROCID"}) {
    const char* rank = secure_getenv(variable);
    if (rank != nullptr && *rank != '\0' && rank[std::strspn(rank, "0123456789")] == '\0') {
      return concat(".rank", rank);
    }
  }
  return "";
}

// Returns 0 or the error's number. A file that is there stays until the new one is whole.
int save_snapshot(const std::string& path, const Window& window, const Refusal& refusal) {
  const std::string partial = path + ".partial";
  const WriteSignalBlock block;
  unlink(partial.c_str());
  std::unique_ptr<std::FILE, int (*)(std::FILE*)> file(std::fopen(partial.c_str(), "wxe"),
                                                       std::fclose);
  if (!file) return errno;
  const bool is_whole = guard([&] { write_snapshot(file.get(), window, refusal); }) == LAMINA_OK &&
                        std::ferror(file.get()) == 0;
  if (std::fclose(file.release()) == 0 && is_whole && rename(partial.c_str(), path.c_str()) == 0) {
    return 0;
  }
  const int error = errno != 0 ? errno : EIO;
  block.discard_raised();
  unlink(partial.c_str());
  return error;
}

// Reads until the child closes the pipe, and kills one that takes too long.
std::string read_output(int pipe, pid_t child) {
  std::string output;
  std::array<char, 4096> chunk{};
  for (pollfd wanted{pipe, POLLIN};;) {
    const int ready = poll(&wanted, 1, kReplayTimeoutMs);
    if (ready == 0) kill(child, SIGKILL);
    const ssize_t count = ready > 0 ? read(pipe, chunk.data(), chunk.size()) : ready;
    if (count == 0 || (count < 0 && errno != EINTR)) return output;
    if (count > 0) output.append(chunk.data(), static_cast<size_t>(count));
  }
}

// What `lamina replay --brief` prints. Empty if it does not run.
std::string replay(std::vector<std::string> arguments) {
  const char* command = secure_getenv("LAMINA_EXPLAIN_COMMAND");
  arguments.insert(arguments.begin(),
                   {command != nullptr ? command : "lamina", "replay", "--brief"});
  std::vector<char*> words(arguments.size() + 1);
  for (size_t i = 0; i < arguments.size(); ++i) words[i] = arguments[i].data();
  // With the job's environment, the replay would be intercepted and explained in turn.
  const char* libraries = secure_getenv("LD_LIBRARY_PATH");
  std::string search_path = concat("LD_LIBRARY_PATH=", libraries != nullptr ? libraries : "");
  const std::array<char*, 2> environment = {search_path.data(), nullptr};

  std::array<int, 2> ends{};
  if (pipe2(ends.data(), O_CLOEXEC) != 0) return "";
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_adddup2(&actions, ends[1], STDOUT_FILENO);
  posix_spawn_file_actions_addopen(&actions, STDERR_FILENO, "/dev/null", O_WRONLY, 0);
  pid_t child = 0;
  const int error =
      posix_spawnp(&child, words[0], &actions, nullptr, words.data(), environment.data());
  posix_spawn_file_actions_destroy(&actions);
  close(ends[1]);
  std::string output;
  if (error == 0) guard([&] { output = read_output(ends[0], child); });
  close(ends[0]);
  if (error == 0) TEMP_FAILURE_RETRY(waitpid(child, nullptr, 0));
  return output;
}

void print(const Explanation& explanation) {
  const WriteSignalBlock block;
  const char* text = explanation.text.c_str();
  if (std::fprintf(stderr, "lamina: out of memory. %s\n", text) < 0) block.discard_raised();
}

}  // namespace

Explanation Reporter::write_files(const Latest& latest) const {
  const std::string snapshot = latest.stem + ".pickle";
  const std::string page = latest.stem + ".html";
  {
    const std::optional<Window> window = history_.window_up_to(latest.refusal);
    if (!window) return {"The history has moved past the refusal, so there is no new report."};
    if (const int error = save_snapshot(snapshot, *window, latest.refusal)) {
      return {concat("There is no report: cannot write ", snapshot, ": ", std::strerror(error))};
    }
  }
  std::string answer = replay({snapshot, "--html", page});
  const bool has_page = !answer.empty() && access(page.c_str(), F_OK) == 0;
  if (answer.empty()) answer = replay({snapshot});  // a build may lack the page's chart library
  return {concat(answer, has_page ? concat("Report: ", page, "\n") : "",
                 "History, for `lamina replay`: ", snapshot),
          !answer.empty()};
}

Explanation Reporter::report(const Refusal& refusal, const std::string& folder) {
  const std::lock_guard lock(mutex_);
  const bool is_first = !latest_;
  latest_ = {refusal,
             concat(folder, "/lamina-oom", rank_part(), ".", getpid(), ".dev", refusal.device)};
  const Clock::time_point begin = Clock::now();
  if (spent_ > kAllowance + (begin - start_) / kJobTimePerReportTime) {
    return {concat("If the job ends here, its report will be ", latest_->stem, ".html")};
  }
  const Explanation explanation = write_files(*latest_);
  spent_ += Clock::now() - begin;
  latest_->explanation = explanation;
  // The job may catch the error and never show it.
  if (is_first) print(explanation);
  latest_->is_printed = is_first;
  return explanation;
}

void Reporter::finish() {
  const std::lock_guard lock(mutex_);
  if (!latest_ || latest_->is_printed ||
      history_.allocations_since(latest_->refusal) > kMostAllocationsAfterDeath) {
    return;
  }
  print(latest_->explanation ? *latest_->explanation : write_files(*latest_));
}

}  // namespace lamina::explain
