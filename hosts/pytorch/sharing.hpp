// Tensors for other processes. PyTorch carries only a string between them, and pages travel as
// descriptors, so the string is a ticket that the receiver redeems at the owner's Unix socket.
#pragma once

#include "device.hpp"

namespace lamina::pytorch {

struct SharedBlock {
  std::string ticket;  // good, for processes of the same user, at least until the block is freed
  ptrdiff_t offset;    // of the block from what `redeem` returns
};

SharedBlock offer_to_other_processes(Device& device, void* address);

// Maps the memory, perhaps with its neighbours. It stays mapped until each result for any of them
// has gone, and the device has finished the work queued by then.
std::shared_ptr<void> redeem(const std::string& text, const Chain& chain);

}  // namespace lamina::pytorch
