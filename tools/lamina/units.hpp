// A size with no unit is in bytes. When it is tiny, that is hardly ever what was meant.
#pragma once

#include <charconv>
#include <cstdio>
#include <lamina/block.hpp>
#include <string>
#include <string_view>

namespace lamina::cli {

// `prefix` is what the user wrote before `size`, such as "--capacity ".
inline void warn_of_missing_unit(std::string_view prefix, std::string_view size) {
  uint64_t bytes = 0;
  const auto [stop, error] = std::from_chars(size.data(), size.data() + size.size(), bytes);
  if (error != std::errc() || stop != size.data() + size.size() || bytes == 0 || bytes >= kMiB) {
    return;
  }
  const std::string written = std::string(prefix).append(size);
  std::fprintf(
      stderr, "lamina: warning: %s means %s bytes, so a unit is probably missing; write %s%s\n",
      written.c_str(), std::string(size).c_str(), written.c_str(), bytes < kKiB ? "gib" : "mib");
}

// Does the same for each budget in a chain's spec.
inline void warn_of_missing_units(std::string_view spec) {
  for (const std::string_view prefix : {"limit:", "limit:size=", "spill:max="}) {
    for (size_t at = 0; (at = spec.find(prefix, at)) != std::string_view::npos;) {
      at += prefix.size();
      warn_of_missing_unit(prefix, spec.substr(at, spec.find_first_of(",+", at) - at));
    }
  }
}

}  // namespace lamina::cli
