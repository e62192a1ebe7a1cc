// A file's bytes: decompressed, and within the limits.
#pragma once

#include <cstdint>
#include <cstdio>
#include <functional>
#include <memory>
#include <string>
#include <string_view>

struct z_stream_s;

namespace lamina::traces {

class Input {
 public:
  static constexpr size_t kChunkBytes = size_t{256} << 10;

  Input(const std::string& path, std::function<void(double)> progress);

  // The next bytes, valid until the next call. Empty only at the end.
  std::string_view peek() {
    if (rest_.empty()) refill();
    return rest_;
  }
  void skip(size_t count) { rest_.remove_prefix(count); }

  // Whether the gzip stream stopped before its end. Known once everything has been read.
  bool cut_short() const { return cut_short_; }

 private:
  // The file's next bytes, as they are stored. Empty only at the end.
  std::string_view stored_bytes();
  std::string_view inflate_chunk();
  void refill();

  std::unique_ptr<std::FILE, int (*)(std::FILE*)> file_;
  std::unique_ptr<z_stream_s, void (*)(z_stream_s*)> inflater_;  // unless the file is plain
  std::function<void(double)> progress_;
  uint64_t file_bytes_ = 0;
  uint64_t stored_bytes_read_ = 0;
  uint64_t bytes_read_ = 0;
  bool member_ended_ = false;
  bool cut_short_ = false;
  std::string stored_chunk_ = std::string(kChunkBytes, '\0');
  std::string_view stored_;
  std::string chunk_ = std::string(kChunkBytes, '\0');
  std::string_view rest_;
};

}  // namespace lamina::traces
