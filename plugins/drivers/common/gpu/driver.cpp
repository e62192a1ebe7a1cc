#include "gpu/driver.hpp"

#include <unistd.h>

#include <lamina/external.hpp>
#include <memory>

#include "gpu/imports.hpp"
#include "gpu/pinning.hpp"

namespace lamina::gpu {
namespace {

constexpr uint32_t kPinnedMemory = LAMINA_MEMORY_HOST_LOCAL | LAMINA_MEMORY_DEVICE_VISIBLE;
constexpr uint32_t kBothPointers = LAMINA_EXTERNAL_HOST_POINTER | LAMINA_EXTERNAL_DEVICE_POINTER;

constexpr lamina_heap_t kDeviceLocal = {
    .name = "device_local",
    .memory_type = LAMINA_MEMORY_DEVICE_LOCAL,
    .allowed_usage = LAMINA_USAGE_TRANSFER | LAMINA_USAGE_DISPATCH | LAMINA_USAGE_SHARING,
    .import_types = LAMINA_EXTERNAL_DEVICE_POINTER,
    .export_types = LAMINA_EXTERNAL_DEVICE_POINTER};
constexpr lamina_heap_t kManaged = {.name = "managed",
                                    .memory_type = LAMINA_MEMORY_DEVICE_LOCAL |
                                                   LAMINA_MEMORY_HOST_VISIBLE |
                                                   LAMINA_MEMORY_HOST_COHERENT,
                                    .allowed_usage = LAMINA_USAGE_ALL,
                                    .flags = LAMINA_HEAP_SLOW,
                                    .export_types = kBothPointers};
constexpr lamina_heap_t kWriteCombined = {
    .name = "write_combined",
    .memory_type = kPinnedMemory,
    .allowed_usage = LAMINA_USAGE_ALL & ~LAMINA_USAGE_MAPPING_ACCESS_RANDOM,
    .export_types = kBothPointers};
constexpr lamina_heap_t kCached = {.name = "host_cached",
                                   .memory_type = kPinnedMemory | LAMINA_MEMORY_HOST_CACHED,
                                   .allowed_usage = LAMINA_USAGE_ALL,
                                   .import_types = LAMINA_EXTERNAL_HOST_POINTER,
                                   .export_types = kBothPointers};

uint64_t physical_memory() {
  return static_cast<uint64_t>(sysconf(_SC_PHYS_PAGES)) * sysconf(_SC_PAGESIZE);
}

}  // namespace

Driver::Driver(const lamina_create_info_t& info, const Runtime& runtime)
    : self_(info.self),
      runtime_(runtime),
      calls_(runtime.calls()),
      heaps_(info.host_allocator),
      ledger_(info.host_allocator),
      streams_(runtime),
      pages_(info, runtime),
      transfer_(runtime, streams_, pages_.granularity()),
      pools_(info, runtime, streams_, ledger_),
      sharing_(info.host_allocator, runtime, pages_, ledger_),
      peers_(runtime, pages_, pools_) {
  describe_device();
  runtime.note_fallbacks(self_);
}

// Reclaims the blocks that the host leaked, so that no import stays in the process's list.
Driver::~Driver() {
  if (ledger_.newest() != nullptr) streams_.synchronize_device();
  while (Record* record = ledger_.newest()) {
    auto* pooled = std::get_if<PoolBacking>(&record->backing);
    if (pooled != nullptr) pooled->home = LAMINA_HOST_STREAM;
    const lamina_block_t whole = record->whole;
    free(whole, LAMINA_HOST_STREAM);
  }
  for (const Origin origin : {Origin::kDevice, Origin::kExportable}) {
    while (Record* spare = ledger_.take_spare(origin, 0, UINT64_MAX)) give_back(*spare);
  }
}

void Driver::describe_device() {
  check(runtime_.call(calls_.device_name, info_.name, sizeof(info_.name) - 1,
                      runtime_.native_device()));
  runtime_.title().copy(info_.runtime, sizeof(info_.runtime) - 1);
  info_.dlpack_device_type = runtime_.traits().dlpack_device_type;

  uint64_t free_bytes = 0;
  uint64_t total_bytes = 0;
  check(query_memory(&free_bytes, &total_bytes));
  const auto add = [&](lamina_heap_t heap, Origin origin, uint64_t capacity) {
    heap.flags |= LAMINA_HEAP_BLOCKING_FREE;
    heap.max_allocation_size = capacity;
    heap.min_alignment = kVendorAlignment;
    heaps_.push_back({heap, origin});
  };
  // Within this bound, it is for the runtime to refuse.
  if (runtime_.traits().total_may_be_too_low) total_bytes += physical_memory();
  lamina_heap_t device_local = kDeviceLocal;
  device_local.import_types |= sharing_.import_types();
  device_local.export_types |= sharing_.export_types();
  add(device_local, Origin::kDevice, total_bytes);
  if (runtime_.traits().concurrent_managed_access) add(kManaged, Origin::kManaged, total_bytes);
  add(kWriteCombined, Origin::kWriteCombined, physical_memory());
  add(kCached, Origin::kCached, physical_memory());
}

Origin Driver::origin_of(const lamina_request_t& request) const {
  const Heap& heap = heaps_[request.heap];
  if ((request.flags & LAMINA_REQUEST_IMPORT) != 0) {
    if (request.external != nullptr && (request.external->type & heap.description.import_types)) {
      return Origin::kImport;
    }
    throw Error(LAMINA_UNSUPPORTED, "heap '", heap.description.name,
                "' cannot import that type of memory");
  }
  if ((request.flags & LAMINA_REQUEST_PAGE) != 0) return Origin::kPage;
  if (request.export_type != 0) return Origin::kExportable;
  if (request.source == nullptr) return heap.origin;
  if (request.source->origin != Origin::kPool || request.heap != kDeviceHeap) {
    throw Error(LAMINA_INVALID_ARGUMENT, "the request's source is not a pool of heap '",
                heap.description.name, "'; a page needs LAMINA_REQUEST_PAGE");
  }
  // During capture a pool's allocation would be a node of the graph, and not memory.
  return api().is_capturing(self_) != 0 ? Origin::kDevice : Origin::kPool;
}

lamina_status_t Driver::allocate(const lamina_request_t& request, lamina_stream_t* stream,
                                 lamina_block_t& out) {
  Origin origin = origin_of(request);
  // A pool's memory comes in the order of the primary context's streams.
  if (origin == Origin::kPool && stream != nullptr &&
      runtime_.means_other_context(stream->native)) {
    origin = Origin::kDevice;
  }
  const lamina_heap_t& heap = heaps_[request.heap].description;
  const bool padded =
      origin != Origin::kPage && origin != Origin::kImport && request.alignment > kVendorAlignment;
  uint64_t size = request.size + (padded ? request.alignment - kVendorAlignment : 0);
  if (origin == Origin::kExportable) size = sharing_.object_size(size);
  if (origin != Origin::kImport && size > heap.max_allocation_size) return LAMINA_OUT_OF_MEMORY;

  const auto recycle = [this](Record* unused) { ledger_.recycle(unused); };
  std::unique_ptr<Record, decltype(recycle)> record(ledger_.make_record(), recycle);
  record->origin = origin;
  record->heap = request.heap;
  lamina_block_t& whole = record->whole;
  whole = {.span = {.size = size},
           .memory_type = heap.memory_type,
           .flags = request.flags,
           .cookie = record.get()};
  bool hit = false;
  const lamina_status_t status = obtain(request, stream, *record, hit);
  if (status != LAMINA_OK) return status;

  const uint64_t start = whole.device_address;
  // Pages, and blocks that are made of them, have a handle already.
  if (whole.span.handle == 0) whole.span.handle = start;
  out = slice(whole, padded ? align_up(start, request.alignment) - start : 0, request.size);
  if (origin != Origin::kPool) pools_.refresh();
  ledger_.add(*record.release(), out, hit);
  return LAMINA_OK;
}

lamina_status_t Driver::obtain(const lamina_request_t& request, lamina_stream_t* stream,
                               Record& record, bool& out_hit) {
  const Scope scope(runtime_);
  if (scope.status() != LAMINA_OK) return scope.status();
  switch (record.origin) {
    case Origin::kPage:
      return obtain_page(request, record);
    case Origin::kImport:
      if ((request.external->type & LAMINA_EXTERNAL_SHARED) != 0) {
        sharing_.import(pieces_of(request), record);
      } else {
        begin_import(runtime_, *request.external, record);
      }
      return LAMINA_OK;
    case Origin::kExportable:
      return obtain_exportable(request.export_type, record, out_hit);
    case Origin::kWriteCombined:
    case Origin::kCached:
      return obtain_pinned(record);
    case Origin::kManaged:
      return obtain_managed(record);
    case Origin::kPool:
      return pools_.allocate(*static_cast<Pool*>(request.source), stream, record, out_hit);
    case Origin::kDevice:
      break;
  }
  return obtain_device(record, out_hit);
}

lamina_status_t Driver::obtain_page(const lamina_request_t& request, Record& record) {
  void*& page = std::get<PlainBacking>(record.backing).handle;
  const lamina_status_t status = pages_.create(request, page);
  record.whole.span.handle = to_address(page);
  return status;
}

lamina_status_t Driver::obtain_device(Record& record, bool& out_hit) {
  auto& plain = std::get<PlainBacking>(record.backing);
  uint64_t& size = record.whole.span.size;
  // A much larger spare is left for a larger request, unless the device is full.
  Record* spare = ledger_.take_spare(record.origin, size, 2 * size);
  if (spare == nullptr) {
    const lamina_status_t status = runtime_.call(calls_.device_allocate, &plain.handle, size);
    if (status == LAMINA_OUT_OF_MEMORY) spare = ledger_.take_spare(record.origin, size, UINT64_MAX);
    if (status != LAMINA_OK && spare == nullptr) return status;
  }
  if (spare != nullptr) {
    plain = std::get<PlainBacking>(spare->backing);
    size = spare->whole.span.size;
    out_hit = true;
    ledger_.recycle(spare);
  }
  record.whole.device_address = to_address(plain.handle);
  return LAMINA_OK;
}

lamina_status_t Driver::obtain_exportable(uint32_t export_type, Record& record, bool& out_hit) {
  if (api().is_capturing(self_) != 0) {
    return fail(LAMINA_FAILED_PRECONDITION, "clearing an exportable block waits for the ",
                "device, which graph capture forbids; allocate it before the capture");
  }
  if (export_type == LAMINA_EXTERNAL_FD) {
    sharing_.create_page(record);
  } else if (const lamina_status_t status = obtain_device(record, out_hit)) {
    return status;
  }
  // An importer can read all of it, and it may hold what this process last kept there.
  lamina_status_t status =
      runtime_.call(calls_.fill8, to_pointer(record.whole.device_address), 0,
                    record.whole.span.size, streams_.queue(LAMINA_HOST_STREAM));
  if (status == LAMINA_OK) status = streams_.finish(LAMINA_HOST_STREAM);
  if (status != LAMINA_OK) give_back(record);
  return status;
}

lamina_status_t Driver::obtain_managed(Record& record) {
  void*& pointer = std::get<PlainBacking>(record.backing).handle;
  const uint64_t size = record.whole.span.size;
  // The vendors promise more than the device has, and may then hang while moving it there.
  if (!runtime_.may_have_room(size)) return LAMINA_OUT_OF_MEMORY;
  check(runtime_.call(calls_.managed_allocate, &pointer, size, kAttachGlobal));
  record.whole.host_address = pointer;
  record.whole.device_address = to_address(pointer);
  if (api().is_capturing(self_) != 0) return LAMINA_OK;

  // HIP's prefetch waits for its stream, so the caller's, which may be stalled, is left out.
  lamina_status_t status = runtime_.call(calls_.prefetch, pointer, size, runtime_.native_device(),
                                         streams_.queue(LAMINA_HOST_STREAM));
  if (status == LAMINA_OK) status = streams_.finish(LAMINA_HOST_STREAM);
  if (status != LAMINA_OK) give_back(record);
  return status;
}

lamina_status_t Driver::obtain_pinned(Record& record) {
  auto& plain = std::get<PlainBacking>(record.backing);
  void*& pointer = plain.handle;
  const uint64_t size = record.whole.span.size;
  if (record.origin == Origin::kCached && size >= kSmallestRegisteredBlock &&
      runtime_.traits().registering_is_quicker) {
    pointer = map_and_register(runtime_, size);
    plain.is_registered = pointer != nullptr;
  }
  if (!plain.is_registered) {
    const unsigned flags = kHostPortable | kHostMapped |
                           (record.origin == Origin::kWriteCombined ? kHostWriteCombined : 0);
    check(runtime_.call(calls_.host_allocate, &pointer, size, flags));
  }
  void* device_pointer = nullptr;
  const lamina_status_t status =
      runtime_.call(calls_.host_device_pointer, &device_pointer, pointer, 0);
  if (status != LAMINA_OK) give_back(record);
  record.whole.host_address = pointer;
  record.whole.device_address = to_address(device_pointer);
  return status;
}

lamina_status_t Driver::free(const lamina_block_t& block, lamina_stream_t* stream) {
  Record& record = *static_cast<Record*>(block.cookie);
  if (record.origin == Origin::kPool) {
    ledger_.remove(record, block);
    return pools_.free(record, stream);
  }
  // A page has been unmapped everywhere, so no work can be using it.
  lamina_status_t status = LAMINA_OK;
  if (stream != LAMINA_HOST_STREAM && record.origin != Origin::kPage) {
    status = api().fence_wait(api().fence_mark(stream));
  }
  const auto* plain = std::get_if<PlainBacking>(&record.backing);
  if (status == LAMINA_OK && runtime_.traits().ipc_memory_is_lost && plain != nullptr &&
      plain->has_ipc_handle) {
    ledger_.keep_as_spare(record, block);
    return LAMINA_OK;
  }
  // Before the vendor can give the address to another thread, so that a walk sees no overlap.
  ledger_.remove(record, block);
  keep_first(status, give_back(record));
  ledger_.recycle(&record);
  return status;
}

lamina_status_t Driver::give_back(Record& record) {
  const Scope scope(runtime_);
  if (std::holds_alternative<SharedBacking>(record.backing)) return sharing_.give_back(record);
  if (auto* imported = std::get_if<PointerBacking>(&record.backing)) {
    return end_import(runtime_, *imported);
  }
  const auto& plain = std::get<PlainBacking>(record.backing);
  void* handle = plain.handle;
  if (plain.is_registered) return unregister_and_unmap(runtime_, handle, record.whole.span.size);
  switch (record.origin) {
    case Origin::kPage:
      return runtime_.call(calls_.page_release, handle);
    case Origin::kWriteCombined:
    case Origin::kCached:
      return runtime_.call(calls_.host_free, handle);
    default:
      return runtime_.call(calls_.device_free, handle);
  }
}

lamina_status_t Driver::query_heap(uint32_t index, lamina_heap_t& out) const {
  if (index >= heaps_.size()) return LAMINA_OUT_OF_RANGE;
  out = heaps_[index].description;
  return LAMINA_OK;
}

void Driver::query_statistics(uint32_t flags, lamina_statistics_t& out) {
  pools_.refresh();
  ledger_.query(flags, out);
}

lamina_status_t Driver::query_memory(uint64_t* out_free, uint64_t* out_total) {
  return Scope(runtime_).call(calls_.memory_info, out_free, out_total);
}

lamina_capability_t Driver::query_capability(const char* id) {
  static constexpr lamina_device_table_t kDevice = {sizeof(kDevice), slot<&Driver::query_info>,
                                                    slot<&Driver::query_memory>};
  static constexpr lamina_runtime_table_t kRuntime = {sizeof(kRuntime), slot<&Driver::library>,
                                                      slot<&Driver::version>,
                                                      slot<&Driver::native_device>};
  if (is_capability<lamina_device_table_t>(id)) return {&kDevice, this};
  if (is_capability<lamina_runtime_table_t>(id)) return {&kRuntime, this};
  if (is_capability<lamina_streams_table_t>(id)) return streams_.capability();
  if (is_capability<lamina_transfer_table_t>(id)) return transfer_.capability();
  if (is_capability<lamina_virtual_memory_table_t>(id)) return pages_.capability();
  if (is_capability<lamina_pools_table_t>(id)) return pools_.capability();
  if (is_capability<lamina_walk_table_t>(id)) return ledger_.capability();
  if (is_capability<lamina_sharing_table_t>(id)) return sharing_.capability();
  if (is_capability<lamina_peers_table_t>(id)) return peers_.capability();
  return {};
}

}  // namespace lamina::gpu
