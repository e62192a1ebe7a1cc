// missing_hip_symbols LIBRARY: prints each symbol of the `hip` driver's list that LIBRARY lacks.
// With no device, the driver itself stops before it binds them.
#include <dlfcn.h>

#include <cstdio>
#include <initializer_list>

#include "hip/symbols.hpp"

#define NAME_OF(need, symbol, function) #symbol,

int main(int argc, char** argv) {
  void* library = argc == 2 ? dlopen(argv[1], RTLD_NOW) : nullptr;
  if (library == nullptr) {
    std::fprintf(stderr, "%s\n", argc == 2 ? dlerror() : "usage: missing_hip_symbols LIBRARY");
    return 2;
  }
  for (const char* name : {LAMINA_HIP_SYMBOLS(NAME_OF)}) {
    if (dlsym(library, name) == nullptr) std::puts(name);
  }
}
