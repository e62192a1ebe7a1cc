#include "chain/spec.hpp"

#include <algorithm>
#include <lamina/error.hpp>

#include "base/text.hpp"

namespace lamina::loader {
namespace {

constexpr size_t kLongestSpec = 16384;

std::string unquoted(std::string_view text) {
  std::string plain(trimmed(text));
  std::erase(plain, '"');
  return plain;
}

// The text before the first unquoted `separator`.
std::string_view head(std::string_view text, char separator) {
  return split(text, separator, true).front();
}

[[noreturn]] void reject(std::string_view spec, std::string_view why) {
  throw Error(LAMINA_INVALID_ARGUMENT, "the chain spec '", spec, "' ", why,
              "; write DRIVER[:key=value,...]+LAYER[:key=value,...], as in hip+arena:mode=slabs");
}

std::vector<SpecItem> parse_items(std::string_view spec, std::string_view text) {
  std::vector<std::string_view> parts = split(text, ',', true);
  // IREE accepts a trailing comma.
  if (trimmed(parts.back()).empty()) parts.pop_back();
  std::vector<SpecItem> items;
  for (const std::string_view part : parts) {
    if (trimmed(part).empty()) reject(spec, "has an empty option between commas");
    const std::string_view key = head(part, '=');
    items.push_back({unquoted(key), std::nullopt});
    if (key.size() < part.size()) items.back().value = unquoted(part.substr(key.size() + 1));
  }
  return items;
}

}  // namespace

std::vector<LinkSpec> parse_spec(std::string_view spec) {
  if (spec.size() > kLongestSpec) {
    throw Error(LAMINA_INVALID_ARGUMENT, "the chain spec has ", spec.size(),
                " characters; the limit is ", kLongestSpec);
  }
  if (trimmed(spec).empty()) reject(spec, "is empty");
  if (std::count(spec.begin(), spec.end(), '"') % 2 != 0) reject(spec, "has an unclosed quote");

  std::vector<LinkSpec> links;
  for (const std::string_view part : split(spec, '+', true)) {
    const std::string_view name = head(part, ':');
    LinkSpec& link = links.emplace_back();
    link.name = unquoted(name);
    if (link.name.empty()) reject(spec, "lacks a name beside a '+' or ':'");
    link.name_text = trimmed(name);
    link.options_text = trimmed(part.substr(name.size()));
    if (name.size() < part.size()) link.items = parse_items(spec, part.substr(name.size() + 1));
  }
  return links;
}

}  // namespace lamina::loader
