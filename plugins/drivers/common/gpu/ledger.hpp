// The driver's books: a record for each block, the statistics, and the walk capability.
#pragma once

#include <lamina/lamina.h>

#include <lamina/host_memory.hpp>
#include <lamina/statistics.hpp>
#include <mutex>

#include "gpu/heaps.hpp"

namespace lamina::gpu {

struct Pool;

// Host memory that Lamina registered with the vendor. Imports inside it each hold a copy.
struct Registration {
  uint64_t start = 0;
  uint64_t size = 0;  // 0 if an import needed none
};

// What a block's cookie points to.
struct Record {
  Origin origin = Origin::kDevice;
  uint32_t heap = 0;
  void* vendor_handle = nullptr;  // what the vendor's free takes
  lamina_block_t whole{};         // the block with the padding that aligns it

  Pool* pool = nullptr;
  lamina_stream_t* home = nullptr;  // the stream that a pool allocated it on
  void* home_native = nullptr;
  lamina_fence_t last_use{};  // of a pool block whose free is put off

  Registration registration;

  Tie tie = Tie::kNone;
  lamina_span_t range{};  // where its pages are mapped
  void* external_memory = nullptr;

  Record* next_queued = nullptr;  // among the frees put off, or among registered imports
  Record* older = nullptr;        // among live blocks
  Record* newer = nullptr;
};

class Ledger {
 public:
  explicit Ledger(HostMemory memory) : records_(memory) {}

  lamina_capability_t capability();

  // A record is made before the vendor is called, so that nothing can fail afterwards.
  Record* make_record();
  void recycle(Record* record);

  // `block` goes to the caller, or comes back.
  void add(Record& record, const lamina_block_t& block, bool hit);
  void remove(Record& record, const lamina_block_t& block);
  Record* newest();
  // The size of the vendor's plain device allocation that starts at `address`, or 0.
  uint64_t plain_size(uint64_t address);

  // Pool blocks are held through their pools' reserved bytes, and not one by one.
  void set_pool_bytes(uint64_t bytes);
  uint64_t held_bytes();
  void query(uint32_t flags, lamina_statistics_t& out);

 private:
  void walk(void (*visit)(void*, const lamina_extent_t*), void* user);

  std::mutex mutex_;
  RecordPool<Record> records_;
  Record* newest_ = nullptr;
  Statistics statistics_;
  uint64_t pool_bytes_ = 0;
};

}  // namespace lamina::gpu
