// The layer beneath each private pool's arena. PyTorch wants to be told of a pool's segments, and
// lets the user's own allocator supply them.
#pragma once

#include <lamina/plugin.hpp>

#include "history.hpp"

namespace lamina::pytorch {

// A user's own allocator. Both functions are empty if there is none.
struct Supplier {
  std::function<void*(size_t size, StreamHandle stream)> allocate;  // NULL means out of memory
  std::function<void(void* address)> free;
};

class Segments {
 public:
  struct Owner {
    History* history = nullptr;
    DeviceIndex device = 0;
    MempoolId_t pool = kNoPool;
    Supplier supplier;  // without one, the segments come from the shared chain
  };

  // While one exists, its thread's requests are served only from the segments that a pool has.
  class NoGrowth {
   public:
    NoGrowth() { may_grow_ = false; }
    NoGrowth(const NoGrowth&) = delete;
    NoGrowth& operator=(const NoGrowth&) = delete;
    ~NoGrowth() { may_grow_ = true; }
  };

  static bool may_grow() { return may_grow_; }

  // Stacks the layer on `shared`. `out` lives as long as the result.
  static Chain stack_on(const Chain& shared, Owner owner, Segments*& out);

  explicit Segments(const lamina_create_info_t& info) : upstream_(info) {}

  lamina_status_t allocate(const lamina_request_t& request, lamina_stream_t* stream,
                           lamina_block_t& out);
  lamina_status_t free(const lamina_block_t& block, lamina_stream_t* stream);
  lamina_capability_t query_capability(const char* id);

  // Oldest first. A pool on pages has none.
  std::vector<Event> list() const;
  bool has_supplier() const { return owner_.supplier.allocate != nullptr; }
  const Supplier& supplier() const { return owner_.supplier; }
  // The bytes of the segments that came from the user's allocator, or from the shared chain.
  uint64_t supplied_bytes() const { return has_supplier() ? bytes_.load() : 0; }
  uint64_t shared_bytes() const { return has_supplier() ? 0 : bytes_.load(); }

 private:
  static inline thread_local bool may_grow_ = true;

  Upstream upstream_;
  Owner owner_;
  std::atomic<uint64_t> bytes_{0};
  mutable std::mutex mutex_;
  std::vector<Event> segments_;
};

}  // namespace lamina::pytorch
