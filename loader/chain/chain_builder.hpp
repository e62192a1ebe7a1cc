// From a spec to a chain.
#pragma once

#include <lamina/lamina.h>

namespace lamina::loader {

lamina_status_t chain_create(const char* spec, const lamina_chain_options_t* options,
                             lamina_chain_t** out_chain);
lamina_status_t chain_create_list(const char* const* specs, uint32_t spec_count,
                                  const lamina_chain_options_t* options,
                                  lamina_chain_t** out_chain);

}  // namespace lamina::loader
