// Memory that the host already has. The device must be current for both calls.
#pragma once

#include <lamina/lamina.h>

#include "gpu/record.hpp"
#include "gpu/runtime.hpp"

namespace lamina::gpu {

// Sets the addresses in `record.whole`, and registers host memory unless it is pinned. Throws.
void begin_import(const Runtime& runtime, const lamina_external_t& external, Record& record);

// Unregisters host memory if Lamina registered it and no other import lies in it.
lamina_status_t end_import(const Runtime& runtime, PointerBacking& backing);

}  // namespace lamina::gpu
