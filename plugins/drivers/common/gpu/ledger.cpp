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
  record.older = std::exchange(newest_, &record);
  if (record.older != nullptr) record.older->newer = &record;
  if (record.origin != Origin::kPool) statistics_.acquired(record.whole);
  statistics_.allocated(block, hit);
}

void Ledger::remove(Record& record, const lamina_block_t& block) {
  const std::lock_guard lock(mutex_);
  if (record.older != nullptr) record.older->newer = record.newer;
  (record.newer != nullptr ? record.newer->older : newest_) = record.older;
  if (record.origin != Origin::kPool) statistics_.released(record.whole);
  statistics_.freed(block);
}

Record* Ledger::newest() {
  const std::lock_guard lock(mutex_);
  return newest_;
}

uint64_t Ledger::plain_size(uint64_t address) {
  const std::lock_guard lock(mutex_);
  for (const Record* record = newest_; record != nullptr; record = record->older) {
    const bool plain = record->origin == Origin::kDevice || record->origin == Origin::kExportable;
    if (plain && record->whole.span.handle == address) return record->whole.span.size;
  }
  return 0;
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
  for (const Record* record = newest_; record != nullptr; record = record->older) {
    if (record->origin == Origin::kImport) continue;
    const lamina_extent_t extent = {.device_address = record->whole.device_address,
                                    .span = record->whole.span,
                                    .state = LAMINA_EXTENT_LIVE,
                                    .heap = record->heap,
                                    .stream = record->home};
    visit(user, &extent);
  }
}

}  // namespace lamina::gpu
