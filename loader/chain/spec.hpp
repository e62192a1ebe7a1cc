// The grammar of a chain spec: NAME[:ITEM,...]+NAME[:ITEM,...]+...
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace lamina::loader {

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

// Throws an Error that names the fault.
std::vector<LinkSpec> parse_spec(std::string_view spec);

}  // namespace lamina::loader
