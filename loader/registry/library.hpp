// Vendor runtimes, bound through symbol tables. The dynamic linker's handle is the library.
#pragma once

#include <lamina/lamina.h>

namespace lamina::loader {

lamina_status_t library_open(const lamina_library_search_t* search,
                             const lamina_library_t** out_library);
const char* library_path(const lamina_library_t* library);
lamina_status_t library_bind(const lamina_library_t* library, const lamina_symbol_t* symbols,
                             uint32_t symbol_count);

}  // namespace lamina::loader
