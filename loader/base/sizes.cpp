#include <algorithm>
#include <array>
#include <charconv>
#include <lamina/block.hpp>
#include <lamina/error.hpp>

#include "base/errors.hpp"
#include "base/text.hpp"

namespace lamina::loader {
namespace {

__extension__ using Wide = unsigned __int128;

struct Unit {
  std::string_view name;
  uint64_t bytes;
};
constexpr std::array<Unit, 5> kBinaryUnits = {
    {{"B", 1}, {"KiB", kKiB}, {"MiB", kMiB}, {"GiB", kGiB}, {"TiB", kKiB* kGiB}}};
constexpr std::array<Unit, 5> kDecimalUnits = {
    {{"", 1}, {"kb", 1'000}, {"mb", 1'000'000}, {"gb", 1'000'000'000}, {"tb", 1'000'000'000'000}}};

[[noreturn]] void reject_size(std::string_view text, std::string_view why) {
  throw Error(LAMINA_INVALID_ARGUMENT, "'", text, "' is not a size: ", why);
}

uint64_t unit_bytes(std::string_view text, std::string_view suffix) {
  for (const auto& units : {kBinaryUnits, kDecimalUnits}) {
    for (const Unit& unit : units) {
      if (equal_ignoring_case(unit.name, suffix)) return unit.bytes;
    }
  }
  reject_size(text,
              concat("'", suffix, "' is no unit; use b, kib, mib, gib, tib, kb, mb, gb or tb"));
}

uint64_t read_size(std::string_view text) {
  if (text.starts_with('-')) reject_size(text, "it is negative; write 0 or more");
  const bool hex = equal_ignoring_case(text.substr(0, 2), "0x");
  const char* end = text.data() + text.size();
  uint64_t whole = 0;
  const auto [stop, error] =
      std::from_chars(text.data() + (hex ? 2 : 0), end, whole, hex ? 16 : 10);
  if (error == std::errc::invalid_argument)
    reject_size(text, "write a number and a unit, as in 32mib");

  std::string_view rest(stop, static_cast<size_t>(end - stop));
  std::string_view fraction;
  if (!hex && rest.starts_with('.')) {
    fraction = rest.substr(1, rest.find_first_not_of("0123456789", 1) - 1);
    if (fraction.empty()) reject_size(text, "write digits after the point, as in 1.5gib");
    rest.remove_prefix(1 + fraction.size());
  }
  const uint64_t unit = unit_bytes(text, trimmed(rest));
  if (unit == 1 && !fraction.empty()) reject_size(text, "a fraction needs a unit, as in 1.5gib");

  // From the last digit to the first, so that any number of digits is exact.
  uint64_t part = 0;
  for (auto digit = fraction.rbegin(); digit != fraction.rend(); ++digit) {
    part = (part + static_cast<uint64_t>(*digit - '0') * unit) / 10;
  }
  const Wide bytes = Wide{whole} * unit + part;
  if (error == std::errc::result_out_of_range || bytes > UINT64_MAX) {
    throw Error(LAMINA_OUT_OF_RANGE, "the size '", text,
                "' is too large for 64 bits; write less than 16777216tib");
  }
  return static_cast<uint64_t>(bytes);
}

}  // namespace

lamina_status_t parse_size(const char* text, uint64_t* out_bytes) {
  return guard([&] { *out_bytes = read_size(trimmed(text != nullptr ? text : "")); });
}

size_t write_size(uint64_t bytes, char* out_text, size_t capacity) {
  // What would round to 1024.00 of one unit is 1.00 of the next.
  const auto reaches = [&](const Unit& unit) { return bytes >= unit.bytes - unit.bytes / 204800; };
  const Unit& unit = *std::find_if(kBinaryUnits.rbegin(), kBinaryUnits.rend() - 1, reaches);
  std::array<char, 32> text{};
  const double count = static_cast<double>(bytes) / static_cast<double>(unit.bytes);
  char* end = std::to_chars(text.begin(), text.end(), count, std::chars_format::fixed,
                            bytes % unit.bytes == 0 ? 0 : 2)
                  .ptr;
  *end++ = ' ';
  end = std::copy(unit.name.begin(), unit.name.end(), end);
  return copy_text({text.data(), static_cast<size_t>(end - text.data())}, out_text, capacity);
}

}  // namespace lamina::loader
