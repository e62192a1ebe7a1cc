#include "log_file.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <cstring>
#include <filesystem>
#include <lamina/error.hpp>
#include <string>

#include "common/write_signal_block.hpp"

namespace lamina::trace {
namespace {

namespace fs = std::filesystem;

std::string expand(std::string_view pattern, uint32_t device) {
  std::string path;
  while (!pattern.empty()) {
    const std::string_view head = pattern.substr(0, 2);
    const bool placeholder = head == "%p" || head == "%d" || head == "%%";
    if (head == "%p") {
      path += concat(getpid());
    } else if (head == "%d") {
      path += concat(device);
    } else {
      path += head[0];
    }
    pattern.remove_prefix(placeholder ? 2 : 1);
  }
  return path;
}

// "log.csv" becomes "log.PID.dev0.csv", and then "log.PID.dev0.2.csv".
fs::path other_name(const fs::path& wanted, uint32_t device, unsigned attempt) {
  std::string name = wanted.stem();
  const std::string owner = concat('.', getpid(), ".dev", device);
  if (!name.ends_with(owner)) name += owner;
  if (attempt > 1) name += concat('.', attempt);
  return wanted.parent_path() / (name + wanted.extension().string());
}

}  // namespace

LogFile::LogFile(std::string_view pattern, uint32_t device) {
  std::error_code absent;
  fs::path wanted = expand(pattern, device);
  if (wanted.empty() || fs::is_directory(wanted, absent)) {
    wanted /= expand("lamina.%p.dev%d.csv", device);
  }
  // A pipe, or a device such as /dev/null, has no contents to lose.
  const bool is_stream = fs::is_fifo(wanted, absent) || fs::is_character_file(wanted, absent);
  const int creation = is_stream ? 0 : O_CREAT | O_EXCL;
  fs::path path = wanted;
  int error = 0;
  for (unsigned attempt = 1;; ++attempt) {
    descriptor_ = open(path.c_str(), O_WRONLY | O_CLOEXEC | O_NOCTTY | creation, 0666);
    error = descriptor_ < 0 ? errno : 0;
    if (error != EEXIST) break;
    path = other_name(wanted, device, attempt);
  }
  if (error != 0 && error != ENOSPC && error != EDQUOT) {
    throw Error(LAMINA_INVALID_ARGUMENT, "cannot create the log '", path.string(),
                "': ", std::strerror(error), "; name a file in a folder that you can write to");
  }
  path.native().copy(path_.data(), path_.size() - 1);
  if (error != 0) {
    stop(error);
  } else if (path != wanted) {
    std::fprintf(stderr, "lamina trace: '%s' exists, so the log is '%s'\n", wanted.c_str(),
                 path.c_str());
  }
}

LogFile::~LogFile() {
  if (descriptor_ >= 0) close(descriptor_);
}

void LogFile::append(std::string_view line) noexcept {
  if (descriptor_ < 0) return;
  const WriteSignalBlock block;
  for (std::string_view rest = line; !rest.empty();) {
    const ssize_t written = write(descriptor_, rest.data(), rest.size());
    if (written > 0) {
      rest.remove_prefix(static_cast<size_t>(written));
    } else if (written == 0 || errno != EINTR) {
      stop(written == 0 ? ENOSPC : errno);
      block.discard_raised();
      return;
    }
  }
  length_ += line.size();
}

void LogFile::stop(int error) noexcept {
  if (descriptor_ >= 0) {
    // Drops the part of a line that did fit. This fails harmlessly on a pipe or a device.
    [[maybe_unused]] const int cut = ftruncate(descriptor_, static_cast<off_t>(length_));
    close(std::exchange(descriptor_, -1));
  }
  std::fprintf(stderr, "lamina trace: cannot write to '%s': %s; the log ends here\n", path_.data(),
               std::strerror(error));
}

}  // namespace lamina::trace
