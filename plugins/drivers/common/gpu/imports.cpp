#include "gpu/imports.hpp"

#include <lamina/list.hpp>
#include <mutex>

namespace lamina::gpu {
namespace {

using Imports = List<PointerBacking, &PointerBacking::link>;

// A registration belongs to the process, whichever chain or device made it, and HIP accepts
// duplicates without counting them. The list runs through the records, so it owns no memory.
constinit std::mutex registrations_mutex;
constinit Imports registered_imports;

const Registration* find_overlap(uint64_t start, uint64_t size) {
  for (auto* other = registered_imports.newest(); other != nullptr; other = Imports::older(other)) {
    const Registration& range = other->registration;
    if (start < range.start + range.size && range.start < start + size) return &range;
  }
  return nullptr;
}

[[noreturn]] void refuse_partial_overlap() {
  throw Error(LAMINA_FAILED_PRECONDITION,
              "only a part of the range is memory that the GPU runtime already knows; import a ",
              "range that lies wholly inside or wholly outside it");
}

PointerInfo describe_range(const Runtime& runtime, uint64_t start, uint64_t size) {
  PointerInfo first;
  PointerInfo last;
  check(runtime.describe_pointer(to_pointer(start), first));
  check(runtime.describe_pointer(to_pointer(start + size - 1), last));
  if (first.kind != last.kind) refuse_partial_overlap();
  return first;
}

void import_device_memory(const Runtime& runtime, uint64_t start, Record& record) {
  const PointerInfo info = describe_range(runtime, start, record.whole.span.size);
  if (info.kind != PointerInfo::kDevice && info.kind != PointerInfo::kManaged) {
    throw Error(LAMINA_INVALID_ARGUMENT, runtime.title(), " does not know the address as device ",
                "memory; import host memory as a host pointer");
  }
  if (info.kind == PointerInfo::kDevice && info.ordinal != runtime.ordinal()) {
    throw Error(LAMINA_INVALID_ARGUMENT, "the memory is on device ", info.ordinal,
                " and the chain on device ", runtime.ordinal(),
                "; import it into a chain with device=", info.ordinal);
  }
  record.whole.device_address = start;
}

// Returns an empty range if someone else got there first, whose registration must stay.
Registration register_range(const Runtime& runtime, uint64_t start, uint64_t size) {
  const auto& host_register = runtime.calls().host_register;
  const int code = host_register(to_pointer(start), size, kHostPortable | kHostMapped);
  if (code != kErrorAlreadyRegistered) {
    check(runtime.result(host_register.name, code));
    return {start, size};
  }
  runtime.clear_error();
  if (describe_range(runtime, start, size).kind == PointerInfo::kUnknown) refuse_partial_overlap();
  return {};
}

lamina_status_t unregister_if_unused(const Runtime& runtime, const Registration& range) {
  if (range.size == 0 || find_overlap(range.start, range.size) != nullptr) return LAMINA_OK;
  return runtime.call(runtime.calls().host_unregister, to_pointer(range.start));
}

void import_host_memory(const Runtime& runtime, uint64_t start, Record& record) {
  const uint64_t size = record.whole.span.size;
  auto& backing = std::get<PointerBacking>(record.backing);
  record.whole.host_address = to_pointer(start);
  const std::lock_guard lock(registrations_mutex);
  if (const Registration* ours = find_overlap(start, size)) {
    if (start < ours->start || start + size > ours->start + ours->size) refuse_partial_overlap();
    backing.registration = *ours;
  } else {
    switch (describe_range(runtime, start, size).kind) {
      case PointerInfo::kDevice:
        throw Error(LAMINA_INVALID_ARGUMENT,
                    "the address is device memory; import it as a device pointer");
      case PointerInfo::kManaged:
        record.whole.device_address = start;
        return;
      case PointerInfo::kUnknown:
        backing.registration = register_range(runtime, start, size);
        break;
      case PointerInfo::kPinned:
        break;
    }
  }

  void* device_pointer = nullptr;
  const lamina_status_t status =
      runtime.call(runtime.calls().host_device_pointer, &device_pointer, to_pointer(start), 0);
  if (status != LAMINA_OK) unregister_if_unused(runtime, backing.registration);
  check(status);
  record.whole.device_address = to_address(device_pointer);
  if (backing.registration.size != 0) registered_imports.push(&backing);
}

}  // namespace

void begin_import(const Runtime& runtime, const lamina_external_t& external, Record& record) {
  if (external.address == 0 || external.address + record.whole.span.size < external.address) {
    throw Error(LAMINA_INVALID_ARGUMENT, "the range to import is null or wraps around");
  }
  record.backing = PointerBacking{};
  if (external.type == LAMINA_EXTERNAL_HOST_POINTER) {
    import_host_memory(runtime, external.address, record);
  } else {
    import_device_memory(runtime, external.address, record);
  }
}

lamina_status_t end_import(const Runtime& runtime, PointerBacking& backing) {
  if (backing.registration.size == 0) return LAMINA_OK;
  const std::lock_guard lock(registrations_mutex);
  registered_imports.remove(&backing);
  return unregister_if_unused(runtime, backing.registration);
}

}  // namespace lamina::gpu
