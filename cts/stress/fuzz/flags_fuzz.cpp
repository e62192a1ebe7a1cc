// Flags such as "device_local|host_visible".
#include "fuzz.hpp"

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  using namespace lamina::fuzz;
  const lamina_api_t& api = lamina::api();
  const std::string text = text_of(data, size);
  for (uint32_t set = LAMINA_FLAGS_MEMORY; set <= LAMINA_FLAGS_COMPATIBILITY; ++set) {
    uint32_t flags = 0;
    if (!accepted(api.parse_flags(set, text.c_str(), &flags))) continue;
    std::string printed(api.format_flags(set, flags, nullptr, 0), '\0');
    api.format_flags(set, flags, printed.data(), printed.size() + 1);
    uint32_t again = 0;
    require(accepted(api.parse_flags(set, printed.c_str(), &again)) && again == flags,
            "printed flags read back the same");
  }
  return 0;
}
