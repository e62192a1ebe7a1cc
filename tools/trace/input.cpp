#include "input.hpp"

#include <sys/stat.h>
#include <unistd.h>
#include <zlib.h>

#include <cerrno>
#include <cstring>
#include <utility>

#include "errors.hpp"

namespace lamina::traces {
namespace {

// Below this, even a file that is all one byte costs nothing to read.
constexpr uint64_t kHarmlessBytes = uint64_t{16} << 20;
constexpr std::string_view kGzipMagic = "\x1F\x8B";
constexpr int kGzipWindowBits = 16 + MAX_WBITS;

void check_size(uint64_t bytes) {
  if (bytes > kMaxFileBytes) {
    refuse("it is larger than the limit of {} GiB; record a shorter stretch", kMaxFileBytes >> 30);
  }
}

void end_inflater(z_stream* inflater) {
  inflateEnd(inflater);
  delete inflater;
}

}  // namespace

// zlib's own gzread cannot say how much it has taken from a pipe, which the limit on expansion
// needs.
Input::Input(const std::string& path, std::function<void(double)> progress)
    : file_(path == "-" ? fdopen(dup(STDIN_FILENO), "rb") : std::fopen(path.c_str(), "rb"),
            std::fclose),
      inflater_(nullptr, end_inflater),
      progress_(std::move(progress)) {
  if (!file_) refuse("cannot open it: {}", std::strerror(errno));
  if (struct stat status{}; fstat(fileno(file_.get()), &status) == 0 && S_ISREG(status.st_mode)) {
    check_size(file_bytes_ = static_cast<uint64_t>(status.st_size));
  }
  if (stored_bytes().starts_with(kGzipMagic)) {
    inflater_.reset(new z_stream{});
    if (inflateInit2(inflater_.get(), kGzipWindowBits) != Z_OK) throw std::bad_alloc();
  }
  if (peek().starts_with("\xEF\xBB\xBF")) skip(3);
}

std::string_view Input::stored_bytes() {
  if (!stored_.empty()) return stored_;
  const size_t count = std::fread(stored_chunk_.data(), 1, kChunkBytes, file_.get());
  if (std::ferror(file_.get()) != 0) refuse("cannot read it: {}", std::strerror(errno));
  check_size(stored_bytes_read_ += count);
  return stored_ = {stored_chunk_.data(), count};
}

std::string_view Input::inflate_chunk() {
  z_stream& stream = *inflater_;
  stream.next_out = reinterpret_cast<Bytef*>(chunk_.data());
  stream.avail_out = kChunkBytes;
  while (stream.avail_out != 0) {
    const std::string_view stored = stored_bytes();
    // Another member may follow, as after `cat`. Anything else is padding.
    if (member_ended_ && !stored.starts_with(kGzipMagic.front())) break;
    if (std::exchange(member_ended_, false)) inflateReset(&stream);
    stream.next_in = reinterpret_cast<Bytef*>(const_cast<char*>(stored.data()));
    stream.avail_in = static_cast<uInt>(stored.size());
    const int status = inflate(&stream, Z_NO_FLUSH);
    stored_.remove_prefix(stored.size() - stream.avail_in);
    member_ended_ = status == Z_STREAM_END;
    cut_short_ = status == Z_BUF_ERROR;
    if (cut_short_) break;
    if (status != Z_OK && !member_ended_) {
      refuse("its gzip data is damaged; copy or compress the file again");
    }
  }
  return {chunk_.data(), kChunkBytes - stream.avail_out};
}

void Input::refill() {
  if (inflater_) {
    rest_ = inflate_chunk();
  } else {
    rest_ = stored_bytes();
    stored_ = {};
  }
  check_size(bytes_read_ += rest_.size());
  const uint64_t consumed = stored_bytes_read_ - stored_.size();
  if (bytes_read_ > kHarmlessBytes + kMaxExpansion * consumed) {
    refuse("it expands more than the limit of {} times; if it is a trace, decompress it first",
           kMaxExpansion);
  }
  if (progress_ && file_bytes_ != 0) {
    progress_(static_cast<double>(consumed) / static_cast<double>(file_bytes_));
  }
}

}  // namespace lamina::traces
