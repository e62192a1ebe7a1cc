// A driver in the manner of Vulkan, for tests: memory is a handle and an offset, and no block has a
// device address. It refuses any span that is not inside one of its live allocations.
#include <array>
#include <cstdlib>
#include <cstring>
#include <lamina/plugin.hpp>
#include <lamina/statistics.hpp>
#include <map>
#include <mutex>

#include "host_streams.hpp"

namespace lamina {
namespace {

constexpr uint64_t kCapacity = 256 * kGiB;
constexpr uint64_t kMinAlignment = 64;
constexpr uint32_t kUnmappedUsage =
    LAMINA_USAGE_TRANSFER | LAMINA_USAGE_DISPATCH | LAMINA_USAGE_SHARING;

enum Heap : uint32_t { kDevice, kNonCoherent, kCoherent };
constexpr std::array<lamina_heap_t, 3> kHeaps = {{
    {"device", LAMINA_MEMORY_DEVICE_LOCAL, kUnmappedUsage, LAMINA_HEAP_BLOCKING_FREE, 0, 0, 0,
     kCapacity, kMinAlignment},
    {"non_coherent",
     LAMINA_MEMORY_DEVICE_LOCAL | LAMINA_MEMORY_HOST_VISIBLE | LAMINA_MEMORY_HOST_CACHED,
     LAMINA_USAGE_ALL, LAMINA_HEAP_BLOCKING_FREE, 0, 0, 0, kCapacity, kMinAlignment},
    {"host", LAMINA_MEMORY_HOST_LOCAL | LAMINA_MEMORY_DEVICE_VISIBLE | LAMINA_MEMORY_HOST_CACHED,
     LAMINA_USAGE_ALL, LAMINA_HEAP_BLOCKING_FREE, LAMINA_EXTERNAL_HOST_POINTER,
     LAMINA_EXTERNAL_HOST_POINTER, 0, kCapacity, kMinAlignment},
}};

using Storage = std::unique_ptr<std::byte, decltype([](std::byte* bytes) { std::free(bytes); })>;

// What the device and the host see. On the non-coherent heap they are two copies, so that a
// missing flush or invalidate always shows.
struct Views {
  std::byte* device = nullptr;
  std::byte* host = nullptr;
};

struct Allocation {
  Views views;
  uint64_t size = 0;
  Storage device_storage;
  Storage host_storage;
};

class Addressless {
 public:
  explicit Addressless(const lamina_create_info_t& info)
      : allocations_(info.host_allocator), streams_(info.host_allocator) {}

  lamina_status_t allocate(const lamina_request_t& request, lamina_stream_t* /*stream*/,
                           lamina_block_t& out) {
    const std::lock_guard lock(mutex_);
    Allocation allocation{.size = request.size};
    if (has_all(request.flags, LAMINA_REQUEST_IMPORT)) {
      auto* bytes = reinterpret_cast<std::byte*>(request.external->address);
      allocation.views = {bytes, bytes};
    } else if (statistics_.held_bytes() + request.size > kCapacity || !back(request, allocation)) {
      return LAMINA_OUT_OF_MEMORY;
    }
    out = {.host_address = allocation.views.host,
           .span = {++last_handle_, 0, request.size},
           .memory_type = kHeaps[request.heap].memory_type,
           .flags = request.flags};
    allocations_.emplace(out.span.handle, std::move(allocation));
    statistics_.allocated(out, /*hit=*/false);
    statistics_.acquired(out);
    return LAMINA_OK;
  }

  lamina_status_t free(const lamina_block_t& block, lamina_stream_t* stream) {
    check(api().fence_wait(api().fence_mark(stream)));
    const std::lock_guard lock(mutex_);
    if (find(block.span).size != block.span.size) {
      return fail(LAMINA_INVALID_ARGUMENT, "a free of only a part of allocation ",
                  block.span.handle);
    }
    allocations_.erase(block.span.handle);
    statistics_.freed(block);
    statistics_.released(block);
    return LAMINA_OK;
  }

  static lamina_status_t query_heap(uint32_t index, lamina_heap_t& out) {
    if (index >= kHeaps.size()) return LAMINA_OUT_OF_RANGE;
    out = kHeaps[index];
    return LAMINA_OK;
  }

  void query_statistics(uint32_t flags, lamina_statistics_t& out) {
    const std::lock_guard lock(mutex_);
    statistics_.query(flags, out);
  }

  lamina_capability_t query_capability(const char* id) {
    static constexpr lamina_device_table_t kDeviceTable = {
        sizeof(kDeviceTable), slot<&Addressless::query_info>, slot<&Addressless::query_memory>};
    static constexpr lamina_transfer_table_t kTransferTable = {
        sizeof(kTransferTable),        slot<&Addressless::fill>,  slot<&Addressless::copy>,
        slot<&Addressless::read>,      slot<&Addressless::write>, slot<&Addressless::flush>,
        slot<&Addressless::invalidate>};
    if (is_capability<lamina_device_table_t>(id)) return {&kDeviceTable, this};
    if (is_capability<lamina_transfer_table_t>(id)) return {&kTransferTable, this};
    if (is_capability<lamina_streams_table_t>(id)) return streams_.capability();
    return {};
  }

 private:
  static bool back(const lamina_request_t& request, Allocation& out) {
    const auto take = [&](Storage& storage) {
      const uint64_t size = align_up(request.size, request.alignment);
      storage.reset(static_cast<std::byte*>(std::aligned_alloc(request.alignment, size)));
      return storage.get();
    };
    out.views.device = take(out.device_storage);
    if (request.heap == kCoherent) out.views.host = out.views.device;
    if (request.heap == kNonCoherent) out.views.host = take(out.host_storage);
    return out.views.device != nullptr && (request.heap == kDevice || out.views.host != nullptr);
  }

  // The caller holds the lock.
  const Allocation& find(const lamina_span_t& span) const {
    const auto found = allocations_.find(span.handle);
    if (found == allocations_.end() || span.size == 0 || span.offset > found->second.size ||
        span.size > found->second.size - span.offset) {
      throw Error(LAMINA_INVALID_ARGUMENT, span.size, " bytes at offset ", span.offset,
                  " of handle ", span.handle, " are not within a live allocation");
    }
    return found->second;
  }

  Views views_of(const lamina_span_t& span) {
    const std::lock_guard lock(mutex_);
    const Views whole = find(span).views;
    return {whole.device + span.offset, whole.host != nullptr ? whole.host + span.offset : nullptr};
  }

  Views both_copies_of(const lamina_span_t& span) {
    const Views views = views_of(span);
    if (views.host == nullptr || views.host == views.device) {
      throw Error(LAMINA_INVALID_ARGUMENT, "only non-coherent memory is flushed or invalidated");
    }
    return views;
  }

  void query_info(lamina_device_info_t* out) { *out = {"A device without addresses", "none"}; }

  lamina_status_t query_memory(uint64_t* out_free, uint64_t* out_total) {
    const std::lock_guard lock(mutex_);
    *out_free = kCapacity - statistics_.held_bytes();
    *out_total = kCapacity;
    return LAMINA_OK;
  }

  lamina_status_t fill(const lamina_span_t* target, uint32_t pattern, uint32_t pattern_size,
                       lamina_stream_t* stream) {
    if ((target->offset | target->size) % pattern_size != 0) {
      return fail(LAMINA_INVALID_ARGUMENT, "a fill must cover whole, aligned patterns");
    }
    streams_.run(stream,
                 [to = views_of(*target).device, size = target->size, pattern, pattern_size] {
                   if (pattern_size == 1)
                     return static_cast<void>(std::memset(to, uint8_t(pattern), size));
                   for (uint64_t at = 0; at < size; at += pattern_size)
                     std::memcpy(to + at, &pattern, pattern_size);
                 });
    return LAMINA_OK;
  }

  lamina_status_t copy(const lamina_span_t* source, const lamina_span_t* target,
                       lamina_stream_t* stream) {
    streams_.run(stream, [from = views_of(*source).device, to = views_of(*target).device,
                          size = target->size] { std::memcpy(to, from, size); });
    return LAMINA_OK;
  }

  lamina_status_t read(const lamina_span_t* source, void* target) {
    std::memcpy(target, views_of(*source).device, source->size);
    return LAMINA_OK;
  }

  lamina_status_t write(const void* source, const lamina_span_t* target) {
    std::memcpy(views_of(*target).device, source, target->size);
    return LAMINA_OK;
  }

  lamina_status_t flush(const lamina_span_t* span) {
    return write(both_copies_of(*span).host, span);
  }

  lamina_status_t invalidate(const lamina_span_t* span) {
    return read(span, both_copies_of(*span).host);
  }

  std::mutex mutex_;
  std::map<uint64_t, Allocation, std::less<>, StlAllocator<std::pair<const uint64_t, Allocation>>>
      allocations_;
  uint64_t last_handle_ = 0;
  Statistics statistics_;
  HostStreams streams_;  // last, so that queued work ends before the memory goes
};

}  // namespace
}  // namespace lamina

LAMINA_PLUGIN(lamina::describe<lamina::Addressless>(LAMINA_PLUGIN_DRIVER, "addressless",
                                                    "memory without addresses, for tests"))
