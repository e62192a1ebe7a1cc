/* The dynamic linker's auditing interface, rtld-audit(7). Preloading alone misses the callers that
 * use dlsym on the vendor's library, or RTLD_DEEPBIND. This sends them to the entry points too.
 *
 * The library is loaded twice: as the auditor, in a namespace of its own, and preloaded. The
 * auditor hands out addresses in the preloaded copy, where each function has the same offset. */
#include <dlfcn.h>
#include <lamina/lamina.h>
#include <link.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

#include "entry_points.h"

/* Each loaded object's cookie. */
enum Role { kOther, kLoader, kPreloaded, kHip, kCuda, kRoleCount };

static bool is_loaded[kRoleCount];
static uintptr_t distance_to_preloaded;

static const char* file_of(const char* path) {
  const char* slash = strrchr(path, '/');
  return slash != NULL ? slash + 1 : path;
}

/* "libcuda" must not match libcudart, and wheels append "-HASH" to the names that they bundle. */
static bool has_stem(const char* file, const char* stem) {
  const size_t length = strlen(stem);
  return strncmp(file, stem, length) == 0 && (file[length] == '.' || file[length] == '-');
}

static enum Role role_of(const char* file) {
  const char* chosen_hip = getenv("LAMINA_HIP_LIBRARY");
  if (*file == '\0') return kOther; /* the program */
  if (has_stem(file, "libamdhip64")) return kHip;
  if (chosen_hip != NULL && strcmp(file, file_of(chosen_hip)) == 0) return kHip;
  if (has_stem(file, "libcuda")) return kCuda;
  if (has_stem(file, "liblamina-preload")) return kPreloaded;
  return strncmp(file, "liblamina.so", strlen("liblamina.so")) == 0 ? kLoader : kOther;
}

LAMINA_EXPORT unsigned la_version(unsigned version) {
  return version < LAV_CURRENT ? version : LAV_CURRENT;
}

LAMINA_EXPORT unsigned la_objopen(struct link_map* object, Lmid_t space, uintptr_t* cookie) {
  const enum Role role = space == LM_ID_BASE ? role_of(file_of(object->l_name)) : kOther;
  *cookie = role;
  if (role == kPreloaded && !is_loaded[kPreloaded]) {
    /* Each copy has its own dynamic section. */
    distance_to_preloaded = (uintptr_t)object->l_ld - (uintptr_t)_DYNAMIC;
  }
  is_loaded[role] = true;
  return role == kHip || role == kCuda ? LA_FLG_BINDFROM | LA_FLG_BINDTO : LA_FLG_BINDFROM;
}

LAMINA_EXPORT uintptr_t la_symbind64(Elf64_Sym* symbol, unsigned index, uintptr_t* referrer,
                                     uintptr_t* definer, unsigned* flags, const char* name) {
  (void)index;
  const enum Role vendor = name[0] == 'h' ? kHip : kCuda;
  /* Lamina's own lookups get the vendor's functions, so nothing recurses. */
  if (*referrer == kLoader || !is_loaded[kPreloaded]) return symbol->st_value;
  if (*definer != vendor && *definer != kPreloaded) return symbol->st_value;
  const uintptr_t entry_point = entry_point_named(name);
  if (entry_point == 0) return symbol->st_value;
  /* A program that probes for a runtime must not find ours in its place. */
  if (!is_loaded[vendor] && (*flags & LA_SYMB_DLSYM) != 0) return 0;
  return *definer == vendor ? entry_point + distance_to_preloaded : symbol->st_value;
}
