#pragma once

#include <atomic>
#include <cstdio>

namespace lamina::intercept {

// A line for the user that is printed once, however often a program repeats the call.
class Notice {
 public:
  void print(const char* text) {
    if (!is_printed_.exchange(true)) std::fprintf(stderr, "lamina: %s\n", text);
  }

 private:
  std::atomic<bool> is_printed_{false};
};

}  // namespace lamina::intercept
