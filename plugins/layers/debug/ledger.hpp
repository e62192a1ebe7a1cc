// The records of all blocks, and the queues that freed ones pass through. Not thread-safe.
#pragma once

#include <array>
#include <map>

#include "record.hpp"
#include "reporter.hpp"

namespace lamina::debug {

class Ledger {
 public:
  using Queue = List<Record, &Record::link>;
  using Records =
      std::map<uint64_t, Record, std::less<>, StlAllocator<std::pair<const uint64_t, Record>>>;

  Ledger(HostMemory memory, uint64_t quarantine_size);

  // Gives the record its serial, and returns the block for the caller.
  lamina_block_t add(const Record& record, lamina_stream_t* stream);

  // Finds the live record of a block that is being freed. Reports anything else, and returns null.
  Record* claim(const lamina_block_t& block, lamina_stack_t caller, Reporter& reporter);
  // Reports the likeliest cause of a free that the host found no block for.
  void explain_bad_free(uint64_t device_address, uint64_t size, lamina_stack_t caller,
                        Reporter& reporter) const;
  // Reports the block whose guard page has this address, if there is one.
  void explain_fault(uint64_t address, Reporter& reporter) const;

  // Notes that the record's memory is in use up to this point of `stream`.
  void mark(Record& record, lamina_stream_t* stream);
  // Moves a record to another stage. A released one may be forgotten from the next call on.
  void advance(Record& record, Stage stage);

  Records& records() { return records_; }
  uint64_t held_count() const { return records_.size() - released_count_; }
  uint64_t clock() const { return clock_; }

  std::span<const Queue> pending() const { return pending_; }
  const Queue& pending_on(const lamina_stream_t* stream) const { return pending_[lane_of(stream)]; }
  Record* oldest_pending() const;
  uint64_t pending_bytes() const { return pending_bytes_; }

  // A block that overfills the quarantine by itself leaves first, so that the others can stay.
  Record* next_to_release() const {
    return (oversized_.empty() ? quarantined_ : oversized_).oldest();
  }
  bool quarantine_overfull() const { return quarantined_bytes_ > quarantine_size_; }

 private:
  void remember_released(Record& record);

  // A cookie is this plus a serial. Unlike a pointer it is never used again, and any value is safe
  // to look up.
  uint64_t cookie_base_;
  uint64_t quarantine_size_;
  uint64_t last_serial_ = 0;
  uint64_t clock_ = 0;
  Records records_;
  std::array<Queue, kLanes> pending_;
  Queue quarantined_;
  Queue oversized_;
  Queue released_;
  uint64_t pending_bytes_ = 0;
  uint64_t quarantined_bytes_ = 0;
  uint64_t released_count_ = 0;
};

}  // namespace lamina::debug
