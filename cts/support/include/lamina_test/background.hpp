// Stages a race without sleeping: one thread runs until it blocks, and only then does the test go
// on.
#pragma once

#include <unistd.h>

#include <atomic>
#include <fstream>
#include <lamina/error.hpp>
#include <string>
#include <thread>

namespace lamina::test {

// Runs `body` on a thread of its own. The constructor returns once that has blocked or finished.
class Background {
 public:
  template <class Body>
  explicit Background(Body body)
      : thread_([this, body = std::move(body)] {
          id_ = gettid();
          body();
          finished_ = true;
        }) {
    // Several looks in a row, since a thread also blocks for a moment in `malloc` and the like.
    for (int looks = 0; !finished_ && looks < 20; std::this_thread::yield()) {
      looks = is_blocked() ? looks + 1 : 0;
    }
  }

  bool finished() const { return finished_; }
  void join() { thread_.join(); }

 private:
  bool is_blocked() const {
    std::ifstream file(concat("/proc/self/task/", id_.load(), "/stat"));
    std::string stat;
    std::getline(file, stat);
    return stat.find(") S ") != std::string::npos;
  }

  std::atomic<pid_t> id_{0};
  std::atomic<bool> finished_{false};
  std::jthread thread_;
};

// A point at which other threads stop until the test opens it.
class Barrier {
 public:
  void pass() {
    reached_ = true;
    reached_.notify_all();
    open_.wait(false);
  }
  void await_arrival() const { reached_.wait(false); }
  void open() {
    open_ = true;
    open_.notify_all();
  }

 private:
  std::atomic<int> reached_{false};
  std::atomic<int> open_{false};
};

}  // namespace lamina::test
