#include "gpu/ledger.hpp"

#include <lamina/plugin.hpp>

namespace lamina::gpu {

lamina_capability_t Ledger::capability() {
  static constexpr lamina_walk_table_t kTable = {sizeof(kTable), slot<&Ledger::walk>};
  return {&kTable, this};
}

Record* Ledger::make_record() {
  const std::lock_guard lock(mutex_);
  return records_.make();
}

void Ledger::recycle(Record* record) {
  const std::lock_guard lock(mutex_);
  records_.recycle(record);
}

void Ledger::add(Record& record, const lamina_block_t& block, bool hit) {
  const std::lock_guard lock(mutex_);
  live_.push(&record);
  if (record.origin != Origin::kPool) statistics_.acquired(record.whole);
  statistics_.allocated(block, hit);
}

void Ledger::remove(Record& record, const lamina_block_t& block) {
  const std::lock_guard lock(mutex_);
  live_.remove(&record);
  if (record.origin != Origin::kPool) statistics_.released(record.whole);
  statistics_.freed(block);
}

Record* Ledger::newest() {
  const std::lock_guard lock(mutex_);
  return live_.newest();
}

Record* Ledger::find_plain(uint64_t address) const {
  for (Record* record = live_.newest(); record != nullptr; record = Records::older(record)) {
    const bool plain = record->origin == Origin::kDevice || record->origin == Origin::kExportable;
    if (plain && record->whole.span.handle == address) return record;
  }
  return nullptr;
}

uint64_t Ledger::plain_size(uint64_t address) {
  const std::lock_guard lock(mutex_);
  const Record* record = find_plain(address);
  return record != nullptr ? record->whole.span.size : 0;
}

void Ledger::mark_exported(uint64_t address) {
  const std::lock_guard lock(mutex_);
  if (Record* record = find_plain(address)) {
    std::get<PlainBacking>(record->backing).has_ipc_handle = true;
  }
}

void Ledger::keep_as_spare(Record& record, const lamina_block_t& block) {
  const std::lock_guard lock(mutex_);
  live_.remove(&record);
  spares_.push(&record);
  statistics_.freed(block);
}

Record* Ledger::take_spare(Origin origin, uint64_t least, uint64_t most) {
  const std::lock_guard lock(mutex_);
  Record* best = nullptr;
  for (Record* spare = spares_.newest(); spare != nullptr; spare = Records::older(spare)) {
    const uint64_t size = spare->whole.span.size;
    if (spare->origin != origin || size < least || size > most) continue;
    best = spare;
    most = size;
  }
  if (best == nullptr) return nullptr;
  spares_.remove(best);
  statistics_.released(best->whole);
  return best;
}

void Ledger::set_pool_bytes(uint64_t bytes) {
  const std::lock_guard lock(mutex_);
  statistics_.released(LAMINA_MEMORY_DEVICE_LOCAL, std::exchange(pool_bytes_, bytes));
  statistics_.acquired(LAMINA_MEMORY_DEVICE_LOCAL, bytes);
}

uint64_t Ledger::held_bytes() {
  const std::lock_guard lock(mutex_);
  return statistics_.held_bytes();
}

void Ledger::query(uint32_t flags, lamina_statistics_t& out) {
  const std::lock_guard lock(mutex_);
  statistics_.query(flags, out);
}

void Ledger::walk(void (*visit)(void*, const lamina_extent_t*), void* user) {
  const std::lock_guard lock(mutex_);
  for (const Records* list : {&live_, &spares_}) {
    for (Record* record = list->newest(); record != nullptr; record = Records::older(record)) {
      if (record->origin == Origin::kImport) continue;
      const auto* pooled = std::get_if<PoolBacking>(&record->backing);
      const lamina_extent_t extent = {
          .device_address = record->whole.device_address,
          .span = record->whole.span,
          .state = list == &live_ ? LAMINA_EXTENT_LIVE : LAMINA_EXTENT_FREE,
          .heap = record->heap,
          .stream = pooled != nullptr ? pooled->home : nullptr};
      visit(user, &extent);
    }
  }
}

}  // namespace lamina::gpu
