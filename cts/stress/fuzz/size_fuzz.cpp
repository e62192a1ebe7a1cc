// Sizes such as "1.5 GiB".
#include <charconv>

#include "fuzz.hpp"

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  using namespace lamina::fuzz;
  const std::string text = text_of(data, size);
  uint64_t bytes = 0;
  const bool valid = accepted(lamina::api().parse_size(text.c_str(), &bytes));
  require(!valid || text.find('-') == std::string::npos, "no size is negative");

  // For a whole number, bare or with one unit, the standard library gives a second opinion.
  uint64_t number = 0;
  const auto result = std::from_chars(text.c_str(), text.c_str() + text.size(), number);
  const std::string_view unit = result.ptr;
  if (result.ec == std::errc::invalid_argument || !(unit.empty() || unit == "mib")) return 0;
  const uint64_t factor = unit.empty() ? 1 : lamina::kMiB;
  const bool fits = result.ec == std::errc() && number <= UINT64_MAX / factor;
  require(valid == fits, "a size is accepted exactly if it fits 64 bits");
  require(!valid || bytes == number * factor, "a size is its number times its unit");
  return 0;
}
