// The grammar of a chain spec: NAME[:ITEM,...]+NAME[:ITEM,...]+...
#pragma once

#include <algorithm>
#include <lamina/error.hpp>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace lamina {

struct SpecItem {
  std::string key;
  std::optional<std::string> value;
};

struct LinkSpec {
  std::string name;
  std::vector<SpecItem> items;
  std::string name_text;     // as written, quotes included
  std::string options_text;  // as written, from the colon on
};

namespace detail {

inline std::string_view trimmed(std::string_view text) {
  constexpr std::string_view kSpace = " \t\r\n";
  const size_t first = text.find_first_not_of(kSpace);
  if (first == std::string_view::npos) return "";
  return text.substr(first, text.find_last_not_of(kSpace) - first + 1);
}

// Cuts at each `separator`, except between double quotes if `quotes` is set.
inline std::vector<std::string_view> split(std::string_view text, char separator,
                                           bool quotes = false) {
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

inline std::string unquoted(std::string_view text) {
  std::string plain(trimmed(text));
  std::erase(plain, '"');
  return plain;
}

// The text before the first unquoted `separator`.
inline std::string_view head(std::string_view text, char separator) {
  return split(text, separator, true).front();
}

[[noreturn]] inline void reject_spec(std::string_view spec, std::string_view why) {
  throw Error(LAMINA_INVALID_ARGUMENT, "the chain spec '", spec, "' ", why,
              "; write DRIVER[:key=value,...]+LAYER[:key=value,...], as in hip+arena:mode=slabs");
}

inline std::vector<SpecItem> parse_items(std::string_view spec, std::string_view text) {
  std::vector<std::string_view> parts = split(text, ',', true);
  // IREE accepts a trailing comma.
  if (trimmed(parts.back()).empty()) parts.pop_back();
  std::vector<SpecItem> items;
  for (const std::string_view part : parts) {
    if (trimmed(part).empty()) reject_spec(spec, "has an empty option between commas");
    const std::string_view key = head(part, '=');
    items.push_back({unquoted(key), std::nullopt});
    if (key.size() < part.size()) items.back().value = unquoted(part.substr(key.size() + 1));
  }
  return items;
}

}  // namespace detail

// Throws an Error that names the fault.
inline std::vector<LinkSpec> parse_spec(std::string_view spec) {
  using namespace detail;
  constexpr size_t kLongestSpec = 16384;
  if (spec.size() > kLongestSpec) {
    throw Error(LAMINA_INVALID_ARGUMENT, "the chain spec has ", spec.size(),
                " characters; the limit is ", kLongestSpec);
  }
  if (trimmed(spec).empty()) reject_spec(spec, "is empty");
  if (std::count(spec.begin(), spec.end(), '"') % 2 != 0)
    reject_spec(spec, "has an unclosed quote");

  std::vector<LinkSpec> links;
  for (const std::string_view part : split(spec, '+', true)) {
    const std::string_view name = head(part, ':');
    LinkSpec& link = links.emplace_back();
    link.name = unquoted(name);
    if (link.name.empty()) reject_spec(spec, "lacks a name beside a '+' or ':'");
    link.name_text = trimmed(name);
    link.options_text = trimmed(part.substr(name.size()));
    if (name.size() < part.size()) link.items = parse_items(spec, part.substr(name.size() + 1));
  }
  return links;
}

}  // namespace lamina
