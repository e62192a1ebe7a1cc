// The chain spec, and through it the options of each layer.
#include <array>

#include "fuzz.hpp"

namespace lamina::fuzz {
namespace {

lamina_status_t refuse(const lamina_create_info_t*, const lamina_allocator_vtable_t**, void**) {
  return api().fail(LAMINA_UNAVAILABLE, "not while fuzzing");
}

lamina_status_t no_devices(uint32_t*) {
  return api().fail(LAMINA_UNAVAILABLE, "not while fuzzing");
}

// Takes the names of the plugins that would write a file or open a vendor's runtime.
bool register_stand_ins() {
  static constexpr lamina_option_help_t kFile{"file", "PATH", "is never opened"};
  constexpr uint64_t kSize = sizeof(lamina_plugin_t);
  static constexpr std::array<lamina_plugin_t, 4> kStandIns = {{
      {kSize, LAMINA_ABI_VERSION, LAMINA_PLUGIN_LAYER, "trace", "", &kFile, 1,
       LAMINA_PLUGIN_BARE_VALUE, &refuse},
      {kSize, LAMINA_ABI_VERSION, LAMINA_PLUGIN_DRIVER, "hip", "", {}, 0, 0, &refuse, &no_devices},
      {kSize, LAMINA_ABI_VERSION, LAMINA_PLUGIN_DRIVER, "cuda", "", {}, 0, 0, &refuse, &no_devices},
      {kSize, LAMINA_ABI_VERSION, LAMINA_PLUGIN_DRIVER, "vulkan", "", {}, 0, 0, &refuse},
  }};
  for (const lamina_plugin_t& plugin : kStandIns) check(api().plugin_register(&plugin));
  return unsetenv("LAMINA_PLUGIN_PATH") == 0;
}

}  // namespace
}  // namespace lamina::fuzz

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  using namespace lamina::fuzz;
  static const bool confined = register_stand_ins();
  require(confined, "only Lamina's own plugins can be found");
  const std::string spec = text_of(data, size);
  // A name with a slash would be opened as a library.
  if (spec.find('/') != std::string::npos) return 0;
  if (spec.starts_with("host+")) {
    try_layers(spec.substr(spec.find('+') + 1));
  } else {
    try_spec(spec);
  }
  return 0;
}
