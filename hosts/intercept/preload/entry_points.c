/* The vendors' functions, as the preloaded library exports them. Each loads its hook from
 * liblamina-intercept.so on first use. So a process that never calls one loads nothing more, and
 * the program's own libraries decide which C++ runtime it gets. */
#include "entry_points.h"

#include <dlfcn.h>
#include <lamina/lamina.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>

#include "names.h"

enum { kErrorNotSupported = 801 };

static void* load_hook(const char* name) {
  static const char kFile[] = "liblamina-intercept.so";
  Dl_info self;
  char path[PATH_MAX];
  dladdr(kFile, &self);
  const char* slash = strrchr(self.dli_fname, '/');
  const int folder_length = slash != NULL ? (int)(slash + 1 - self.dli_fname) : 0;
  snprintf(path, sizeof(path), "%.*s%s", folder_length, self.dli_fname, kFile);

  void* library = dlopen(path, RTLD_NOW | RTLD_LOCAL);
  void* (*find)(const char*) = NULL;
  if (library != NULL) *(void**)&find = dlsym(library, "lamina_intercept_hook");
  if (find != NULL) return find(name);
  fprintf(stderr, "lamina: %s fails: %s\n", name, dlerror());
  return NULL;
}

/* NULL if it cannot be loaded. */
static void* hook_for(const char* name, void** cache) {
  void* hook = __atomic_load_n(cache, __ATOMIC_ACQUIRE);
  if (hook == NULL) {
    hook = load_hook(name);
    __atomic_store_n(cache, hook, __ATOMIC_RELEASE);
  }
  return hook;
}

/* NOLINTBEGIN(bugprone-macro-parentheses): the arguments are lists in parentheses. */
#define DEFINE(name, parameters, arguments)                                     \
  LAMINA_EXPORT int name parameters {                                           \
    static void* cache;                                                         \
    union {                                                                     \
      void* address;                                                            \
      int(*function) parameters;                                                \
    } const hook = {hook_for(#name, &cache)};                                   \
    return hook.address != NULL ? hook.function arguments : kErrorNotSupported; \
  }
/* NOLINTEND(bugprone-macro-parentheses) */

/* Integer arguments travel in registers, so passing on too many is harmless. */
typedef uintptr_t Word;
#define DEFINE_WITH_WORDS(name) \
  DEFINE(name, (Word a, Word b, Word c, Word d, Word e, Word f), (a, b, c, d, e, f))
LAMINA_INTERCEPTED(DEFINE_WITH_WORDS)

typedef struct {
  size_t width, height, depth;
} Extent;
DEFINE(hipMalloc3D, (void* out, Extent extent), (out, extent))

uintptr_t entry_point_named(const char* name) {
#define MATCH(function) \
  if (strcmp(name, #function) == 0) return (uintptr_t)(function);
  LAMINA_INTERCEPTED(MATCH)
  MATCH(hipMalloc3D)
  return 0;
}
