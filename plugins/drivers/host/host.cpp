// The `host` driver: the CPU as a device, with real streams and virtual memory. It never touches
// the memory that it hands out, so untouched blocks cost only address space.
#include <sys/sysinfo.h>

#include <array>
#include <cstdlib>
#include <cstring>
#include <lamina/list.hpp>
#include <lamina/plugin.hpp>
#include <lamina/statistics.hpp>
#include <mutex>

#include "address_space.hpp"
#include "host_faults.hpp"
#include "host_pages.hpp"
#include "host_streams.hpp"
#include "shared_files.hpp"

namespace lamina::host {
namespace {

constexpr uint64_t kMinAlignment = 256;
// Smaller blocks come from malloc, because the system allows only so many mappings.
constexpr uint64_t kSmallestMapping = 128 * kKiB;
constexpr int32_t kDlpackCpu = 1;
constexpr uint32_t kCachedAndCoherent =
    LAMINA_MEMORY_HOST_VISIBLE | LAMINA_MEMORY_HOST_COHERENT | LAMINA_MEMORY_HOST_CACHED;
constexpr uint32_t kExports =
    LAMINA_EXTERNAL_HOST_POINTER | LAMINA_EXTERNAL_DEVICE_POINTER | LAMINA_EXTERNAL_FD;

// The same memory under two names, so that specs and statistics read as they do on a GPU.
constexpr std::array<lamina_heap_t, 2> kHeaps = {{
    {"device", LAMINA_MEMORY_DEVICE_LOCAL | kCachedAndCoherent, LAMINA_USAGE_ALL,
     LAMINA_HEAP_BLOCKING_FREE, LAMINA_EXTERNAL_DEVICE_POINTER | LAMINA_EXTERNAL_FD, kExports, 0,
     1024 * kGiB, kMinAlignment},
    {"host", LAMINA_MEMORY_HOST_LOCAL | LAMINA_MEMORY_DEVICE_VISIBLE | kCachedAndCoherent,
     LAMINA_USAGE_ALL, LAMINA_HEAP_BLOCKING_FREE, LAMINA_EXTERNAL_HOST_POINTER | LAMINA_EXTERNAL_FD,
     kExports, 0, 1024 * kGiB, kMinAlignment},
}};

class HostDriver {
 public:
  explicit HostDriver(const lamina_create_info_t& info)
      : pages_(kHeaps[0].memory_type),
        files_(info.host_allocator),
        records_(info.host_allocator),
        streams_(info.host_allocator) {}

  ~HostDriver() {
    // Blocks that the host never freed may still be in use by queued work.
    const Capability<lamina_streams_table_t> streams(streams_.capability());
    streams->synchronize_device(streams.context);
    for (Record* record = live_.oldest(); record != nullptr; record = Live::newer(record)) {
      give_back(*record);
    }
  }

  lamina_status_t allocate(const lamina_request_t& request, lamina_stream_t* /*stream*/,
                           lamina_block_t& out) {
    Record made{.heap = request.heap};
    if (const auto status = obtain(request, made)) return status;
    made.block.flags = request.flags;
    const std::lock_guard lock(mutex_);
    Record* record = nullptr;
    if (const auto status = guard([&] { record = records_.make(made); })) {
      give_back(made);
      return status;
    }
    live_.push(record);
    record->block.cookie = record;
    out = record->block;
    statistics_.allocated(out, false);
    statistics_.acquired(out.memory_type, record->held);
    return LAMINA_OK;
  }

  lamina_status_t free(const lamina_block_t& block, lamina_stream_t* stream) {
    if (const auto status = api().fence_wait(api().fence_mark(stream))) return status;
    auto* record = static_cast<Record*>(block.cookie);
    const Record freed = [&] {
      const std::lock_guard lock(mutex_);
      const Record copy = *record;
      live_.remove(record);
      records_.recycle(record);
      statistics_.freed(copy.block);
      statistics_.released(copy.block.memory_type, copy.held);
      return copy;
    }();
    return give_back(freed);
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
    static constexpr lamina_device_table_t kDevice = {
        sizeof(kDevice), slot<&HostDriver::query_info>, slot<&HostDriver::query_memory>};
    static constexpr lamina_transfer_table_t kTransfer = {
        sizeof(kTransfer), slot<&HostDriver::fill>, slot<&HostDriver::copy>,
        slot<&HostDriver::read>, slot<&HostDriver::write>};
    static constexpr lamina_walk_table_t kWalk = {sizeof(kWalk), slot<&HostDriver::walk>};
    if (is_capability<lamina_device_table_t>(id)) return {&kDevice, this};
    if (is_capability<lamina_transfer_table_t>(id)) return {&kTransfer, this};
    if (is_capability<lamina_walk_table_t>(id)) return {&kWalk, this};
    if (is_capability<lamina_streams_table_t>(id)) return streams_.capability();
    if (is_capability<lamina_virtual_memory_table_t>(id)) return pages_.capability();
    if (is_capability<lamina_sharing_table_t>(id)) return files_.capability();
    if (is_capability<lamina_faults_table_t>(id)) return faults_capability();
    return {};
  }

 private:
  enum class Origin : uint32_t { kPointer, kFile, kPage, kMapping, kMalloc };
  struct Record {
    lamina_block_t block;
    uint64_t held;
    uint32_t heap;
    Origin origin;
    Link<Record> link;
  };
  using Live = List<Record, &Record::link>;

  lamina_status_t obtain(const lamina_request_t& request, Record& out) {
    void* address = nullptr;
    if ((request.flags & LAMINA_REQUEST_PAGE) != 0) {
      out.origin = Origin::kPage;
      out.held = request.size;
      return pages_.allocate(request, out.block);
    }
    if ((request.flags & LAMINA_REQUEST_IMPORT) != 0) {
      const bool is_file = request.external->type == LAMINA_EXTERNAL_FD;
      out.origin = is_file ? Origin::kFile : Origin::kPointer;
      address =
          is_file ? files_.import(request) : reinterpret_cast<void*>(request.external->address);
    } else if (request.export_type != 0) {
      out.origin = Origin::kFile;
      out.held = align_up(request.size, system_page_size());
      address = files_.create(request);
    } else if (std::max(request.size, request.alignment) >= kSmallestMapping) {
      out.origin = Origin::kMapping;
      out.held = align_up(request.size, system_page_size());
      address = map_anonymous(out.held, request.alignment, PROT_READ | PROT_WRITE);
    } else {
      out.origin = Origin::kMalloc;
      out.held = align_up(request.size, request.alignment);
      address = std::aligned_alloc(request.alignment, out.held);
    }
    if (address == nullptr) return LAMINA_OUT_OF_MEMORY;
    out.block = block_at(address, request.size, kHeaps[request.heap].memory_type);
    return LAMINA_OK;
  }

  lamina_status_t give_back(const Record& record) {
    if (record.origin == Origin::kPage) return pages_.free(record.block);
    if (record.origin == Origin::kFile) files_.release(record.block);
    if (record.origin == Origin::kMapping) munmap(record.block.host_address, record.held);
    if (record.origin == Origin::kMalloc) std::free(record.block.host_address);
    return LAMINA_OK;
  }

  void query_info(lamina_device_info_t* out) { *out = {"CPU", "host", kDlpackCpu}; }

  lamina_status_t query_memory(uint64_t* out_free, uint64_t* out_total) {
    struct sysinfo system {};
    if (sysinfo(&system) != 0) return fail(LAMINA_DEVICE_ERROR, "sysinfo failed");
    *out_free = uint64_t{system.freeram} * system.mem_unit;
    *out_total = uint64_t{system.totalram} * system.mem_unit;
    return LAMINA_OK;
  }

  lamina_status_t fill(const lamina_span_t* target, uint32_t pattern, uint32_t pattern_size,
                       lamina_stream_t* stream) {
    streams_.run(stream, [data = address_of(*target), size = target->size, pattern, pattern_size] {
      if (pattern_size == 1)
        return static_cast<void>(std::memset(data, static_cast<uint8_t>(pattern), size));
      std::memcpy(data, &pattern, pattern_size);
      for (uint64_t done = pattern_size; done < size; done *= 2) {
        std::memcpy(data + done, data, std::min(done, size - done));
      }
    });
    return LAMINA_OK;
  }

  lamina_status_t copy(const lamina_span_t* source, const lamina_span_t* target,
                       lamina_stream_t* stream) {
    streams_.run(stream, [from = address_of(*source), to = address_of(*target),
                          size = target->size] { std::memmove(to, from, size); });
    return LAMINA_OK;
  }

  lamina_status_t read(const lamina_span_t* source, void* target) {
    std::memcpy(target, address_of(*source), source->size);
    return LAMINA_OK;
  }

  lamina_status_t write(const void* source, const lamina_span_t* target) {
    std::memcpy(address_of(*target), source, target->size);
    return LAMINA_OK;
  }

  void walk(void (*visit)(void*, const lamina_extent_t*), void* user) {
    const std::lock_guard lock(mutex_);
    for (const Record* record = live_.oldest(); record != nullptr; record = Live::newer(record)) {
      if ((record->block.flags & LAMINA_REQUEST_IMPORT) != 0) continue;
      const lamina_extent_t extent{record->block.device_address,
                                   slice(record->block.span, 0, record->held), LAMINA_EXTENT_LIVE,
                                   record->heap};
      visit(user, &extent);
    }
  }

  HostPages pages_;
  SharedFiles files_;
  std::mutex mutex_;
  RecordPool<Record> records_;
  Live live_;
  Statistics statistics_;
  HostStreams streams_;
};

}  // namespace
}  // namespace lamina::host

LAMINA_PLUGIN(lamina::describe<lamina::host::HostDriver>(LAMINA_PLUGIN_DRIVER, "host",
                                                         "ordinary memory, with the CPU as device"))
