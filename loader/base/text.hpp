// Sizes and flags as text.
#pragma once

#include <lamina/lamina.h>

#include <string>
#include <string_view>
#include <vector>

namespace lamina::loader {

lamina_status_t parse_size(const char* text, uint64_t* out_bytes);
size_t write_size(uint64_t bytes, char* out_text, size_t capacity);

lamina_status_t parse_flags(uint32_t set, const char* text, uint32_t* out_flags);
size_t write_flags(uint32_t set, uint32_t flags, char* out_text, size_t capacity);
std::string flag_names(uint32_t set, uint32_t flags);

std::string_view trimmed(std::string_view text);
bool equal_ignoring_case(std::string_view left, std::string_view right);
// Cuts at each `separator`, except between double quotes if `quotes` is set.
std::vector<std::string_view> split(std::string_view text, char separator, bool quotes = false);

}  // namespace lamina::loader
