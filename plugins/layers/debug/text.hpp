// Text in a fixed buffer, for reports that must need no memory. What does not fit is cut off.
#pragma once

#include <algorithm>
#include <array>
#include <cstdarg>
#include <cstdio>

namespace lamina::debug {

template <size_t Capacity>
class Text {
 public:
  [[gnu::format(printf, 2, 3)]] void add(const char* format, ...) {
    va_list arguments;
    va_start(arguments, format);
    const int added = std::vsnprintf(&text_[length_], Capacity - length_, format, arguments);
    va_end(arguments);
    length_ = std::min(length_ + static_cast<size_t>(std::max(added, 0)), Capacity - 1);
  }

  const char* c_str() const { return text_.data(); }
  size_t room() const { return Capacity - 1 - length_; }

 private:
  std::array<char, Capacity> text_{};
  size_t length_ = 0;
};

}  // namespace lamina::debug
