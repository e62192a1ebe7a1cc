// The packets of a compute queue, as the HSA standard and AMD's extensions lay them out.
#include <algorithm>
#include <array>
#include <atomic>

#include "kernels.hpp"
#include "state.hpp"

namespace lamina::kfd {
namespace {

enum PacketType : uint8_t { kVendor = 0, kNotWritten = 1, kDispatch = 2, kBarrierAnd = 3 };
enum VendorFormat : uint8_t { kPm4 = 1, kBarrierValue = 2 };
enum Condition : uint32_t { kEqual, kNotEqual, kLess, kAtLeast };

struct Signal {
  int64_t kind;
  int64_t value;
  uint64_t mailbox;  // 0 unless it interrupts the host
  uint32_t event;
  uint32_t reserved;
  uint64_t start_ticks;
  uint64_t end_ticks;
};

struct Launch {
  uint64_t kernel_descriptor;
  uint64_t arguments;
};

struct Dispatch {
  uint32_t workgroup_depth;
  uint32_t grid_width;
  std::array<uint32_t, 4> other_sizes;
  Launch launch;
};

struct BarrierValue {
  Signal* signal;
  int64_t value;
  int64_t mask;
  Condition condition;
};

struct Packet {
  uint16_t header;  // its low byte is the type
  uint8_t vendor_format;
  std::array<uint8_t, 5> unused;
  union {
    Dispatch dispatch;
    std::array<Signal*, 5> dependencies;
    BarrierValue barrier_value;
  };
  uint64_t reserved;
  Signal* completion;
};
static_assert(sizeof(Packet) == 64);

int64_t value_of(Signal& signal) { return std::atomic_ref(signal.value); }

bool is_met(const BarrierValue& barrier) {
  if (barrier.signal == nullptr) return true;
  const int64_t value = value_of(*barrier.signal) & barrier.mask;
  switch (barrier.condition) {
    case kEqual:
      return value == barrier.value;
    case kNotEqual:
      return value != barrier.value;
    case kLess:
      return value < barrier.value;
    case kAtLeast:
      return value >= barrier.value;
  }
  die("unknown condition in an AQL barrier");
}

bool execute(const PageTable& table, const Packet& packet, uint8_t type) {
  if (type == kDispatch) {
    run_kernel(table, packet.dispatch.launch.kernel_descriptor, packet.dispatch.launch.arguments,
               packet.dispatch.grid_width);
    return true;
  }
  if (type == kBarrierAnd) {
    return std::all_of(packet.dependencies.begin(), packet.dependencies.end(),
                       [](Signal* signal) { return signal == nullptr || value_of(*signal) == 0; });
  }
  if (type == kVendor && packet.vendor_format == kBarrierValue) return is_met(packet.barrier_value);
  // The runtime uses PM4 only to flush caches, and there are none.
  if (type == kVendor && packet.vendor_format == kPm4) return true;
  die("unknown AQL packet " + hex(packet.header));
}

void complete(Signal& signal, uint64_t start_ticks) {
  // The runtime may reuse the signal as soon as its value falls.
  const Signal before = {.mailbox = signal.mailbox, .event = signal.event};
  signal.start_ticks = start_ticks;
  signal.end_ticks = gpu_ticks();
  --std::atomic_ref(signal.value);
  if (before.mailbox != 0) state().events.set(before.event);
}

}  // namespace

bool run_aql_packet(const Queue& queue) {
  auto& packet = *reinterpret_cast<Packet*>(queue.ring + *queue.read_position * sizeof(Packet) %
                                                             queue.ring_size);
  const auto type = static_cast<uint8_t>(std::atomic_ref(packet.header).load());
  const uint64_t start_ticks = gpu_ticks();
  if (type == kNotWritten || !execute(state().page_tables.at(queue.gpu), packet, type))
    return false;
  Signal* completion = packet.completion;
  std::atomic_ref(packet.header).store(kNotWritten);
  ++std::atomic_ref(*queue.read_position);
  if (completion != nullptr) complete(*completion, start_ticks);
  return true;
}

}  // namespace lamina::kfd
