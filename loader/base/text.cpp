#include "base/text.hpp"

#include <strings.h>

namespace lamina::loader {

std::string_view trimmed(std::string_view text) {
  constexpr std::string_view kSpace = " \t\r\n";
  const size_t first = text.find_first_not_of(kSpace);
  if (first == std::string_view::npos) return "";
  return text.substr(first, text.find_last_not_of(kSpace) - first + 1);
}

bool equal_ignoring_case(std::string_view left, std::string_view right) {
  return left.size() == right.size() && strncasecmp(left.data(), right.data(), left.size()) == 0;
}

std::vector<std::string_view> split(std::string_view text, char separator, bool quotes) {
  std::vector<std::string_view> parts;
  size_t start = 0;
  bool quoted = false;
  for (size_t index = 0; index < text.size(); ++index) {
    if (quotes && text[index] == '"') quoted = !quoted;
    if (quoted || text[index] != separator) continue;
    parts.push_back(text.substr(start, index - start));
    start = index + 1;
  }
  parts.push_back(text.substr(start));
  return parts;
}

}  // namespace lamina::loader
