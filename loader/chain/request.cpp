#include "chain/request.hpp"

#include <bit>
#include <lamina/block.hpp>
#include <lamina/error.hpp>

#include "base/text.hpp"
#include "chain/sharing.hpp"

namespace lamina::loader {
namespace {

constexpr uint32_t kMappingModes = LAMINA_USAGE_MAPPING_SCOPED | LAMINA_USAGE_MAPPING_PERSISTENT;
constexpr uint32_t kUnpooledUsage =
    LAMINA_USAGE_SHARING_EXPORT | LAMINA_USAGE_SHARING_IMMUTABLE | LAMINA_USAGE_SHARING_REPLICATE;
constexpr uint32_t kUsageBesidesMapping =
    LAMINA_USAGE_TRANSFER | LAMINA_USAGE_DISPATCH | LAMINA_USAGE_SHARING;
constexpr uint32_t kLocalToDevice = LAMINA_MEMORY_DEVICE_LOCAL & ~LAMINA_MEMORY_DEVICE_VISIBLE;

bool is_import(const lamina_request_t& request) {
  return (request.flags & LAMINA_REQUEST_IMPORT) != 0;
}

bool is_slow(const lamina_heap_t& heap) { return (heap.flags & LAMINA_HEAP_SLOW) != 0; }

// The first heap that covers the request. A slow one is taken only if no other does.
bool choose_heap(std::span<const lamina_heap_t> heaps, lamina_request_t& request) {
  bool found = false;
  for (uint32_t index = 0; index < heaps.size(); ++index) {
    const lamina_heap_t& heap = heaps[index];
    if (!has_all(heap.memory_type, request.memory_type) ||
        !has_all(heap.allowed_usage, request.usage) ||
        !has_all(heap.export_types, request.export_type) ||
        (is_import(request) && (heap.import_types & request.external->type) == 0)) {
      continue;
    }
    const bool slow = is_slow(heap);
    if (!found || !slow) request.heap = index;
    if (!slow) return true;
    found = true;
  }
  return found;
}

void apply_defaults(lamina_request_t& request) {
  request.memory_type &= ~LAMINA_MEMORY_OPTIMAL;
  if (request.memory_type == 0 && !is_import(request)) {
    request.memory_type = LAMINA_MEMORY_DEVICE_LOCAL;
  }
  if (request.usage == 0) request.usage = LAMINA_USAGE_DEFAULT;
  if (request.export_type != 0) request.usage |= LAMINA_USAGE_SHARING_EXPORT;
  if (request.access == 0) request.access = LAMINA_ACCESS_ALL;
  if ((request.usage & kUnpooledUsage) != 0) request.flags |= LAMINA_REQUEST_DEDICATED;
  if ((request.usage & LAMINA_USAGE_MAPPING_OPTIONAL) == 0 &&
      (request.usage & kMappingModes) != 0) {
    request.memory_type |= LAMINA_MEMORY_HOST_VISIBLE;
  }
}

// Optional mapping is dropped where no heap has it, or where it alone would force a slow heap.
bool choose_best_heap(std::span<const lamina_heap_t> heaps, lamina_request_t& request) {
  const bool found = choose_heap(heaps, request);
  if ((request.usage & LAMINA_USAGE_MAPPING_OPTIONAL) == 0) return found;
  if (found && !is_slow(heaps[request.heap])) return true;
  lamina_request_t unmapped = request;
  unmapped.usage &= kUsageBesidesMapping;
  if (!choose_heap(heaps, unmapped) || (found && is_slow(heaps[unmapped.heap]))) return found;
  request = unmapped;
  return true;
}

// Drops DEVICE_LOCAL if no heap is also HOST_VISIBLE.
[[gnu::cold]] bool choose_fallback_heap(std::span<const lamina_heap_t> heaps,
                                        lamina_request_t& request) {
  if (!has_all(request.memory_type, kLocalToDevice | LAMINA_MEMORY_HOST_VISIBLE)) return false;
  request.memory_type &= ~kLocalToDevice;
  return choose_best_heap(heaps, request);
}

[[gnu::cold]] lamina_status_t report_no_heap(const lamina_request_t& wanted) {
  return guard([&] {
    throw Error(
        LAMINA_UNSUPPORTED, "no heap ",
        is_import(wanted)         ? concat("imports ", external_name(wanted.external->type), " as")
        : wanted.export_type != 0 ? concat("exports ", external_name(wanted.export_type), " of")
                                  : "has",
        " memory type ", flag_names(LAMINA_FLAGS_MEMORY, wanted.memory_type), " with usage ",
        flag_names(LAMINA_FLAGS_USAGE, wanted.usage), "; `lamina info` lists the heaps");
  });
}

lamina_status_t check_fields(const lamina_request_t& asked) {
  if ((asked.alignment & (asked.alignment - 1)) != 0) {
    return fail(LAMINA_INVALID_ARGUMENT, "the alignment ", asked.alignment,
                " is not a power of two; pass one, or 0 for the heap's own");
  }
  if (asked.size > LAMINA_MAX_SIZE || asked.alignment > LAMINA_MAX_SIZE) {
    return fail(LAMINA_OUT_OF_RANGE, "a size of ", asked.size, " with an alignment of ",
                asked.alignment, " is too large and could overflow when aligned; keep both within ",
                LAMINA_MAX_SIZE);
  }
  if (has_reserved_bits(asked)) {
    return fail(LAMINA_INVALID_ARGUMENT, "a request's reserved words must be zero");
  }
  if ((asked.flags & LAMINA_REQUEST_SPILL) != 0) {
    return fail(LAMINA_INVALID_ARGUMENT, "only the loader sets LAMINA_REQUEST_SPILL; for host ",
                "memory that kernels can reach, ask for HOST_LOCAL|DEVICE_VISIBLE");
  }
  if (is_import(asked) &&
      (asked.external == nullptr || !std::has_single_bit(asked.external->type))) {
    return fail(LAMINA_INVALID_ARGUMENT, "an import needs external memory of exactly one type");
  }
  if (asked.export_type != 0 &&
      (is_import(asked) || (asked.export_type != LAMINA_EXTERNAL_FD &&
                            asked.export_type != LAMINA_EXTERNAL_IPC_HANDLE))) {
    return fail(LAMINA_INVALID_ARGUMENT, "`export_type` is LAMINA_EXTERNAL_FD or ",
                "LAMINA_EXTERNAL_IPC_HANDLE for new memory, and otherwise 0");
  }
  return LAMINA_OK;
}

bool wants_export(const lamina_request_t& request) {
  return (request.usage & LAMINA_USAGE_SHARING_EXPORT) != 0 && !is_import(request);
}

// A descriptor comes first, because its importer outlives the exporter.
[[gnu::cold]] void choose_export_type(std::span<const lamina_heap_t> heaps,
                                      lamina_request_t& request) {
  for (const auto choose : {&choose_best_heap, &choose_fallback_heap}) {
    for (const uint32_t type : {LAMINA_EXTERNAL_FD, LAMINA_EXTERNAL_IPC_HANDLE}) {
      lamina_request_t trial = request;
      trial.export_type = type;
      if (!choose(heaps, trial)) continue;
      request.export_type = type;
      return;
    }
  }
}

}  // namespace

lamina_status_t resolve_fully(std::span<const lamina_heap_t> heaps, const lamina_request_t& asked,
                              lamina_request_t& out) {
  if (const auto status = check_fields(asked)) return status;
  out = asked;
  apply_defaults(out);
  if (wants_export(out) && out.export_type == 0) choose_export_type(heaps, out);
  if (!choose_best_heap(heaps, out)) {
    const lamina_request_t wanted = out;
    if (!choose_fallback_heap(heaps, out)) return report_no_heap(wanted);
  }
  out.alignment = std::max({out.alignment, heaps[out.heap].min_alignment, uint64_t{1}});
  return LAMINA_OK;
}

uint32_t chain_query_compatibility(lamina_chain_t* chain, const lamina_request_t* request,
                                   lamina_request_t* out_resolved) {
  lamina_request_t resolved;
  if (resolve(*chain, *request, resolved) != LAMINA_OK) return 0;
  const lamina_heap_t& heap = chain->heaps()[resolved.heap];
  if (resolved.size > heap.max_allocation_size) {
    fail(LAMINA_OUT_OF_RANGE, "heap '", heap.name, "' makes blocks of at most ",
         heap.max_allocation_size, " bytes, not ", resolved.size);
    return 0;
  }
  uint32_t compatibility = LAMINA_COMPATIBILITY_ALLOCATABLE;
  // An import chooses among the heaps that can import, so any that covers the request will do.
  for (const lamina_heap_t& other : chain->heaps()) {
    if (other.import_types != 0 && has_all(other.memory_type, resolved.memory_type) &&
        has_all(other.allowed_usage, resolved.usage)) {
      compatibility |= LAMINA_COMPATIBILITY_IMPORTABLE;
    }
  }
  if (wants_export(resolved)
          ? resolved.export_type != 0 && chain->capability<lamina_sharing_table_t>()
          : heap.export_types != 0) {
    compatibility |= LAMINA_COMPATIBILITY_EXPORTABLE;
  }
  if (has_all(heap.memory_type, LAMINA_MEMORY_DEVICE_VISIBLE)) {
    if (resolved.usage & LAMINA_USAGE_TRANSFER)
      compatibility |= LAMINA_COMPATIBILITY_QUEUE_TRANSFER;
    if (resolved.usage & LAMINA_USAGE_DISPATCH)
      compatibility |= LAMINA_COMPATIBILITY_QUEUE_DISPATCH;
  }
  lamina_request_t wanted = *request;
  apply_defaults(wanted);
  if (is_slow(heap) || !has_all(heap.memory_type, wanted.memory_type)) {
    compatibility |= LAMINA_COMPATIBILITY_LOW_PERFORMANCE;
  }
  resolved.memory_type = heap.memory_type;
  resolved.may_spill = 0;
  if (out_resolved != nullptr) *out_resolved = resolved;
  return compatibility;
}

}  // namespace lamina::loader
