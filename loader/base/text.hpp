// Sizes and flags as text.
#pragma once

#include <lamina/lamina.h>
#include <strings.h>

#include <lamina/spec.hpp>
#include <string>
#include <string_view>

namespace lamina::loader {

lamina_status_t parse_size(const char* text, uint64_t* out_bytes);
size_t write_size(uint64_t bytes, char* out_text, size_t capacity);

lamina_status_t parse_flags(uint32_t set, const char* text, uint32_t* out_flags);
size_t write_flags(uint32_t set, uint32_t flags, char* out_text, size_t capacity);
std::string flag_names(uint32_t set, uint32_t flags);

using detail::split;
using detail::trimmed;

inline bool equal_ignoring_case(std::string_view left, std::string_view right) {
  return left.size() == right.size() && strncasecmp(left.data(), right.data(), left.size()) == 0;
}

}  // namespace lamina::loader
