// Lets `capability<lamina_region_table_t>()` find a region, in hosts and in plugins.
#pragma once

#include <lamina/region.h>

#include <lamina/block.hpp>

namespace lamina {

template <>
inline constexpr const char* kCapabilityId<lamina_region_table_t> = LAMINA_CAPABILITY_REGION;

}  // namespace lamina
