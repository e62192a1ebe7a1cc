#include "input.hpp"

#include <unistd.h>
#include <zlib.h>

#include <cerrno>
#include <cstring>
#include <filesystem>

#include "errors.hpp"

namespace lamina::traces {
namespace {

// Below this, even a file that is all one byte costs nothing to read.
constexpr uint64_t kHarmlessBytes = uint64_t{16} << 20;

void check_size(uint64_t bytes) {
  if (bytes > kMaxFileBytes) {
    refuse("it is larger than the limit of {} GiB; record a shorter stretch", kMaxFileBytes >> 30);
  }
}

}  // namespace

Input::Input(const std::string& path, std::function<void(double)> progress)
    : file_(path == "-" ? gzdopen(dup(STDIN_FILENO), "rb") : gzopen(path.c_str(), "rb"), gzclose),
      progress_(std::move(progress)) {
  if (!file_) refuse("cannot open it: {}", std::strerror(errno));
  std::error_code not_a_plain_file;
  const uint64_t size = std::filesystem::file_size(path, not_a_plain_file);
  if (!not_a_plain_file) check_size(file_bytes_ = size);

  if (peek().starts_with("\xEF\xBB\xBF")) skip(3);
}

void Input::refill() {
  const int count = gzread(file_.get(), chunk_.data(), kChunkBytes);
  int status = Z_OK;
  gzerror(file_.get(), &status);
  if (status == Z_ERRNO) refuse("cannot read it: {}", std::strerror(errno));
  if (count < 0) refuse("its gzip data is damaged; copy or compress the file again");
  cut_short_ = cut_short_ || status == Z_BUF_ERROR;
  rest_ = {chunk_.data(), static_cast<size_t>(count)};

  check_size(bytes_read_ += static_cast<uint64_t>(count));
  const z_off_t consumed = gzoffset(file_.get());
  if (consumed <= 0) return;  // a pipe has no position
  if (bytes_read_ > kHarmlessBytes + kMaxExpansion * static_cast<uint64_t>(consumed)) {
    refuse("it expands more than the limit of {} times; if it is a trace, decompress it first",
           kMaxExpansion);
  }
  if (progress_ && file_bytes_ != 0) {
    progress_(static_cast<double>(consumed) / static_cast<double>(file_bytes_));
  }
}

}  // namespace lamina::traces
