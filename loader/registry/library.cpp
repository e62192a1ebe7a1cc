#include "registry/library.hpp"

#include <dlfcn.h>
#include <link.h>

#include <cstdlib>
#include <lamina/error.hpp>
#include <span>

#include "base/sized.hpp"

namespace lamina::loader {
namespace {

constexpr int kOpenFlags = RTLD_NOW | RTLD_LOCAL | RTLD_NODELETE;

void* handle_of(const lamina_library_t* library) { return const_cast<lamina_library_t*>(library); }

// A framework may have loaded its own copy by path, which no soname would find.
void* open_loaded_copy(std::string_view stem) {
  struct Search {
    std::string_view stem;
    const char* path;
  } search{stem, nullptr};
  dl_iterate_phdr(
      [](dl_phdr_info* object, size_t /*size*/, void* user) {
        auto& wanted = *static_cast<Search*>(user);
        const std::string_view path = object->dlpi_name;
        const std::string_view file = path.substr(path.rfind('/') + 1);
        // "libcuda" must not match libcudart; wheels append "-HASH" to the names that they bundle.
        if (!file.starts_with(wanted.stem) ||
            file.find_first_of(".-", wanted.stem.size()) != wanted.stem.size()) {
          return 0;
        }
        wanted.path = object->dlpi_name;
        return 1;
      },
      &search);
  return search.path != nullptr ? dlopen(search.path, kOpenFlags | RTLD_NOLOAD) : nullptr;
}

void* open_runtime(const lamina_library_search_t& search) {
  const char* variable = search.override_variable;
  const char* chosen = variable != nullptr ? secure_getenv(variable) : nullptr;
  if (chosen != nullptr && *chosen != '\0') {
    if (void* handle = dlopen(chosen, kOpenFlags)) return handle;
    throw Error(LAMINA_NOT_FOUND, variable, " names a library that does not load (", dlerror(),
                "); correct or unset it");
  }
  if (void* handle = open_loaded_copy(search.stem)) return handle;
  std::string causes;
  for (const char* const* soname = search.sonames; *soname != nullptr; ++soname) {
    if (void* handle = dlopen(*soname, kOpenFlags)) return handle;
    // A library that is there but fails to load says something else than this.
    const std::string cause = dlerror();
    const bool absent = cause.starts_with(concat(*soname, ": cannot open shared object file"));
    causes += concat(causes.empty() ? "" : ", ", *soname, absent ? "" : concat(" [", cause, "]"));
  }
  throw Error(LAMINA_UNAVAILABLE, search.stem, " was not found (tried ", causes,
              "); install it, or add its folder to LD_LIBRARY_PATH",
              variable != nullptr ? concat(", or set ", variable, " to its path") : "");
}

}  // namespace

lamina_status_t library_open(const lamina_library_search_t* search,
                             const lamina_library_t** out_library) {
  *out_library = nullptr;
  return guard([&] {
    const lamina_library_search_t complete = read_sized(search);
    if (complete.stem == nullptr || complete.sonames == nullptr) {
      throw Error(LAMINA_INVALID_ARGUMENT, "a library search needs a stem and sonames");
    }
    *out_library = static_cast<const lamina_library_t*>(open_runtime(complete));
  });
}

const char* library_path(const lamina_library_t* library) {
  link_map* object = nullptr;
  return dlinfo(handle_of(library), RTLD_DI_LINKMAP, &object) == 0 ? object->l_name : "";
}

lamina_status_t library_bind(const lamina_library_t* library, const lamina_symbol_t* symbols,
                             uint32_t symbol_count) {
  return guard([&] {
    std::string missing;
    for (const lamina_symbol_t& symbol : std::span(symbols, symbol_count)) {
      *symbol.out_address = dlsym(handle_of(library), symbol.name);
      if (*symbol.out_address != nullptr || symbol.required == 0) continue;
      missing += concat(missing.empty() ? "" : ", ", symbol.name);
    }
    if (missing.empty()) return;
    throw Error(LAMINA_INCOMPATIBLE, "'", library_path(library), "' lacks ", missing,
                "; use a newer runtime");
  });
}

}  // namespace lamina::loader
