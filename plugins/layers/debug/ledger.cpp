#include "ledger.hpp"

namespace lamina::debug {
namespace {

constexpr uint64_t kRememberedBlocks = 4096;

// Tiny blocks count for more than they are, which bounds the number of records too.
uint64_t weight(const Record& record) {
  return std::max(record.placement.memory.span.size, 4 * kKiB);
}

}  // namespace

// The odd multiplier scatters the cookies of different layers over all 64 bits.
Ledger::Ledger(HostMemory memory, uint64_t quarantine_size)
    : cookie_base_(reinterpret_cast<uintptr_t>(this) * 0x9E3779B97F4A7C15),
      quarantine_size_(quarantine_size),
      records_(memory) {}

lamina_block_t Ledger::add(const Record& record, lamina_stream_t* stream) {
  Record& added = records_.emplace_hint(records_.end(), last_serial_ + 1, record)->second;
  added.serial = ++last_serial_;
  mark(added, stream);
  lamina_block_t block = added.block();
  block.cookie = reinterpret_cast<void*>(cookie_base_ + added.serial);
  return block;
}

Record* Ledger::claim(const lamina_block_t& block, lamina_stack_t caller, Reporter& reporter) {
  const uint64_t serial = reinterpret_cast<uintptr_t>(block.cookie) - cookie_base_;
  const auto found = records_.find(serial);
  if (found == records_.end()) {
    const bool ours = serial >= 1 && serial <= last_serial_;
    reporter.report_unknown_free(ours ? serial : 0, block.device_address, block.span.size, caller);
    return nullptr;
  }
  Record& record = found->second;
  const lamina_block_t& given = record.block();
  if (block.span.handle != given.span.handle || block.span.offset != given.span.offset ||
      position(block) != position(given)) {
    reporter.report_bad_free(LAMINA_FINDING_FOREIGN_FREE, record, caller,
                             static_cast<int64_t>(position(block) - position(given)));
    return nullptr;
  }
  if (record.stage != Stage::kLive) {
    reporter.report_bad_free(LAMINA_FINDING_DOUBLE_FREE, record, caller);
    return nullptr;
  }
  return &record;
}

void Ledger::explain_bad_free(uint64_t device_address, uint64_t size, lamina_stack_t caller,
                              Reporter& reporter) const {
  // The newest block at an address is the one that has it now, or had it last.
  for (auto place = records_.rbegin(); place != records_.rend(); ++place) {
    const Record& record = place->second;
    const lamina_block_t& block = record.block();
    const uint64_t offset = device_address - block.device_address;
    if (block.device_address == 0 || offset >= block.span.size) continue;
    if (offset != 0) {
      return reporter.report_bad_free(LAMINA_FINDING_FOREIGN_FREE, record, caller,
                                      static_cast<int64_t>(offset));
    }
    // A block that is live here, and of the right size, was freed into a cache above.
    const bool wrong_size = record.stage == Stage::kLive && size != 0 && size != block.span.size;
    return reporter.report_bad_free(
        wrong_size ? LAMINA_FINDING_WRONG_SIZE : LAMINA_FINDING_DOUBLE_FREE, record, caller, 0,
        size);
  }
  reporter.report_unknown_free(0, device_address, size, caller);
}

void Ledger::explain_fault(uint64_t address, Reporter& reporter) const {
  for (const auto& [serial, record] : records_) {
    const uint64_t offset = address - position(record.block());
    if (record.stage != Stage::kReleased && record.placement.is_in_hole(offset)) {
      return reporter.report_fault(record, static_cast<int64_t>(offset));
    }
  }
}

void Ledger::mark(Record& record, lamina_stream_t* stream) {
  record.fence = api().fence_mark(stream);
  record.tick = ++clock_;
}

void Ledger::advance(Record& record, Stage stage) {
  Queue& pending = pending_[lane_of(record.fence.stream)];
  Queue& quarantined = weight(record) > quarantine_size_ ? oversized_ : quarantined_;
  if (record.stage == Stage::kPending) {
    pending.remove(&record);
    pending_bytes_ -= weight(record);
  } else if (record.stage == Stage::kQuarantined) {
    quarantined.remove(&record);
    quarantined_bytes_ -= weight(record);
  }
  record.stage = stage;
  if (stage == Stage::kPending) {
    pending.push(&record);
    pending_bytes_ += weight(record);
  } else if (stage == Stage::kQuarantined) {
    quarantined.push(&record);
    quarantined_bytes_ += weight(record);
  } else {
    remember_released(record);
  }
}

void Ledger::remember_released(Record& record) {
  released_.push(&record);
  ++released_count_;
  // Up to two go for each that comes, since a record with an unfinished scan has to stay.
  for (int tries = 0; tries < 2 && released_count_ > kRememberedBlocks; ++tries) {
    Record* oldest = released_.oldest();
    released_.remove(oldest);
    if (oldest->queued_scans != 0) {
      released_.push(oldest);
    } else {
      --released_count_;
      records_.erase(uint64_t{oldest->serial});
    }
  }
}

Record* Ledger::oldest_pending() const {
  Record* found = nullptr;
  for (const Queue& queue : pending_) {
    if (!queue.empty() && (found == nullptr || queue.oldest()->tick < found->tick)) {
      found = queue.oldest();
    }
  }
  return found;
}

}  // namespace lamina::debug
