#include <algorithm>
#include <array>
#include <charconv>
#include <lamina/block.hpp>
#include <lamina/error.hpp>
#include <span>

#include "base/errors.hpp"
#include "base/text.hpp"

namespace lamina::loader {
namespace {

struct Flag {
  std::string_view name;
  uint32_t bits;
};

// Composites come before their parts, because printing takes the first that fits.
// clang-format off
#define FLAG(set, name) Flag{#name, LAMINA_##set##_##name}
constexpr std::array kMemory = {
    FLAG(MEMORY, DEVICE_LOCAL), FLAG(MEMORY, HOST_LOCAL), FLAG(MEMORY, OPTIMAL),
    FLAG(MEMORY, HOST_VISIBLE), FLAG(MEMORY, HOST_COHERENT), FLAG(MEMORY, HOST_CACHED),
    FLAG(MEMORY, DEVICE_VISIBLE),
    Flag{"OPTIMAL_FOR_DEVICE", LAMINA_MEMORY_OPTIMAL | LAMINA_MEMORY_DEVICE_LOCAL},
    Flag{"OPTIMAL_FOR_HOST", LAMINA_MEMORY_OPTIMAL | LAMINA_MEMORY_HOST_LOCAL}};
constexpr std::array kUsage = {
    FLAG(USAGE, TRANSFER), FLAG(USAGE, DISPATCH), FLAG(USAGE, DISPATCH_STORAGE),
    FLAG(USAGE, DISPATCH_IMAGE), FLAG(USAGE, MAPPING), FLAG(USAGE, TRANSFER_SOURCE),
    FLAG(USAGE, TRANSFER_TARGET), FLAG(USAGE, DISPATCH_INDIRECT_PARAMETERS),
    FLAG(USAGE, DISPATCH_UNIFORM_READ), FLAG(USAGE, DISPATCH_STORAGE_READ),
    FLAG(USAGE, DISPATCH_STORAGE_WRITE), FLAG(USAGE, DISPATCH_IMAGE_READ),
    FLAG(USAGE, DISPATCH_IMAGE_WRITE), FLAG(USAGE, SHARING_EXPORT), FLAG(USAGE, SHARING_REPLICATE),
    FLAG(USAGE, SHARING_CONCURRENT), FLAG(USAGE, SHARING_IMMUTABLE), FLAG(USAGE, MAPPING_SCOPED),
    FLAG(USAGE, MAPPING_PERSISTENT), FLAG(USAGE, MAPPING_OPTIONAL),
    FLAG(USAGE, MAPPING_ACCESS_RANDOM), FLAG(USAGE, MAPPING_ACCESS_SEQUENTIAL_WRITE),
    FLAG(USAGE, DEFAULT)};
constexpr std::array kAccess = {
    FLAG(ACCESS, ALL), FLAG(ACCESS, DISCARD_WRITE), FLAG(ACCESS, READ), FLAG(ACCESS, WRITE),
    FLAG(ACCESS, DISCARD), FLAG(ACCESS, MAY_ALIAS), FLAG(ACCESS, UNALIGNED), FLAG(ACCESS, ANY)};
constexpr std::array kCompatibility = {
    FLAG(COMPATIBILITY, ALLOCATABLE), FLAG(COMPATIBILITY, IMPORTABLE),
    FLAG(COMPATIBILITY, EXPORTABLE), FLAG(COMPATIBILITY, QUEUE_TRANSFER),
    FLAG(COMPATIBILITY, QUEUE_DISPATCH), FLAG(COMPATIBILITY, LOW_PERFORMANCE)};
#undef FLAG
// clang-format on

std::span<const Flag> flags_of(uint32_t set) {
  switch (set) {
    case LAMINA_FLAGS_MEMORY:
      return kMemory;
    case LAMINA_FLAGS_USAGE:
      return kUsage;
    case LAMINA_FLAGS_ACCESS:
      return kAccess;
    case LAMINA_FLAGS_COMPATIBILITY:
      return kCompatibility;
    default:
      throw Error(LAMINA_INVALID_ARGUMENT, set, " is no LAMINA_FLAGS_* value");
  }
}

uint32_t read_flag(std::span<const Flag> known, std::string_view word) {
  if (equal_ignoring_case(word, "NONE")) return 0;
  for (const Flag& flag : known) {
    if (equal_ignoring_case(flag.name, word)) return flag.bits;
  }
  const bool hex = equal_ignoring_case(word.substr(0, 2), "0x");
  const char* end = word.data() + word.size();
  uint32_t bits = 0;
  const auto [stop, error] = std::from_chars(word.data() + (hex ? 2 : 0), end, bits, hex ? 16 : 10);
  if (error == std::errc() && stop == end) return bits;

  std::string names;
  for (const Flag& flag : known) names += concat(", ", flag.name);
  throw Error(LAMINA_INVALID_ARGUMENT, "'", word, "' is not a flag; use a number or NONE", names);
}

}  // namespace

lamina_status_t parse_flags(uint32_t set, const char* text, uint32_t* out_flags) {
  return guard([&] {
    const std::span<const Flag> known = flags_of(set);
    uint32_t flags = 0;
    for (const std::string_view word : split(text != nullptr ? text : "", '|')) {
      flags |= read_flag(known, trimmed(word));
    }
    *out_flags = flags;
  });
}

std::string flag_names(uint32_t set, uint32_t flags) {
  std::string names;
  for (const Flag& flag : flags_of(set)) {
    if (!has_all(flags, flag.bits)) continue;
    names += concat("|", flag.name);
    flags &= ~flag.bits;
  }
  if (flags != 0) {
    std::array<char, 16> digits{};
    std::to_chars(digits.begin(), digits.end(), flags, 16);
    names += concat("|0x", digits.data());
  }
  return names.empty() ? "NONE" : names.substr(1);
}

size_t write_flags(uint32_t set, uint32_t flags, char* out_text, size_t capacity) {
  std::string names;
  guard([&] { names = flag_names(set, flags); });
  return copy_text(names, out_text, capacity);
}

}  // namespace lamina::loader
