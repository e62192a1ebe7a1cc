// What the fuzz targets share.
#pragma once

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <lamina/host.hpp>
#include <lamina_test/counting_allocator.hpp>
#include <string>

namespace lamina::fuzz {

// The input as a C function sees it: up to its first zero byte.
inline std::string text_of(const uint8_t* data, size_t size) {
  return {data, std::find(data, data + size, 0)};
}

inline void require(bool holds, const char* claim) {
  if (holds) return;
  std::fprintf(stderr, "untrue: %s\nlast error: %s\n", claim, api().last_error());
  std::abort();
}

// Whether a parser took its input. If not, it must blame the input and say why.
inline bool accepted(lamina_status_t status) {
  if (status == LAMINA_OK) return true;
  require(status != LAMINA_INTERNAL && status != LAMINA_OUT_OF_HOST_MEMORY, "the input is blamed");
  require(*api().last_error() != '\0', "a refusal names its cause");
  return false;
}

// A spec is refused cleanly, or makes a chain whose own spec reads the same.
inline void try_spec(const std::string& spec, const Chain& base = {}) {
  test::CountingAllocator memory;
  const lamina_chain_options_t options{
      .struct_size = sizeof(options), .base = base.get(), .host_allocator = memory.get()};
  lamina_chain_t* made = nullptr;
  if (accepted(api().chain_create(spec.c_str(), &options, &made))) {
    const Chain chain(made);
    const std::string printed = chain.info().spec;
    const size_t own = base ? std::string_view(base.info().spec).size() + 1 : 0;
    require(Chain::create(printed.substr(own), options).info().spec == printed,
            "a chain's spec makes the same chain");
  }
  require(memory.live_bytes() == 0, "nothing is left behind");
}

// The same for layers alone, which is far quicker than starting a driver each time.
inline void try_layers(const std::string& layers) {
  static const Chain driver = Chain::create("host");
  try_spec(layers, driver);
}

}  // namespace lamina::fuzz
