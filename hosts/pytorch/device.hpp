// PyTorch's bookkeeping for one device. The chain decides where memory comes from.
#pragma once

#include <lamina/address_table.hpp>
#include <lamina/lock.hpp>

#include "counters.hpp"
#include "offers.hpp"
#include "pools.hpp"
#include "workspaces.hpp"

namespace lamina::pytorch {

// Lamina's object for a native stream. One that PyTorch does not own is only borrowed.
struct StreamUse {
  lamina_stream_t* stream = nullptr;
  std::shared_ptr<BorrowedStream> borrowed;
};

struct Allocation {
  uint64_t address() const { return block.device_address; }
  MempoolId_t pool_id() const { return pool ? pool->id : kNoPool; }

  lamina_block_t block{};
  size_t requested = 0;
  NativeStream native;
  StreamUse home;
  std::vector<StreamUse> users;  // from `record_stream`, of any device
  std::shared_ptr<Pool> pool;
  const TensorRegion* region = nullptr;  // its pool's, if it has a pool
  Chain recorder;                        // set if it went through a trace
  Context context;
  bool is_offered = false;  // to other processes
};

struct Checkpoint : AllocatorState {
  MempoolId_t pool;
  std::vector<Allocation> live;
};

// Never destroyed, since static destructors free tensors too.
class Device {
 public:
  using Observer = std::function<void(size_t size, size_t allowed, size_t free_bytes)>;

  // `on_exhaustion` runs, with no lock held, just before c10::OutOfMemoryError is thrown.
  Device(DeviceIndex index, Chain shared, History& history, Observer on_exhaustion);

  void* allocate(size_t size, NativeStream stream);
  // Returns false if the address is not one of this device's blocks.
  bool free(void* address);
  // Ignores an address that is not one of this device's blocks.
  void record_stream(void* address, Device& streams_device, NativeStream stream);
  // Runs `use` on the block that starts at `address`, under its table's lock, if there is one.
  template <class Use>
  bool with_allocation(void* address, Use use) {
    return live_.find(reinterpret_cast<uintptr_t>(address),
                      [&](const std::unique_ptr<Allocation>& found) { use(*found); });
  }
  std::vector<Allocation> allocations() const;

  void empty_cache();
  // Gives back as much as that pool has idle, and leaves the rest of the cache.
  void empty_pool(MempoolId_t pool);
  void set_fraction(double fraction);
  double fraction() const { return fraction_; }
  // The most that one request could get.
  uint64_t available_bytes() const;
  // Sends later allocations through `recorder`, a chain stacked on the shared one, or ends that.
  void record_through(Chain recorder);

  // These do nothing if the region has no memory on this device. `flags` are as in region.h.
  lamina_region_info_t sleep(const std::string& region, uint32_t flags);
  void wake(const std::string& region, uint32_t flags);
  // For a block that goes to another process: its pages no longer sleep.
  void keep_awake(void* address);
  // Takes over those of the blocks that are this device's. Each is freed when more are retired or
  // the cache is emptied, once no graph can be using it.
  void retire_workspaces(const std::vector<void*>& addresses);

  // Arenas have no segments to report, so a change in the reserved bytes gets a snapshot entry
  // whose address is the figure until then. `lamina replay` reads them.
  void note_reserved_bytes();
  uint64_t noted_reserved_bytes() const { return noted_reserved_; }

  DeviceStats statistics() const;
  void reset_peaks();
  void reset_totals();

  std::shared_ptr<Checkpoint> checkpoint(MempoolId_t pool) const;
  // Frees the pool's blocks, and brings back those of `checkpoint` at their old addresses.
  void restore(const Checkpoint& checkpoint, std::vector<void*>& out_freed);

  DeviceIndex index() const { return index_; }
  const Chain& chain() const { return shared_; }
  Pools& pools() { return pools_; }
  const Regions& regions() const { return regions_; }
  Offers& offers() { return offers_; }

 private:
  struct Memory {
    uint64_t free = 0;
    uint64_t total = 0;
  };

  void give_back(const Allocation& allocation) const;
  StreamUse use(NativeStream native);
  const TensorRegion* region_for(const Allocation& allocation);
  void release_idle_pools();
  void free_unused_workspaces();
  lamina_chain_t* chain_of(const Allocation& allocation) const;
  lamina_status_t obtain(Allocation& allocation, uint64_t size) const;
  uint32_t reclaim(const lamina_request_t* request);
  void handle_failure(Allocation& allocation, uint64_t size, lamina_status_t status);
  bool borrow_from_a_pool(Allocation& allocation, uint64_t size);
  [[noreturn]] void report_exhaustion(const Allocation& allocation, const std::string& account);
  void* add(std::unique_ptr<Allocation> allocation);
  Event event(TraceEntry::Action action, const Allocation& allocation) const;
  void tell_profiler(void* address, int64_t change) const;
  Memory memory() const;
  uint64_t budget(uint64_t* out_used = nullptr) const;

  DeviceIndex index_;
  Chain shared_;
  Chain driver_;
  History& history_;
  Observer on_exhaustion_;
  Regions regions_;
  Pools pools_;
  RetiredWorkspaces workspaces_;
  Offers offers_;
  Counters counters_;
  Capability<lamina_streams_table_t> streams_;
  uint64_t size_step_;
  uint64_t own_budget_;  // what the chain's spec allows
  std::atomic<double> fraction_{1.0};
  std::atomic<uint64_t> noted_reserved_{0};
  std::atomic<bool> recording_{false};
  std::atomic<lamina_stream_t*> null_stream_{nullptr};  // the primary context's
  AddressTable<std::unique_ptr<Allocation>> live_;

  SpinLock lock_;  // guards all that follows, and is never held while calling the chain
  ska::flat_hash_map<StreamHandle, lamina_stream_t*> registered_;
  Chain recorder_;
};

}  // namespace lamina::pytorch
