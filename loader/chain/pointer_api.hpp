// The process's default chains, behind lamina_malloc and lamina_free.
#pragma once

#include <lamina/lamina.h>

namespace lamina::loader {

lamina_status_t chain_default(uint32_t device, lamina_chain_t** out_chain);

}  // namespace lamina::loader
