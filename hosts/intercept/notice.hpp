// Messages on stderr that must not flood it.
#pragma once

#include <atomic>
#include <cstdint>
#include <cstdio>

namespace lamina::intercept {

// A line for the user that is printed only so many times, however often a program repeats the call.
class Notice {
 public:
  explicit Notice(uint64_t most = 1) : most_(most) {}

  void print(const char* text) {
    if (count_++ < most_) std::fprintf(stderr, "lamina: %s\n", text);
  }

 private:
  const uint64_t most_;
  std::atomic<uint64_t> count_{0};
};

}  // namespace lamina::intercept
