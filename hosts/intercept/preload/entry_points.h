#ifndef LAMINA_INTERCEPT_ENTRY_POINTS_H_
#define LAMINA_INTERCEPT_ENTRY_POINTS_H_

#include <stdint.h>

/* The address of this library's function of that name, or 0 if it has none. */
uintptr_t entry_point_named(const char* name);

#endif
