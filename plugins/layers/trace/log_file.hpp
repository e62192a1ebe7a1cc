// A new file that only ever holds whole lines. Not thread-safe.
#pragma once

#include <array>
#include <climits>
#include <cstdint>
#include <string_view>

namespace lamina::trace {

class LogFile {
 public:
  // In `pattern`, "%p" is the process and "%d" the device. An existing file is never replaced: the
  // log then gets a longer name. Throws if the file cannot be made, unless the disk is full.
  LogFile(std::string_view pattern, uint32_t device);
  LogFile(const LogFile&) = delete;
  LogFile& operator=(const LogFile&) = delete;
  ~LogFile();

  // The line is with the kernel on return, so a crash cannot lose it. After a failure the log takes
  // no more lines, since one with a gap would not replay.
  void append(std::string_view line) noexcept;

 private:
  void stop(int error) noexcept;

  std::array<char, PATH_MAX> path_{};
  int descriptor_ = -1;
  uint64_t length_ = 0;
};

}  // namespace lamina::trace
