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

constexpr int kReplayTimeoutMs = 60'000;
// A job that allocates more often than this after a refusal has recovered from it.
constexpr uint64_t kAllocationsThatShowRecovery = 1000;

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

// Reads until the child closes the pipe. Kills one that takes too long, and then returns nothing.
std::optional<std::string> read_output(int pipe, pid_t child) {
  std::string output;
  std::array<char, 4096> chunk{};
  for (pollfd wanted{pipe, POLLIN};;) {
    const int ready = poll(&wanted, 1, kReplayTimeoutMs);
    if (ready == 0) {
      kill(child, SIGKILL);
      return std::nullopt;
    }
    const ssize_t count = ready > 0 ? read(pipe, chunk.data(), chunk.size()) : ready;
    if (count == 0 || (count < 0 && errno != EINTR)) return output;
    if (count > 0) output.append(chunk.data(), static_cast<size_t>(count));
  }
}

// What `lamina replay --brief` prints. Empty if it fails, and nothing if it takes too long.
std::optional<std::string> replay(std::vector<std::string> arguments) {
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
  std::optional<std::string> output = "";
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

bool Reporter::save(Latest& latest) const {
  const std::optional<Window> window = history_.window_up_to(latest.refusal);
  if (!window) {
    latest.explanation = {"The history has moved past the refusal, so there is no new report."};
  } else if (const int error = save_snapshot(latest.snapshot_path, *window, latest.refusal)) {
    latest.explanation = {concat("There is no report: cannot write ", latest.snapshot_path, ": ",
                                 std::strerror(error))};
  } else {
    unlink(latest.page_path.c_str());  // it shows an earlier refusal
    latest.is_saved = true;
  }
  return latest.is_saved;
}

Explanation Reporter::explain(const Latest& latest) {
  std::optional<std::string> answer = replay({latest.snapshot_path, "--html", latest.page_path});
  // A replay that was killed may have left a part of the page.
  if (!answer || answer->empty()) unlink(latest.page_path.c_str());
  // A build may lack the page's chart library.
  if (answer && answer->empty()) answer = replay({latest.snapshot_path});
  std::string text = answer.value_or("");
  const bool has_verdict = !text.empty();
  if (access(latest.page_path.c_str(), F_OK) == 0)
    text += concat("Report: ", latest.page_path, "\n");
  return {concat(text, "History, for `lamina replay`: ", latest.snapshot_path), has_verdict};
}

Explanation Reporter::report(const Refusal& refusal, const std::string& folder) {
  const std::lock_guard lock(mutex_);
  const bool is_first = !latest_;
  const std::string stem =
      concat(folder, "/lamina-oom", rank_part(), ".", getpid(), ".dev", refusal.device);
  Latest& latest = latest_.emplace(Latest{refusal, stem + ".pickle", stem + ".html"});
  if (!saving_.has_time()) {
    return {concat("If the process exits now, its report will be ", latest.page_path)};
  }
  if (saving_.charge([&] { return save(latest); })) {
    if (!replaying_.has_time()) {
      return {concat("For the lines that hold the memory: lamina replay ", latest.snapshot_path)};
    }
    latest.explanation = replaying_.charge([&] { return explain(latest); });
  }
  // The job may catch the error and never show it.
  if (is_first) print(*latest.explanation);
  latest.is_printed = is_first;
  return *latest.explanation;
}

void Reporter::finish() {
  const std::lock_guard lock(mutex_);
  if (!latest_ || latest_->is_printed ||
      history_.allocations_since(latest_->refusal) > kAllocationsThatShowRecovery) {
    return;
  }
  Latest& latest = *latest_;
  if (!latest.explanation && (latest.is_saved || save(latest)))
    latest.explanation = explain(latest);
  print(*latest.explanation);
}

}  // namespace lamina::explain
