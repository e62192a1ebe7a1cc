// Memory between processes. Once exported, its bytes move into an in-memory file that each maps.
#pragma once

#include "state.hpp"

namespace lamina::sim {

// HIP reads an imported page's descriptor again when the page is first made accessible.
void require_descriptor_open(const Page& page);

}  // namespace lamina::sim
