// One device's private pools, for graphs and MemPool, and which allocations go to them.
#pragma once

#include <thread>

#include "regions.hpp"
#include "segments.hpp"

namespace lamina::pytorch {

struct Pool {
  MempoolId_t id;
  Chain chain;  // a holding arena on the shared chain, or on the pages of `region`
  const TensorRegion* region = nullptr;
  Segments* segments = nullptr;
  bool has_served = false;  // until then, its chain may be replaced
  bool never_splits = false;
  int uses = 0;
  bool has_graphs = false;  // which may touch its idle memory whenever they are replayed
  bool has_new_graphs = false;
  bool lends = false;  // to other allocations, when memory runs out
};

class Pools {
 public:
  using Filter = std::function<bool(StreamHandle)>;

  Pools(Chain shared, Regions& regions, History& history, DeviceIndex device)
      : shared_(std::move(shared)), regions_(regions), history_(history), device_(device) {}

  void retain(MempoolId_t id, Supplier supplier);
  void release(MempoolId_t id);
  // Also retains the pool. `current` is the calling thread's stream.
  void begin(MempoolId_t id, Filter filter, StreamHandle current);
  void end(MempoolId_t id);

  // The pool that serves an allocation on `stream`, or NULL.
  std::shared_ptr<Pool> route(StreamHandle stream) {
    return routing_ ? find_route(stream) : nullptr;
  }
  // Gives back the idle memory that neither a graph nor a user's allocator still counts on, of one
  // pool or of all. Returns the bytes that went back to the shared chain.
  uint64_t release_idle(MempoolId_t only = kNoPool);
  // Gives each of the pool's blocks a segment of its own.
  void set_no_split(MempoolId_t id);
  void set_lending(MempoolId_t id, bool lends);
  // The pools whose idle memory any allocation may take.
  std::vector<std::shared_ptr<Pool>> lenders() const;
  // The pools that graphs have been captured into since the last call.
  std::vector<MempoolId_t> take_newly_captured();

  // Throws if there is none.
  std::shared_ptr<Pool> find(MempoolId_t id) const;
  bool has(MempoolId_t id) const;
  int use_count(MempoolId_t id) const;
  // Released pools included, while they have blocks.
  std::vector<std::shared_ptr<Pool>> all() const;

 private:
  struct Route {
    std::shared_ptr<Pool> pool;
    Filter filter;
    bool for_capture;
    StreamHandle stream;
    std::thread::id thread;
    CaptureScope capture;    // set while the chain has been told of it
    bool has_ended = false;  // but its capture goes on
  };

  // These need the lock.
  std::shared_ptr<Pool> in_use(MempoolId_t id) const;
  // Replaces the pool in use that has this id, if there is one.
  std::shared_ptr<Pool> install(Pool pool, Supplier supplier, const char* layout);
  // Retains the pool, and gives it the chain and the region that suit its first use.
  std::shared_ptr<Pool> prepare(MempoolId_t id, bool for_capture);
  void declare(Route& route, bool capturing);
  void follow_captures();
  void forget_failed_captures();

  std::shared_ptr<Pool> find_route(StreamHandle stream);

  Chain shared_;
  Regions& regions_;
  History& history_;
  DeviceIndex device_;
  std::atomic<bool> routing_{false};
  mutable std::recursive_mutex mutex_;  // a user's allocator may call PyTorch
  std::vector<std::shared_ptr<Pool>> pools_;
  std::vector<Route> routes_;  // the newest wins
};

}  // namespace lamina::pytorch
