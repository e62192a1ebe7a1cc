// The `mempool` layer: sends requests for device memory to the vendor's stream-ordered pools.
#include <algorithm>
#include <array>
#include <atomic>
#include <lamina/lock.hpp>
#include <lamina/plugin.hpp>
#include <lamina/statistics.hpp>
#include <memory>
#include <mutex>

namespace lamina {
namespace {

using Pools = Capability<lamina_pools_table_t>;

struct ReleasePool {
  void operator()(lamina_source_t* source) const { pools->release_pool(pools.context, source); }
  Pools pools;
};

struct Pool {
  std::unique_ptr<lamina_source_t, ReleasePool> source;
  bool bounded = false;
  uint64_t live_bytes = 0;
  std::atomic<uint64_t> held_bytes = 0;  // as counted in the statistics
};

struct Reserved {
  uint64_t device_local;
  uint64_t other;
};

struct Record {
  void* upstream_cookie;
  Pool* pool;  // NULL for a block that no pool of this layer served
};

lamina_pool_options_t read_pool_options(const Options& options, std::string_view prefix) {
  const std::string least = concat(prefix, "minimum_capacity");
  const std::string most = concat(prefix, "maximum_capacity");
  const lamina_pool_options_t pool = {
      .struct_size = sizeof(pool),
      .release_threshold = options.size(concat(prefix, "release_threshold"), UINT64_MAX),
      .minimum_capacity = options.size(least, 0),
      .maximum_capacity = options.size(most, 0)};
  if (options.text(most) && pool.maximum_capacity < std::max<uint64_t>(pool.minimum_capacity, 1)) {
    throw Error(LAMINA_INVALID_ARGUMENT, "option '", most, "' must be above 0, and at least '",
                least, "'");
  }
  return pool;
}

class Mempool {
 public:
  explicit Mempool(const lamina_create_info_t& info)
      : self_(info.self),
        upstream_(info),
        vendor_(upstream_.capability<lamina_pools_table_t>()),
        records_(info.host_allocator) {
    const Options options(info);
    const auto device_local = read_pool_options(options, "");
    const auto other = read_pool_options(options, "other_");

    if (!vendor_ || !find_heap(info.host_allocator)) {
      api().note_fallback(self_, "no pools: every request goes upstream");
    } else if (!create(device_local_, device_local) || !create(other_, other)) {
      const std::string note =
          concat("no pools (", api().last_error(), "): every request goes upstream");
      device_local_.source.reset();
      api().note_fallback(self_, note.c_str());
    }
  }

  lamina_status_t allocate(const lamina_request_t& request, lamina_stream_t* stream,
                           lamina_block_t& out) {
    Record* record = make_record();
    Pool* pool = pool_for(request);
    lamina_status_t status = LAMINA_OK;
    if (pool != nullptr) {
      lamina_request_t pooled = request;
      pooled.source = pool->source.get();
      status = upstream_.allocate(pooled, stream, out);
      // Pools have been seen to run out where plain memory does not. But plain memory beside a
      // full pool would defeat its bound.
      if (status != LAMINA_OK && !(status == LAMINA_OUT_OF_MEMORY && pool->bounded)) pool = nullptr;
    }
    if (pool == nullptr) status = upstream_.allocate(request, stream, out);
    const Reserved reserved = measure(pool);

    const std::lock_guard lock(lock_);
    if (status != LAMINA_OK) {
      records_.recycle(record);
      return status;
    }
    *record = {std::exchange(out.cookie, record), pool};
    const uint64_t before = pool != nullptr ? pool->held_bytes.load() : 0;
    if (pool != nullptr) pool->live_bytes += request.size;
    count_held(reserved);
    if (pool == nullptr) statistics_.acquired(out);
    statistics_.allocated(out, pool != nullptr && pool->held_bytes <= before);
    return LAMINA_OK;
  }

  lamina_status_t free(const lamina_block_t& block, lamina_stream_t* stream) {
    auto* record = static_cast<Record*>(block.cookie);
    lamina_block_t original = block;
    original.cookie = record->upstream_cookie;
    {
      const std::lock_guard lock(lock_);
      statistics_.freed(block);
      if (record->pool != nullptr) {
        record->pool->live_bytes -= block.span.size;
      } else {
        statistics_.released(block);
      }
      records_.recycle(record);
    }
    return upstream_.free(original, stream);
  }

  void query_statistics(uint32_t flags, lamina_statistics_t& out) {
    const Reserved reserved = measure(nullptr);
    const std::lock_guard lock(lock_);
    count_held(reserved);
    statistics_.query(flags, out);
  }

  lamina_capability_t query_capability(const char* id) {
    // A vendor's pool gives a freed block to any stream that it sees fit.
    if (is_capability<lamina_grace_table_t>(id)) return {};
    return upstream_.query_capability(id);
  }

 private:
  // A pool's memory has no host address, so it can stand only for such a heap.
  bool find_heap(HostMemory memory) {
    const auto heaps = upstream_.heaps(memory);
    const auto found = std::find_if(heaps.begin(), heaps.end(), [](const lamina_heap_t& heap) {
      return has_all(heap.memory_type, LAMINA_MEMORY_DEVICE_LOCAL) &&
             !has_all(heap.memory_type, LAMINA_MEMORY_HOST_VISIBLE);
    });
    heap_ = static_cast<uint32_t>(found - heaps.begin());
    return found != heaps.end();
  }

  bool create(Pool& pool, lamina_pool_options_t options) {
    options.heap = heap_;
    pool.bounded = options.maximum_capacity != 0;
    lamina_source_t* source = nullptr;
    const lamina_status_t status = vendor_->create_pool(vendor_.context, &options, &source);
    if (status == LAMINA_OUT_OF_HOST_MEMORY) check(status);
    if (status == LAMINA_OK) pool.source = {source, ReleasePool{vendor_}};
    return status == LAMINA_OK;
  }

  Pool* pool_for(const lamina_request_t& request) {
    if (!device_local_.source || request.heap != heap_ || request.flags != 0 ||
        request.source != nullptr || api().is_capturing(self_) != 0) {
      return nullptr;
    }
    const bool only_visible = has_all(request.memory_type, LAMINA_MEMORY_DEVICE_VISIBLE) &&
                              !has_all(request.memory_type, LAMINA_MEMORY_DEVICE_LOCAL);
    return only_visible ? &other_ : &device_local_;
  }

  Record* make_record() {
    const std::lock_guard lock(lock_);
    return records_.make();
  }

  // Pools shrink unannounced, so a true peak needs both at once. An empty one stays so until used.
  Reserved measure(const Pool* used) const {
    const auto reserved = [&](const Pool& pool) {
      const bool empty = &pool != used && pool.held_bytes == 0;
      return empty ? 0 : vendor_->held_bytes(vendor_.context, pool.source.get());
    };
    return {reserved(device_local_), reserved(other_)};
  }

  // `reserved` was read outside the lock, so other threads' blocks may be missing from it.
  void count_held(const Reserved& reserved) {
    const auto total = [&] { return device_local_.held_bytes + other_.held_bytes; };
    statistics_.released(LAMINA_MEMORY_DEVICE_LOCAL, total());
    device_local_.held_bytes = std::max(reserved.device_local, device_local_.live_bytes);
    other_.held_bytes = std::max(reserved.other, other_.live_bytes);
    statistics_.acquired(LAMINA_MEMORY_DEVICE_LOCAL, total());
  }

  const lamina_allocator_t* self_;
  Upstream upstream_;
  Pools vendor_;
  uint32_t heap_ = 0;

  SpinLock lock_;
  RecordPool<Record> records_;
  Statistics statistics_;
  Pool device_local_;
  Pool other_;
};

constexpr std::array kOptions = {
    lamina_option_help_t{"release_threshold", "SIZE",
                         "what the device-local pool may keep at a synchronisation (default all)"},
    lamina_option_help_t{"minimum_capacity", "SIZE",
                         "what trim leaves in the device-local pool (default 0)"},
    lamina_option_help_t{"maximum_capacity", "SIZE",
                         "what the device-local pool may reserve (default no bound)"},
    lamina_option_help_t{"other_release_threshold", "SIZE",
                         "what the other pool may keep at a synchronisation (default all)"},
    lamina_option_help_t{"other_minimum_capacity", "SIZE",
                         "what trim leaves in the other pool (default 0)"},
    lamina_option_help_t{"other_maximum_capacity", "SIZE",
                         "what the other pool may reserve (default no bound)"},
};

}  // namespace
}  // namespace lamina

LAMINA_PLUGIN(lamina::describe<lamina::Mempool>(LAMINA_PLUGIN_LAYER, "mempool",
                                                "the vendor's own stream-ordered pools",
                                                lamina::kOptions))
