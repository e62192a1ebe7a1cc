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

class Reporter {
 public:
  explicit Reporter(const History& history) : history_(history) {}

  // A job that keeps failing gets a new report only while reports have taken little of its time.
  Explanation report(const Refusal& refusal, const std::string& folder);
  // For the process's exit. If a refusal ended the job, its report is the last thing printed.
  void finish();

 private:
  using Clock = std::chrono::steady_clock;

  struct Latest {
    Refusal refusal;
    std::string stem;  // the path of both files, less their extensions
    std::optional<Explanation> explanation;
    bool is_printed = false;
  };

  Explanation write_files(const Latest& latest) const;

  const History& history_;
  std::mutex mutex_;  // guards all that follows
  std::optional<Latest> latest_;
  Clock::time_point start_ = Clock::now();
  Clock::duration spent_{};
};

}  // namespace lamina::explain
