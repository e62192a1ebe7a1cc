// The packets of a copy engine's queue. Each is a few 32-bit words, and the first names it.
#include <atomic>

#include "state.hpp"

namespace lamina::kfd {
namespace {

enum Operation : uint8_t {
  kNothing = 0,
  kCopy = 1,
  kFence = 5,
  kTrap = 6,
  kPoll = 8,
  kAtomicAdd = 10,
  kFill = 11,
  kTimestamp = 13,
  kCacheControl = 17,
};

// Returns the packet's length in words, or 0 if it must wait.
uint32_t execute(const PageTable& table, const uint32_t* words) {
  const auto wide = [&](int index) { return words[index] | uint64_t{words[index + 1]} << 32; };
  switch (words[0] & 0xFF) {
    case kNothing:
      return 1 + (words[0] >> 16 & 0x3FFF);
    case kCopy:
      if ((words[0] >> 8 & 0xFF) != 0) die("cannot do an SDMA copy that is not linear");
      table.copy(wide(5), wide(3), (words[1] & 0x3FFF'FFFF) + 1);
      return 7;
    case kFence:
      std::atomic_ref(table.at<uint32_t>(wide(1))).store(words[3]);
      return 4;
    case kTrap:
      state().events.set(words[1] & 0x0FFF'FFFF);
      return 2;
    case kPoll: {
      // Without its top bit it polls a register, which only flushes a cache.
      if (words[0] >> 31 == 0) return 6;
      const uint32_t value = std::atomic_ref(table.at<uint32_t>(wide(1)));
      return (value & words[4]) == words[3] ? 6 : 0;
    }
    case kAtomicAdd:
      std::atomic_ref(table.at<uint64_t>(wide(1))) += wide(3);
      return 8;
    case kFill:
      table.fill(wide(1), (words[4] & 0x3FFF'FFFC) + 4, std::as_bytes(std::span(&words[3], 1)));
      return 5;
    case kTimestamp:
      table.at<uint64_t>(wide(1)) = gpu_ticks();
      return 3;
    case kCacheControl:
      return 5;
    default:
      die("unknown SDMA packet " + hex(words[0]));
  }
}

}  // namespace

bool run_sdma_packet(const Queue& queue) {
  const std::byte* packet = queue.ring + *queue.read_position % queue.ring_size;
  const uint32_t length =
      execute(state().page_tables.at(queue.gpu), reinterpret_cast<const uint32_t*>(packet));
  std::atomic_ref(*queue.read_position) += length * sizeof(uint32_t);
  return length != 0;
}

}  // namespace lamina::kfd
