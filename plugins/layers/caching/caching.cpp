// The `caching` layer: reuses whole freed blocks. No lock is held across a call to the upstream or
// to the device.
#include <array>
#include <lamina/lock.hpp>
#include <lamina/plugin.hpp>
#include <lamina/statistics.hpp>
#include <mutex>

#include "pool.hpp"
#include "pool_spec.hpp"

namespace lamina::caching {
namespace {

// The oldest fence on each of the first few streams that have a block to offer.
class BusyStreams {
 public:
  // Returns whether there is no room for more.
  bool add(lamina_fence_t fence) {
    for (const lamina_fence_t& known : fences()) {
      if (known.stream == fence.stream) return false;
    }
    fences_[count_++] = fence;
    return count_ == fences_.size();
  }
  std::span<const lamina_fence_t> fences() const { return {fences_.data(), count_}; }

 private:
  std::array<lamina_fence_t, 8> fences_{};
  size_t count_ = 0;
};

class Caching {
 public:
  explicit Caching(const lamina_create_info_t& info)
      : self_(info.self),
        upstream_(info),
        pools_(info.host_allocator),
        records_(info.host_allocator) {
    const Vector<PoolSpec> specs = read_pool_specs(info);
    pools_.reserve(specs.size());
    for (const PoolSpec& spec : specs) pools_.emplace_back(spec, info.host_allocator);
  }
  Caching(const Caching&) = delete;
  Caching& operator=(const Caching&) = delete;
  ~Caching() { trim(0); }

  lamina_status_t allocate(const lamina_request_t& request, lamina_stream_t* stream,
                           lamina_block_t& out) {
    Pool* pool = pool_for(request);
    if (pool != nullptr && (reuse_ready(*pool, request, stream, out) ||
                            reuse_busy(*pool, request, stream, out))) [[likely]] {
      return LAMINA_OK;
    }
    return allocate_new(pool, request, stream, out);
  }

  lamina_status_t free(const lamina_block_t& block, lamina_stream_t* stream) {
    auto* record = static_cast<Record*>(block.cookie);
    if (record->shelf == nullptr) return free_uncached(record, stream);
    Pool& pool = *record->shelf->pool;
    const lamina_fence_t fence = api().fence_mark(stream);
    {
      const std::lock_guard lock(lock_);
      if (record->freed_at != 0) [[unlikely]] {
        return api().fail(LAMINA_INVALID_ARGUMENT,
                          "a block was freed twice; add the 'debug' layer to see whose it is");
      }
      record->fence = fence;
      record->freed_at = ++clock_;
      pool.put(record);
      statistics_.freed(block);
      if (!pool.overfull()) [[likely]]
        return LAMINA_OK;
    }
    return evict([&] { return pool.overfull() ? pool.oldest() : nullptr; });
  }

  lamina_status_t trim(uint64_t target_bytes) {
    std::unique_lock lock(lock_);
    uint64_t left = held_count_;  // a bound, because other threads may keep freeing
    lock.unlock();
    return evict(
        [&] { return left-- > 0 && statistics_.held_bytes() > target_bytes ? oldest() : nullptr; });
  }

  void query_statistics(uint32_t flags, lamina_statistics_t& out) {
    const std::lock_guard lock(lock_);
    statistics_.query(flags, out);
  }

  lamina_capability_t query_capability(const char* id) {
    static constexpr lamina_walk_table_t kWalk{sizeof(kWalk), slot<&Caching::walk>};
    if (is_capability<lamina_walk_table_t>(id)) return {&kWalk, this};
    // A cached block changes streams as soon as its own stream has finished with it.
    if (is_capability<lamina_grace_table_t>(id)) return {};
    return upstream_.query_capability(id);
  }

 private:
  using Held = List<Record, &Record::held>;

  // Null for a request that passes the cache by.
  Pool* pool_for(const lamina_request_t& request) {
    if (request.flags != 0) return nullptr;
    for (Pool& pool : pools_) {
      if (pool.spec().heap == request.heap && request.size <= pool.spec().largest_block) {
        return pool.can_hold(request.size) ? &pool : nullptr;
      }
    }
    return nullptr;
  }

  // Takes a block that `stream` is already known to be ordered after.
  bool reuse_ready(Pool& pool, const lamina_request_t& request, lamina_stream_t* stream,
                   lamina_block_t& out) {
    const std::lock_guard lock(lock_);
    Record* record = pool.find<Pool::Order::kNewestFirst>(request, [&](const Record& idle) {
      return idle.fence.stream == stream || api().fence_precedes(idle.fence, stream) != 0;
    });
    if (record == nullptr) return false;
    pool.take(record);
    record->freed_at = 0;
    out = record->block;
    out.span.size = request.size;
    out.cookie = record;
    statistics_.allocated(out, /*hit=*/true);
    return true;
  }

  // Takes a block from another stream: one that has finished, or else behind a device-side wait.
  [[gnu::noinline]] bool reuse_busy(Pool& pool, const lamina_request_t& request,
                                    lamina_stream_t* stream, lamina_block_t& out) {
    BusyStreams busy;
    {
      const std::lock_guard lock(lock_);
      pool.find<Pool::Order::kOldestFirst>(
          request, [&](const Record& idle) { return busy.add(idle.fence); });
    }
    const auto reuse_after_ordering = [&](lamina_stream_t* waiter) {
      return std::any_of(busy.fences().begin(), busy.fences().end(), [&](lamina_fence_t fence) {
        return api().fence_order(fence, waiter) == LAMINA_OK &&
               reuse_ready(pool, request, stream, out);
      });
    };
    return reuse_after_ordering(LAMINA_HOST_STREAM) ||
           (stream != LAMINA_HOST_STREAM && reuse_after_ordering(stream));
  }

  [[gnu::noinline]] lamina_status_t allocate_new(Pool* pool, const lamina_request_t& request,
                                                 lamina_stream_t* stream, lamina_block_t& out) {
    if (pool != nullptr) {
      // The room that the block will need once it is freed is made now, to keep the peak down.
      const lamina_status_t status =
          evict([&] { return pool->has_room_for(request.size) ? nullptr : pool->oldest(); });
      if (status != LAMINA_OK) return status;
    } else if ((request.flags & LAMINA_REQUEST_PLACED) != 0) {
      // To the upstream, a place that is idle here is still in use.
      if (const lamina_status_t status = trim(0)) return status;
    }
    Record* record = open_record(pool, request);
    const lamina_status_t status = upstream_.allocate(request, stream, record->block);

    const std::lock_guard lock(lock_);
    if (status != LAMINA_OK) {
      close_record(record);
      return status;
    }
    held_.push(record);
    ++held_count_;
    out = record->block;
    out.cookie = record;
    statistics_.acquired(out);
    statistics_.allocated(out, /*hit=*/false);
    return LAMINA_OK;
  }

  [[gnu::noinline]] lamina_status_t free_uncached(Record* record, lamina_stream_t* stream) {
    std::unique_lock lock(lock_);
    statistics_.freed(record->block);
    const lamina_block_t block = forget(record);
    lock.unlock();
    return upstream_.free(block, stream);
  }

  // Gives idle blocks back until `choose`, which runs under the lock, names none. A capture keeps
  // them all, so the limits hold again from the first miss or free after it.
  template <class Choose>
  [[gnu::noinline]] lamina_status_t evict(const Choose& choose) {
    lamina_status_t status = LAMINA_OK;
    while (api().is_capturing(self_) == 0) {
      std::unique_lock lock(lock_);
      Record* record = choose();
      if (record == nullptr) break;
      record->shelf->pool->take(record);
      const lamina_fence_t fence = record->fence;
      const lamina_block_t block = forget(record);
      lock.unlock();
      const bool finished = api().fence_precedes(fence, LAMINA_HOST_STREAM) != 0;
      keep_first(status, upstream_.free(block, finished ? LAMINA_HOST_STREAM : fence.stream));
    }
    return status;
  }

  Record* oldest() const {
    Record* found = nullptr;
    for (const Pool& pool : pools_) {
      Record* record = pool.oldest();
      if (record != nullptr && (found == nullptr || record->freed_at < found->freed_at)) {
        found = record;
      }
    }
    return found;
  }

  // The record is made first, so that a lack of host memory leaves no block to give back.
  Record* open_record(Pool* pool, const lamina_request_t& request) {
    const std::lock_guard lock(lock_);
    Record* record = records_.make();
    record->heap = request.heap;
    try {
      if (pool != nullptr) record->shelf = pool->join_shelf(request);
    } catch (...) {
      records_.recycle(record);
      throw;
    }
    return record;
  }

  void close_record(Record* record) {
    if (record->shelf != nullptr) record->shelf->pool->leave_shelf(record->shelf);
    records_.recycle(record);
  }

  // Returns the upstream's block, for the caller to free once it has dropped the lock.
  lamina_block_t forget(Record* record) {
    const lamina_block_t block = record->block;
    statistics_.released(block);
    held_.remove(record);
    --held_count_;
    close_record(record);
    return block;
  }

  void walk(void (*visit)(void* user, const lamina_extent_t* extent), void* user) {
    const std::lock_guard lock(lock_);
    for (const Record* record = held_.oldest(); record != nullptr; record = Held::newer(record)) {
      if ((record->block.flags & LAMINA_REQUEST_IMPORT) != 0) continue;
      const bool idle = record->freed_at != 0;
      const lamina_extent_t extent{.device_address = record->block.device_address,
                                   .span = record->block.span,
                                   .state = idle ? LAMINA_EXTENT_FREE : LAMINA_EXTENT_LIVE,
                                   .heap = record->heap,
                                   .stream = idle ? record->fence.stream : nullptr};
      visit(user, &extent);
    }
  }

  const lamina_allocator_t* self_;
  Upstream upstream_;
  SpinLock lock_;  // guards the pools' contents and all that follows
  Vector<Pool> pools_;
  RecordPool<Record> records_;
  Held held_;
  uint64_t held_count_ = 0;
  uint64_t clock_ = 0;
  Statistics statistics_;
};

constexpr std::array kOptions = {
    lamina_option_help_t{
        "TYPE[;USAGE]", "LARGEST[;CAPACITY[;ENTRIES]]",
        "a pool on the first heap with those flags: its largest block, idle bytes and idle blocks "
        "(default: a pool on each heap, with no byte limits and 64 entries)"},
};

}  // namespace
}  // namespace lamina::caching

LAMINA_PLUGIN(lamina::describe<lamina::caching::Caching>(
    LAMINA_PLUGIN_LAYER, "caching", "reuses whole freed blocks, within limits per heap",
    lamina::caching::kOptions, LAMINA_PLUGIN_ANY_KEYS))
