// A libamdhip64, simulated or real, for calling HIP as a host would. hip.hpp has the declarations.
#pragma once

#include <dlfcn.h>

#include <cstdlib>
#include <stdexcept>
#include <string>

namespace lamina::sim {

class Library {
 public:
  explicit Library(const char* path = std::getenv("LAMINA_HIP_LIBRARY"))
      : handle_(path == nullptr ? nullptr : dlopen(path, RTLD_NOW)) {}

  bool has(const char* name) const { return handle_ != nullptr && dlsym(handle_, name) != nullptr; }
  template <class Signature>
  Signature* function(const char* name) const {
    if (!has(name)) throw std::runtime_error(std::string("this HIP library has no ") + name);
    return reinterpret_cast<Signature*>(dlsym(handle_, name));
  }

 private:
  void* handle_;
};

}  // namespace lamina::sim
