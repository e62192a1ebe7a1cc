// One allocator of a chain, as far as its device needs to know it.
#pragma once

#include <lamina/lamina.h>

#include <lamina/list.hpp>

namespace lamina::loader {

struct ChainLink : lamina_allocator_t {
  const ChainLink* next_beneath() const { return static_cast<const ChainLink*>(upstream); }

  Link<ChainLink> in_device;
  bool is_spill_layer = false;
};

}  // namespace lamina::loader
