// A counted reference to a chain, for code that needs no more than to keep one alive.
#pragma once

#include <lamina/lamina.h>

#include <lamina/guards.hpp>

namespace lamina::loader {

using ChainReference = detail::Scoped<lamina_chain_t, &lamina_api_t::chain_release>;

inline ChainReference share(lamina_chain_t* chain) {
  if (chain != nullptr) api().chain_retain(chain);
  return ChainReference(chain);
}

}  // namespace lamina::loader
