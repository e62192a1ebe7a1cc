// The process's default chains, behind lamina_malloc and lamina_free.
#pragma once

#include <lamina/lamina.h>

#include <array>
#include <atomic>
#include <lamina/address_table.hpp>

#include "chain/chain.hpp"
#include "stream/stream_reference.hpp"

namespace lamina::loader {

// Never destroyed: frees may come from static destructors, after the driver has shut down.
struct DefaultChain {
  static constexpr uint32_t kMostDevices = 256;

  struct Allocation {
    lamina_block_t block;
    StreamReference stream;
  };

  explicit DefaultChain(ChainReference made)
      : chain(std::move(made)), allocations(chain->memory()) {}

  // NULL until it has been made.
  static DefaultChain* find(int device) {
    const auto index = static_cast<uint32_t>(device);
    return index < kMostDevices ? by_device[index].load(std::memory_order_acquire) : nullptr;
  }
  // Throws.
  static DefaultChain& find_or_make(int device);

  ChainReference chain;
  AddressTable<Allocation> allocations;

 private:
  static inline constinit std::array<std::atomic<DefaultChain*>, kMostDevices> by_device{};
};

lamina_status_t chain_default(uint32_t device, lamina_chain_t** out_chain);

}  // namespace lamina::loader
