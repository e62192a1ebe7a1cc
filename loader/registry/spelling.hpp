// What was probably meant by a name that no plugin has.
#pragma once

#include <algorithm>
#include <array>
#include <cctype>
#include <optional>
#include <set>
#include <string>
#include <string_view>

namespace lamina::loader {

// Whether one letter is added, dropped or changed, or two are swapped.
inline bool is_one_slip_from(std::string_view typed, std::string_view name) {
  while (!typed.empty() && name.starts_with(typed.front())) {
    typed.remove_prefix(1);
    name.remove_prefix(1);
  }
  while (!typed.empty() && name.ends_with(typed.back())) {
    typed.remove_suffix(1);
    name.remove_suffix(1);
  }
  if (typed.size() <= 1 && name.size() <= 1) return true;
  return typed.size() == 2 && name.size() == 2 && typed[0] == name[1] && typed[1] == name[0];
}

inline std::optional<std::string> meant_name(std::string word, const std::set<std::string>& names) {
  constexpr std::array<std::pair<std::string_view, const char*>, 6> kOtherNames = {
      {{"rocm", "hip"},
       {"amd", "hip"},
       {"nvidia", "cuda"},
       {"cpu", "host"},
       {"gpu", "auto"},
       {"auto", "auto"}}};
  for (char& letter : word) {
    letter = static_cast<char>(std::tolower(static_cast<unsigned char>(letter)));
  }
  if (names.contains(word)) return word;
  for (const auto& [other, name] : kOtherNames) {
    if (word == other) return name;
  }
  for (const std::string& name : names) {
    if (word.size() > 3 && is_one_slip_from(word, name)) return name;
  }
  return std::nullopt;
}

// `typed` may be several links with the wrong separators, as in "host,limit=20gib".
inline std::optional<std::string> meant_spec(std::string_view typed,
                                             const std::set<std::string>& names) {
  constexpr std::string_view kSeparators = ",;|> ";
  std::string spec;
  for (size_t start = 0; (start = typed.find_first_not_of(kSeparators)) != typed.npos;) {
    const std::string_view link =
        typed.substr(start, typed.find_first_of(kSeparators, start) - start);
    typed.remove_prefix(start + link.size());
    const size_t equals = link.find('=');
    if (const auto name = meant_name(std::string(link.substr(0, equals)), names)) {
      spec.append(spec.empty() ? "" : "+").append(*name);
      if (equals != link.npos) spec.append(":").append(link.substr(equals + 1));
    } else if (!spec.empty() && equals != link.npos) {
      const bool has_options = spec.find(':', spec.rfind('+') + 1) != spec.npos;
      spec.append(has_options ? "," : ":").append(link);
    } else {
      return std::nullopt;
    }
  }
  return spec.empty() ? std::nullopt : std::optional(spec);
}

}  // namespace lamina::loader
