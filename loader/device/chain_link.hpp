// One allocator of a chain, as far as its device needs to know it.
#pragma once

#include <lamina/lamina.h>

#include <lamina/list.hpp>

namespace lamina::loader {

struct ChainLink : lamina_allocator_t {
  const ChainLink* next_beneath() const { return static_cast<const ChainLink*>(upstream); }

  Link<ChainLink> in_device;
  bool keeps_blocks = false;  // it has a `trim` of its own
  // The reclaimer sets these when it learns of the link.
  bool is_spill_layer = false;
  bool can_spill = false;        // the chain that ends here
  bool may_spill_ahead = false;  // and no layer would keep a block that was spilled
};

}  // namespace lamina::loader
