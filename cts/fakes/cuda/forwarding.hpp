// The fake's functions do their work by calling their twins in the HIP simulator.
#pragma once

#include <dlfcn.h>

#include <lamina/symbol.hpp>

namespace lamina::sim::cuda {

template <class Result = int, class... Arguments>
Result hip(const char* name, Arguments... arguments) {
  static void* const simulator = dlopen(LAMINA_SIMULATOR, RTLD_NOW);
  return Symbol<Result, Arguments...>{dlsym(simulator, name)}(arguments...);
}

// Selects the device of the thread's current context in the simulator. Returns CUDA's code.
int enter_current_context();

template <class... Arguments>
int in_context(const char* name, Arguments... arguments) {
  const int code = enter_current_context();
  return code != 0 ? code : hip(name, arguments...);
}

}  // namespace lamina::sim::cuda
