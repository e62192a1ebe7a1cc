// Arithmetic on blocks, and typed access to capabilities.
#pragma once

#include <lamina/exhaustion.h>
#include <lamina/faults.h>
#include <lamina/lamina.h>
#include <lamina/region.h>
#include <lamina/scan.h>

#include <cstddef>
#include <cstdint>

namespace lamina {

inline constexpr uint64_t kKiB = uint64_t{1} << 10;
inline constexpr uint64_t kMiB = uint64_t{1} << 20;
inline constexpr uint64_t kGiB = uint64_t{1} << 30;

constexpr bool has_all(uint32_t flags, uint32_t wanted) { return (flags & wanted) == wanted; }

// How far `bytes` is above `over`, or 0 if it is not.
constexpr uint64_t excess(uint64_t bytes, uint64_t over) { return bytes > over ? bytes - over : 0; }

// `alignment` is a power of two.
constexpr uint64_t align_up(uint64_t value, uint64_t alignment) {
  return (value + alignment - 1) & ~(alignment - 1);
}

constexpr lamina_span_t slice(const lamina_span_t& span, uint64_t offset, uint64_t size) {
  return {span.handle, span.offset + offset, size};
}

inline lamina_block_t slice(const lamina_block_t& block, uint64_t offset, uint64_t size) {
  lamina_block_t piece = block;
  if (block.device_address != 0) piece.device_address += offset;
  if (block.host_address != nullptr) {
    piece.host_address = static_cast<std::byte*>(block.host_address) + offset;
  }
  piece.span = slice(block.span, offset, size);
  return piece;
}

inline bool is_spilled(const lamina_block_t& block) {
  return (block.placement & LAMINA_PLACEMENT_SPILLED) != 0;
}

// The number that a block's alignment is measured on.
inline uint64_t position(const lamina_block_t& block) {
  if (block.device_address != 0) return block.device_address;
  if (block.host_address != nullptr) return reinterpret_cast<uintptr_t>(block.host_address);
  return block.span.offset;
}

template <class Table>
inline constexpr const char* kCapabilityId = nullptr;
template <>
inline constexpr const char* kCapabilityId<lamina_device_table_t> = LAMINA_CAPABILITY_DEVICE;
template <>
inline constexpr const char* kCapabilityId<lamina_runtime_table_t> = LAMINA_CAPABILITY_RUNTIME;
template <>
inline constexpr const char* kCapabilityId<lamina_streams_table_t> = LAMINA_CAPABILITY_STREAMS;
template <>
inline constexpr const char* kCapabilityId<lamina_transfer_table_t> = LAMINA_CAPABILITY_TRANSFER;
template <>
inline constexpr const char* kCapabilityId<lamina_virtual_memory_table_t> =
    LAMINA_CAPABILITY_VIRTUAL_MEMORY;
template <>
inline constexpr const char* kCapabilityId<lamina_pools_table_t> = LAMINA_CAPABILITY_POOLS;
template <>
inline constexpr const char* kCapabilityId<lamina_sharing_table_t> = LAMINA_CAPABILITY_SHARING;
template <>
inline constexpr const char* kCapabilityId<lamina_peers_table_t> = LAMINA_CAPABILITY_PEERS;
template <>
inline constexpr const char* kCapabilityId<lamina_walk_table_t> = LAMINA_CAPABILITY_WALK;
template <>
inline constexpr const char* kCapabilityId<lamina_budget_table_t> = LAMINA_CAPABILITY_BUDGET;
template <>
inline constexpr const char* kCapabilityId<lamina_hold_table_t> = LAMINA_CAPABILITY_HOLD;
template <>
inline constexpr const char* kCapabilityId<lamina_grace_table_t> = LAMINA_CAPABILITY_GRACE;
template <>
inline constexpr const char* kCapabilityId<lamina_paged_table_t> = LAMINA_CAPABILITY_PAGED;
template <>
inline constexpr const char* kCapabilityId<lamina_spill_table_t> = LAMINA_CAPABILITY_SPILL;
template <>
inline constexpr const char* kCapabilityId<lamina_findings_table_t> = LAMINA_CAPABILITY_FINDINGS;
template <>
inline constexpr const char* kCapabilityId<lamina_region_table_t> = LAMINA_CAPABILITY_REGION;
template <>
inline constexpr const char* kCapabilityId<lamina_scan_table_t> = LAMINA_CAPABILITY_SCAN;
template <>
inline constexpr const char* kCapabilityId<lamina_faults_table_t> = LAMINA_CAPABILITY_FAULTS;
template <>
inline constexpr const char* kCapabilityId<lamina_explain_table_t> = LAMINA_CAPABILITY_EXPLAIN;
template <>
inline constexpr const char* kCapabilityId<lamina_process_memory_table_t> =
    LAMINA_CAPABILITY_PROCESS_MEMORY;

// Used as `if (transfer) transfer->fill(transfer.context, ...)`.
template <class Table>
struct Capability {
  Capability() = default;
  explicit Capability(lamina_capability_t found)
      : table(static_cast<const Table*>(found.table)), context(found.context) {}

  explicit operator bool() const { return table != nullptr; }
  const Table* operator->() const { return table; }

  const Table* table = nullptr;
  void* context = nullptr;
};

}  // namespace lamina
