#include "gpu/sharing.hpp"

#include <algorithm>
#include <lamina/external.hpp>
#include <lamina/plugin.hpp>

#include "gpu/span.hpp"

namespace lamina::gpu {
namespace {

// Both vendors cut smaller allocations from blocks of this size, and share a block whole.
constexpr uint64_t kVendorBlock = 2 * kMiB;

// Runs `undo` if `body` throws.
template <class Body, class Undo>
void or_undo(Body body, Undo undo) {
  try {
    body();
  } catch (...) {
    undo();
    throw;
  }
}

void require_type(uint32_t types, uint32_t type, const char* explanation) {
  if ((types & type) != 0) return;
  throw Error(LAMINA_UNSUPPORTED, explanation,
              "; to choose the type, set `export_type` when allocating");
}

}  // namespace

Sharing::Sharing(HostMemory memory, const Runtime& runtime, Pages& pages, Ledger& ledger)
    : memory_(memory), runtime_(runtime), calls_(runtime.calls()), pages_(pages), ledger_(ledger) {}

lamina_capability_t Sharing::capability() {
  static constexpr lamina_sharing_table_t kTable = {sizeof(kTable), slot<&Sharing::export_span>};
  return {export_types() != 0 ? &kTable : nullptr, this};
}

uint32_t Sharing::export_types() const {
  const bool handles = calls_.ipc_export && calls_.ipc_open && calls_.ipc_close;
  const bool descriptors = runtime_.traits().page_descriptors && pages_.granularity() != 0;
  return (descriptors ? LAMINA_EXTERNAL_FD : 0) | (handles ? LAMINA_EXTERNAL_IPC_HANDLE : 0);
}

uint32_t Sharing::import_types() const {
  return export_types() | (runtime_.has_external_calls() ? LAMINA_EXTERNAL_FD : 0);
}

uint64_t Sharing::object_size(uint64_t size) const {
  return align_up(size, std::max(kVendorBlock, pages_.granularity()));
}

// Zero if the runtime has none.
Uuid Sharing::uuid_of(int native_device) const {
  Uuid out{};
  if (calls_.device_uuid) check(runtime_.call(calls_.device_uuid, &out, native_device));
  return out;
}

bool Sharing::is_reachable_peer(const Uuid& owner) const {
  for (uint32_t ordinal = 0; runtime_.traits().peers && ordinal < runtime_.device_count();
       ++ordinal) {
    const int device = runtime_.native_device_of(static_cast<int>(ordinal));
    if (uuid_of(device) != owner) continue;
    int reachable = 0;
    check(runtime_.call(calls_.can_access_peer, &reachable, runtime_.native_device(), device));
    return reachable != 0;
  }
  return false;
}

void Sharing::map_alone(std::span<const lamina_span_t> pages, bool exportable, Record& record) {
  uint64_t size = 0;
  for (const lamina_span_t& page : pages) size += page.size;
  lamina_block_t range{};
  check(pages_.reserve(kDeviceHeap, size, &range));
  or_undo([&] { check(pages_.map_pages(range.span, pages, exportable)); },
          [&] { pages_.release(&range.span); });
  record.backing = SharedBacking{.kind = SharedBacking::kPages, .range = range.span};
  record.whole.span.handle = range.span.handle;
  record.whole.device_address = range.device_address;
}

void Sharing::create_page(Record& record) {
  const uint64_t size = record.whole.span.size;
  void* handle = nullptr;
  check(pages_.create_exportable(size, handle));
  const lamina_span_t page = {to_address(handle), 0, size};
  or_undo([&] { map_alone(std::span(&page, 1), true, record); },
          [&] { runtime_.call(calls_.page_release, handle); });
}

lamina_status_t Sharing::release_pages(const lamina_span_t& range, bool imported) {
  lamina_status_t status = LAMINA_OK;
  for (uint64_t offset = 0; offset < range.size;) {
    const Mapping mapping = pages_.mapping_at(address_of(range) + offset);
    const lamina_span_t target = slice(range, offset, mapping.size);
    if (imported) keep_first(status, runtime_.prepare_import_release(to_pointer(mapping.address)));
    keep_first(status, pages_.unmap(&target));
    keep_first(status, runtime_.call(calls_.page_release, mapping.page));
    offset += mapping.size;
  }
  keep_first(status, guard([&] { return pages_.release(&range); }));
  return status;
}

lamina_status_t Sharing::give_back(const Record& record) {
  const auto& shared = std::get<SharedBacking>(record.backing);
  if (shared.kind == SharedBacking::kPages) {
    return release_pages(shared.range, record.origin == Origin::kImport);
  }
  if (shared.kind == SharedBacking::kIpcHandle) {
    return runtime_.call(calls_.ipc_close, shared.pointer);
  }
  lamina_status_t status = runtime_.call(calls_.device_free, shared.pointer);
  keep_first(status, runtime_.call(calls_.external_destroy, shared.external_memory));
  return status;
}

lamina_status_t Sharing::export_span(const lamina_span_t* span, uint32_t types,
                                     lamina_external_t* out) {
  const Scope scope(runtime_);
  check(scope.status());
  const Uuid device = uuid();
  std::copy(device.begin(), device.end(), out->device_uuid);
  set_format(*out, runtime_.traits().format);
  if (in_range(*span)) {
    export_page(*span, types, *out);
  } else {
    export_allocation(*span, types, *out);
  }
  return LAMINA_OK;
}

void Sharing::export_page(const lamina_span_t& span, uint32_t types, lamina_external_t& out) {
  require_type(types, LAMINA_EXTERNAL_FD, "mapped pages have no IPC handle, only a descriptor");
  const Mapping mapping = pages_.mapping_at(address_of(span));
  if (mapping.size == 0) {
    throw Error(LAMINA_INVALID_ARGUMENT, "no page is mapped there; export a part of a live block");
  }
  if (!mapping.exportable) {
    throw Error(LAMINA_UNSUPPORTED, "these pages were imported, or were not made shareable; ",
                "allocate with LAMINA_USAGE_SHARING_EXPORT, or leave the driver's option ",
                "share_pages on");
  }
  check(runtime_.call(calls_.page_export, &out.fd, mapping.page, kHandleDescriptor, 0));
  fcntl(out.fd, F_SETFD, FD_CLOEXEC);
  out.type = LAMINA_EXTERNAL_FD;
  out.offset = address_of(span) - mapping.address;
  out.size = std::min(span.size, mapping.size - out.offset);
  out.object_size = mapping.size;
}

void Sharing::export_allocation(const lamina_span_t& span, uint32_t types, lamina_external_t& out) {
  const uint64_t size = ledger_.plain_size(span.handle);
  if (size == 0) {
    throw Error(LAMINA_UNSUPPORTED, "pooled, pinned, managed and imported memory cannot be ",
                "shared; allocate device-local memory with LAMINA_USAGE_SHARING_EXPORT");
  }
  if (span.offset > size || span.size > size - span.offset) {
    throw Error(LAMINA_OUT_OF_RANGE, "the span runs past its block; export a part of a live block");
  }
  require_type(types & export_types(), LAMINA_EXTERNAL_IPC_HANDLE,
               "memory that is not mapped pages has no descriptor, only an IPC handle");
  IpcHandle handle{};
  check(runtime_.call(calls_.ipc_export, &handle, to_pointer(span.handle)));
  ledger_.mark_exported(span.handle);
  std::copy(handle.begin(), handle.end(), out.handle);
  out.type = LAMINA_EXTERNAL_IPC_HANDLE;
  out.offset = span.offset;
  out.size = span.size;
  out.object_size = size;
}

void Sharing::check_origin(const lamina_external_t& piece) const {
  const Traits& traits = runtime_.traits();
  const bool own = format_of(piece) == traits.format && (piece.type & export_types()) != 0;
  const bool vulkan = format_of(piece) == LAMINA_FORMAT_VULKAN &&
                      piece.type == LAMINA_EXTERNAL_FD && runtime_.has_external_calls();
  if (!own && format_of(piece) == traits.format) {
    throw Error(LAMINA_UNSUPPORTED, runtime_.title(), " cannot import pages on this device; have ",
                "the exporter set `export_type` to LAMINA_EXTERNAL_IPC_HANDLE");
  }
  if (!own && !vulkan) {
    refuse_format(piece, concat("'", traits.format, "' and '", LAMINA_FORMAT_VULKAN, "'"));
  }
  if (vulkan && !traits.uuid_is_vulkans) return;
  Uuid theirs{};
  std::copy_n(piece.device_uuid, theirs.size(), theirs.begin());
  const Uuid ours = uuid();
  if (theirs == Uuid{} || ours == Uuid{} || theirs == ours) return;
  if (own && is_reachable_peer(theirs)) return;
  throw Error(LAMINA_INVALID_ARGUMENT, "the handle is foreign: its memory is not on device ",
              runtime_.ordinal(),
              " or on a peer that it can reach; import it into a chain on the exporter's device");
}

// For the result of handing the vendor a descriptor or a handle.
void Sharing::check_accepted(lamina_status_t status, const char* remedy) const {
  if (status != LAMINA_DEVICE_ERROR) return check(status);
  throw Error(LAMINA_INVALID_ARGUMENT, "the handle is stale or foreign (", api().last_error(),
              "); ", remedy);
}

void Sharing::import(std::span<const lamina_external_t> pieces, Record& record) {
  for (const lamina_external_t& piece : pieces) check_origin(piece);
  const lamina_external_t& first = pieces.front();
  if (first.type == LAMINA_EXTERNAL_IPC_HANDLE) {
    import_handle(first, record);
  } else if (format_of(first) != LAMINA_FORMAT_VULKAN) {
    import_pages(pieces, record);
    record.whole.span.offset = first.offset;
  } else if (pieces.size() == 1) {
    import_vulkan(first, record);
  } else {
    throw Error(LAMINA_UNSUPPORTED, "Vulkan's objects cannot be joined; import one at a time");
  }
  record.whole.device_address += first.offset;
}

// HIP needs each descriptor open until its page is accessible, which borrowing them ensures.
void Sharing::import_pages(std::span<const lamina_external_t> pieces, Record& record) {
  Vector<lamina_span_t> pages(memory_);
  pages.reserve(pieces.size());
  const auto import_one = [&](const lamina_external_t& piece) {
    check(pages_.check_size("a shared page", piece.object_size));
    int descriptor = piece.fd;
    void* handle = nullptr;
    check_accepted(runtime_.call(calls_.page_import, &handle,
                                 runtime_.traits().imports_descriptor_by_address
                                     ? &descriptor
                                     : to_pointer(static_cast<uint64_t>(descriptor)),
                                 kHandleDescriptor),
                   "pass the descriptor that was exported with it");
    pages.push_back({to_address(handle), 0, piece.object_size});
  };
  or_undo(
      [&] {
        std::for_each(pieces.begin(), pieces.end(), import_one);
        map_alone(pages, false, record);
      },
      [&] {
        for (const lamina_span_t& page : pages) {
          runtime_.call(calls_.page_release, to_pointer(page.handle));
        }
      });
}

void Sharing::import_handle(const lamina_external_t& piece, Record& record) {
  IpcHandle handle{};
  std::copy_n(piece.handle, handle.size(), handle.begin());
  SharedBacking shared = {.kind = SharedBacking::kIpcHandle};
  check_accepted(
      runtime_.call(calls_.ipc_open, &shared.pointer, handle, kIpcLazyPeerAccess),
      "an IPC handle opens only in another process, and only while its exporter has the memory");
  record.backing = shared;
  record.whole.device_address = to_address(shared.pointer);
}

void Sharing::import_vulkan(const lamina_external_t& piece, Record& record) {
  SharedBacking shared = {.kind = SharedBacking::kExternalMemory};
  Descriptor descriptor = Descriptor::duplicate(piece.fd);
  const ExternalMemory memory = {
      .fd = descriptor.get(),
      .size = piece.object_size,
      .flags = (piece.flags & LAMINA_OBJECT_DEDICATED) != 0 ? kExternalDedicated : 0};
  const lamina_status_t status =
      runtime_.call(calls_.external_import, &shared.external_memory, &memory);
  // An import takes no memory, but that is what HIP calls every descriptor that it refuses.
  check_accepted(status == LAMINA_OUT_OF_MEMORY ? LAMINA_DEVICE_ERROR : status,
                 "pass an opaque descriptor of Vulkan memory on this device");
  if (runtime_.traits().external_import_takes_descriptor) descriptor.release();

  // Whole, since a mapping cannot start at just any offset.
  const ExternalBuffer buffer = {.size = piece.object_size};
  or_undo(
      [&] {
        check(runtime_.call(calls_.external_map, &shared.pointer, shared.external_memory, &buffer));
      },
      [&] { runtime_.call(calls_.external_destroy, shared.external_memory); });
  record.backing = shared;
  record.whole.device_address = to_address(shared.pointer);
}

}  // namespace lamina::gpu
