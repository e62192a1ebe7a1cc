// The one function that liblamina-intercept.so exports, for the preloaded entry points.
#include <cstdio>

#include "hooks.hpp"

// The function that takes the place of the vendor's `name`. NULL, with the cause on stderr, if
// there can be none.
extern "C" LAMINA_EXPORT void* lamina_intercept_hook(const char* name) {
  using namespace lamina;
  void* hook = nullptr;
  const lamina_status_t status = guard([&] {
    const bool is_hip = std::string_view(name).starts_with("hip");
    hook = is_hip ? intercept::find_hip_hook(name) : intercept::find_cuda_hook(name);
  });
  if (status != LAMINA_OK) std::fprintf(stderr, "lamina: %s fails: %s\n", name, api().last_error());
  return hook;
}
