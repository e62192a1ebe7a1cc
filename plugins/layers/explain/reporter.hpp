// Turns refusals into files. Each device has one pair, which a later refusal replaces.
#pragma once

#include <chrono>
#include <mutex>
#include <string>

#include "history.hpp"

namespace lamina::explain {

struct Explanation {
  std::string text;
  bool has_verdict = false;
};

// Lets a task take a second, and after that a hundredth of the job's time.
class TimeBudget {
 public:
  bool has_time() const {
    return spent_ <= std::chrono::seconds(1) + (Clock::now() - start_) / 100;
  }

  template <class Task>
  auto charge(Task task) {
    const Clock::time_point begin = Clock::now();
    auto result = task();
    spent_ += Clock::now() - begin;
    return result;
  }

 private:
  using Clock = std::chrono::steady_clock;

  Clock::time_point start_ = Clock::now();
  Clock::duration spent_{};
};

class Reporter {
 public:
  explicit Reporter(const History& history) : history_(history) {}

  // A job that keeps failing is spared the replay, and if need be the snapshot too.
  Explanation report(const Refusal& refusal, const std::string& folder);
  // For the process's exit. If a refusal ended the job, its report is the last thing printed.
  void finish();

 private:
  // The process's last refusal, and how far its report has got.
  struct Latest {
    Refusal refusal;
    std::string snapshot_path;
    std::string page_path;
    bool is_saved = false;
    std::optional<Explanation> explanation;
    bool is_printed = false;
  };

  // Returns whether it could. If not, the explanation says why.
  bool save(Latest& latest) const;
  static Explanation explain(const Latest& latest);

  const History& history_;
  std::mutex mutex_;  // guards all that follows
  std::optional<Latest> latest_;
  TimeBudget saving_;
  TimeBudget replaying_;
};

}  // namespace lamina::explain
