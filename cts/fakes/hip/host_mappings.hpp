// The mapping on the host that ROCr makes of each page, and forgets: see kUnmapLeavesHostMapping.
// It is a real one at the device's address, so that a caller can really replace it.
#pragma once

#include "state.hpp"

namespace lamina::sim {

// Does nothing where the process cannot map that address, as under ThreadSanitizer.
void add_host_mapping(Region& range, const Mapping& mapping);
// Lets go of `memory` wherever its mapping has been replaced.
void forget_replaced_host_mappings(const Memory& memory);
void remove_host_mappings(Region& range);

}  // namespace lamina::sim
