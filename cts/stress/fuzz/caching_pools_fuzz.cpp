// The pool grammar of `caching`.
#include "fuzz.hpp"

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  const std::string pools = lamina::fuzz::text_of(data, size);
  // A plus sign would start another link, which might be any library.
  if (pools.find('+') == std::string::npos) lamina::fuzz::try_layers("caching:" + pools);
  return 0;
}
