// The driver's bookkeeping: a record for each block, the statistics, and the walk capability.
#pragma once

#include <lamina/lamina.h>

#include <lamina/host_memory.hpp>
#include <lamina/list.hpp>
#include <lamina/statistics.hpp>
#include <mutex>

#include "gpu/record.hpp"

namespace lamina::gpu {

// The mutex guards all members, and no vendor's call is made under it. The device bytes held are
// those of the live and the spare blocks, and the pools' reserved bytes.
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
  // Notes that the plain device allocation at `address` has an IPC handle.
  void mark_exported(uint64_t address);
  // The size of that allocation, or 0 if there is none.
  uint64_t plain_size(uint64_t address);

  // In place of `remove`, for memory that the vendor would not free. It stays held.
  void keep_as_spare(Record& record, const lamina_block_t& block);
  // Takes the smallest such spare of `least` to `most` bytes out of the ledger, or returns NULL.
  Record* take_spare(Origin origin, uint64_t least, uint64_t most);

  // Pool blocks are held through their pools' reserved bytes, and not one by one.
  void set_pool_bytes(uint64_t bytes);
  uint64_t held_bytes();
  void query(uint32_t flags, lamina_statistics_t& out);

 private:
  using Records = List<Record, &Record::link>;

  // Needs the lock.
  Record* find_plain(uint64_t address) const;
  void walk(void (*visit)(void*, const lamina_extent_t*), void* user);

  std::mutex mutex_;
  RecordPool<Record> records_;
  Records live_;
  Records spares_;
  Statistics statistics_;
  uint64_t pool_bytes_ = 0;
};

}  // namespace lamina::gpu
