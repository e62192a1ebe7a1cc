// The pools capability, and allocation from the vendor's stream-ordered pools.
#pragma once

#include <lamina/lamina.h>

#include <lamina/host_memory.hpp>
#include <mutex>

#include "gpu/heaps.hpp"
#include "gpu/ledger.hpp"
#include "gpu/runtime.hpp"
#include "gpu/streams.hpp"

namespace lamina::gpu {

struct Pool : lamina_source_t {
  void* native = nullptr;
  uint64_t minimum_capacity = 0;
  uint64_t maximum_capacity = 0;  // 0 if it has none
  uint64_t reserved_bytes = 0;    // as the vendor last reported
  uint64_t used_bytes = 0;        // in blocks that the vendor has not been given back
  bool released = false;
};

class Pools {
 public:
  Pools(const lamina_create_info_t& info, const Runtime& runtime, Streams& streams, Ledger& ledger);
  Pools(const Pools&) = delete;
  Pools& operator=(const Pools&) = delete;
  ~Pools();

  // Its table is NULL where the device has no pools.
  lamina_capability_t capability();

  // Sets the record's backing and address. A hit did not grow the pool. The device must be current.
  lamina_status_t allocate(Pool& pool, lamina_stream_t* stream, Record& record, bool& out_hit);
  // Takes over the record, which has left the ledger's live blocks.
  lamina_status_t free(Record& record, lamina_stream_t* stream);
  lamina_status_t trim(uint64_t target_bytes);
  // Brings the ledger up to date: a pool may shrink at any synchronisation.
  void refresh();
  // Opens every pool, now and later, to another device. This device must be current.
  lamina_status_t grant(const Access& access);

 private:
  lamina_status_t create_pool(const lamina_pool_options_t* options, lamina_source_t** out);
  void release_pool(lamina_source_t* source);
  uint64_t held_bytes(lamina_source_t* source);

  bool capturing() const { return api().is_capturing(self_) != 0; }
  lamina_status_t complete_free(void* record, lamina_stream_t* stream);
  // Frees the block in the order of the native stream `queue`, and recycles its record.
  lamina_status_t give_back(Record& record, void* queue);

  // These need the lock, and the device to be current.
  lamina_status_t make_room(Pool& pool, uint64_t size);
  lamina_status_t take(PoolBacking& pooled, uint64_t size);
  // Asks the vendor to release idle memory until the pool has reserved at most `keep` bytes.
  lamina_status_t shrink(Pool& pool, uint64_t keep);
  void destroy_if_unused(Pool& pool);
  uint64_t attribute(const Pool& pool, int which, uint64_t fallback) const;
  void measure(Pool& pool);
  void remeasure(Pool& pool);
  void measure_all();

  const lamina_allocator_t* self_;
  HostMemory memory_;
  const Runtime& runtime_;
  const Calls& calls_;
  Streams& streams_;
  Ledger& ledger_;

  std::mutex mutex_;  // guards the members below, and every Pool
  Vector<Owned<Pool>> pools_;
  Vector<Access> peers_;
};

}  // namespace lamina::gpu
