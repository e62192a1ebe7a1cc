// A chain whose memory can sleep. region.h has the contract. Failures throw lamina::Error.
#pragma once

#include <lamina/host.hpp>

namespace lamina {

class Region : public Chain {
 public:
  Region() = default;
  // For a chain that has a `region` layer. If it has several, this is the outermost.
  explicit Region(Chain chain) : Chain(std::move(chain)) {
    if (!capability<lamina_region_table_t>()) {
      throw Error(LAMINA_UNSUPPORTED, "the chain '", info().spec, "' has no `region` layer");
    }
  }

  // Stacks a new region on `base`, and any `layers` on that. It is refused if it could never sleep.
  static Region create(const Chain& base, const std::string& name,
                       const std::string& layers = "arena") {
    if (name.empty() || name.find_first_of(std::string_view("\"\0", 2)) != std::string::npos) {
      throw Error(LAMINA_INVALID_ARGUMENT,
                  "a region's name cannot be empty, or contain a double quote or a zero byte");
    }
    Region region(
        base.extend(concat("region:name=\"", name, "\"", layers.empty() ? "" : "+", layers)));
    region.require_pages();
    return region;
  }

  lamina_region_info_t state() const {
    lamina_region_info_t out{};
    const auto region = capability<lamina_region_table_t>();
    region->query(region.context, &out);
    return out;
  }
  void sleep(uint32_t flags = 0) const {
    const auto region = capability<lamina_region_table_t>();
    check(region->sleep(region.context, get(), flags));
  }
  void wake(uint32_t flags = 0) const {
    const auto region = capability<lamina_region_table_t>();
    check(region->wake(region.context, get(), flags));
  }

 private:
  // Waking a new region does nothing, except to give the reason where it cannot sleep.
  void require_pages() const { wake(); }
};

}  // namespace lamina
