// A file's bytes: decompressed, and within the limits.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <string_view>

struct gzFile_s;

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
  void refill();

  std::unique_ptr<gzFile_s, int (*)(gzFile_s*)> file_;
  std::function<void(double)> progress_;
  uint64_t file_bytes_ = 0;
  uint64_t bytes_read_ = 0;
  bool cut_short_ = false;
  std::string chunk_ = std::string(kChunkBytes, '\0');
  std::string_view rest_;
};

}  // namespace lamina::traces
