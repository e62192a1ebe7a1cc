// What a chain holds at one moment, in order of address.
#pragma once

#include <lamina/host.hpp>
#include <span>
#include <vector>

namespace lamina::cli {

// One extent, or several neighbours that are too small to draw.
struct Stretch {
  uint64_t address = 0;  // 0 if it has none, as for an idle page
  uint64_t size = 0;
  uint64_t live_bytes = 0;  // padding included
  uint64_t live_blocks = 0;
};

struct AddressMap {
  uint64_t largest_free_range = 0;
  std::vector<Stretch> stretches;
};

// Has at most about `most_stretches`. A chain that cannot be walked holds just the live `blocks`.
AddressMap map_addresses(const Chain& chain, std::span<const lamina_block_t> blocks,
                         size_t most_stretches);

}  // namespace lamina::cli
