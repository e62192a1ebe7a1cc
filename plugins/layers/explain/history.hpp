// The latest allocations and frees of the whole process, and its live blocks, in bounded memory.
#pragma once

#include <lamina/exhaustion.h>
#include <lamina/stacks.h>

#include <array>
#include <lamina/block.hpp>
#include <lamina/lock.hpp>
#include <map>
#include <mutex>
#include <optional>
#include <unordered_map>
#include <vector>

namespace lamina::explain {

// With the loader's stacks and a report's copy, these take about 50 MiB.
inline constexpr size_t kMostEvents = size_t{1} << 18;
inline constexpr size_t kMostLiveBlocks = 150'000;
// The last places are kept for large blocks, so that many small ones cannot hide them.
inline constexpr size_t kPlacesForLargeBlocks = 30'000;
inline constexpr uint64_t kLargeBlockBytes = kMiB;

enum class Action : uint8_t {
  kAllocate,
  kFree,
  kReserve,  // the driver's held bytes changed; `size` is what they were
};

// A live block is kept as its latest event, which is a free while it sleeps.
struct Event {
  uint64_t address = 0;
  uint64_t size = 0;
  lamina_stack_t stack = LAMINA_NO_STACK;
  uint32_t pool = 0;  // 0 for none
  uint16_t stream = 0;
  uint16_t driver = 0;
  Action action = Action::kAllocate;
  bool can_sleep = false;  // if its chain has a region
};

// A refused request, and the state of its driver then.
struct Refusal {
  lamina_refusal_t figures{};
  Event request;
  uint32_t device = 0;
  uint64_t held_bytes = 0;
  std::map<uint32_t, uint64_t> idle_bytes_by_pool;
  uint64_t untracked_bytes = 0;  // live, in blocks past the limit
  uint64_t events_before = 0;
  uint64_t allocations_before = 0;
};

// One driver's part of the history, up to a refusal.
struct Window {
  std::vector<Event> events;
  std::vector<Event> live;
};

struct BlockKey {
  const void* layer;
  uint64_t handle;
  uint64_t offset;

  bool operator==(const BlockKey&) const = default;
};

class History {
 public:
  void allocated(const BlockKey& key, const Event& event) {
    const std::lock_guard lock(lock_);
    Pending& call = next_pending();
    call.key = key;
    call.event = event;
    ++allocation_count_;
    if (event.address == 0) call.event.address = kFirstStandIn + allocation_count_;
  }
  // A block that is not known is one past the limit, unless it `is_nested` in another layer's call.
  void freed(const BlockKey& key, uint16_t driver, uint64_t size, bool is_nested) {
    const std::lock_guard lock(lock_);
    Pending& call = next_pending();
    call.key = key;
    call.event.size = size;
    call.event.driver = driver;
    call.event.action = Action::kFree;
    call.is_nested = is_nested;
  }
  // A peak that the driver reached since the last call is recorded too.
  void note_held(uint16_t driver, const lamina_counters_t& counters);
  // A sleeping block is off the device, so it shows as freed until it wakes.
  void note_sleep(const void* layer, bool is_asleep);
  // Frees the blocks that a destroyed chain still had.
  void forget(const void* layer);
  // Fills in the refusal's place in the history, and its untracked bytes.
  void refused(Refusal& refusal);

  uint64_t allocations_since(const Refusal& refusal) const;
  // Nothing if the refusal is older than the history.
  std::optional<Window> window_up_to(const Refusal& refusal) const;

 private:
  // Blocks without an address get a made-up one from this number up, where no process or device has
  // memory.
  static constexpr uint64_t kFirstStandIn = uint64_t{1} << 60;
  static constexpr size_t kBatchSize = 256;

  struct Hash {
    size_t operator()(const BlockKey& key) const noexcept { return key.handle + key.offset; }
  };
  struct Driver {
    uint64_t held_bytes = 0;
    uint64_t peak_held_bytes = 0;
    uint64_t untracked_bytes = 0;
  };

  // A call that is not in the ring or among the live blocks yet. A job's own work evicts those
  // from the processor's cache between allocations, so calls are applied many at a time.
  struct Pending {
    BlockKey key;
    Event event;
    bool is_nested;
  };

  // The batch's allocations that are still live. Most die within it, and never reach `live_`.
  struct Young {
    size_t count = 0;
    std::array<const Pending*, kBatchSize> calls;
  };

  // These need the lock.
  Pending& next_pending() {
    if (pending_count_ == kBatchSize) [[unlikely]] {
      apply_pending();
    }
    return pending_[pending_count_++];
  }
  void apply_pending();
  void apply_allocation(const Pending& call, Young& young);
  void apply_free(const Pending& call, Young& young);
  void change(Event& block, Action action);
  Event& append(const Event& event);

  mutable SpinLock lock_;
  uint64_t allocation_count_ = 0;
  size_t pending_count_ = 0;
  std::array<Pending, kBatchSize> pending_{};
  std::vector<Event> ring_;
  uint64_t event_count_ = 0;
  std::unordered_map<BlockKey, Event, Hash> live_;
  std::map<uint16_t, Driver> drivers_;
};

}  // namespace lamina::explain
