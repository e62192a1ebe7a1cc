#include "gpu/pools.hpp"

#include <algorithm>
#include <lamina/plugin.hpp>

namespace lamina::gpu {
namespace {

// Keeps a native stream usable, if that can be promised.
class Pin {
 public:
  explicit Pin(lamina_stream_t* stream)
      : stream_(stream != LAMINA_HOST_STREAM && api().stream_pin(stream) != 0 ? stream : nullptr) {}
  Pin(const Pin&) = delete;
  Pin& operator=(const Pin&) = delete;
  ~Pin() {
    if (stream_ != nullptr) api().stream_unpin(stream_);
  }

  explicit operator bool() const { return stream_ != nullptr; }

 private:
  lamina_stream_t* stream_;
};

uint64_t excess(uint64_t bytes, uint64_t limit) { return bytes > limit ? bytes - limit : 0; }

}  // namespace

Pools::Pools(const lamina_create_info_t& info, const Runtime& runtime, Streams& streams,
             Ledger& ledger)
    : self_(info.self),
      memory_(info.host_allocator),
      runtime_(runtime),
      calls_(runtime.calls()),
      streams_(streams),
      ledger_(ledger),
      pools_(memory_),
      peers_(memory_) {}

Pools::~Pools() {
  if (pools_.empty()) return;
  const Scope scope(runtime_);
  streams_.synchronize_device();
  while (Record* record = postponed_) {
    postponed_ = record->next_queued;
    give_back(*record, streams_.queue(LAMINA_HOST_STREAM));
  }
  for (const Owned<Pool>& pool : pools_) runtime_.call(calls_.pool_destroy, pool->native);
}

lamina_capability_t Pools::capability() {
  static constexpr lamina_pools_table_t kTable = {sizeof(kTable), slot<&Pools::create_pool>,
                                                  slot<&Pools::release_pool>,
                                                  slot<&Pools::held_bytes>};
  return {runtime_.traits().pools ? &kTable : nullptr, this};
}

lamina_status_t Pools::create_pool(const lamina_pool_options_t* options, lamina_source_t** out) {
  if (options->heap != kDeviceHeap) {
    return fail(LAMINA_UNSUPPORTED, "only the device-local heap has pools, not heap ",
                options->heap);
  }
  if (capturing()) {
    return fail(LAMINA_FAILED_PRECONDITION, "a pool cannot be created during graph capture");
  }
  Owned<Pool> pool = make_owned<Pool>(memory_);
  pool->origin = Origin::kPool;
  pool->minimum_capacity = options->minimum_capacity;

  const Scope scope(runtime_);
  const std::lock_guard lock(mutex_);
  reserve_more(pools_);
  const PoolProperties properties = {.location = runtime_.location()};
  check(scope.call(calls_.pool_create, &pool->native, &properties));
  uint64_t threshold = options->release_threshold;
  lamina_status_t status =
      scope.call(calls_.pool_set_attribute, pool->native, kPoolReleaseThreshold, &threshold);
  const auto turn_off = [&](int policy) {
    int32_t off = 0;
    if (status != LAMINA_OK) return;
    status = scope.call(calls_.pool_set_attribute, pool->native, policy, &off);
  };
  // Otherwise the vendor may make the private stream, and so the host, wait for another stream.
  turn_off(kPoolAllowInternalDependencies);
  // HIP gives a stream's freed blocks to whichever waits for any event of it, however old.
  if (!runtime_.traits().pool_follows_events_soundly) turn_off(kPoolFollowEventDependencies);
  if (status == LAMINA_OK && !peers_.empty()) {
    status = scope.call(calls_.pool_set_access, pool->native, peers_.data(), peers_.size());
  }
  if (status != LAMINA_OK) {
    runtime_.call(calls_.pool_destroy, pool->native);
    return status;
  }
  *out = pools_.emplace_back(std::move(pool)).get();
  return LAMINA_OK;
}

lamina_status_t Pools::grant(const Access& access) {
  const std::lock_guard lock(mutex_);
  if (grants(peers_, access)) return LAMINA_OK;
  reserve_more(peers_);
  for (const Owned<Pool>& pool : pools_) {
    check(runtime_.call(calls_.pool_set_access, pool->native, &access, 1));
  }
  peers_.push_back(access);
  return LAMINA_OK;
}

void Pools::release_pool(lamina_source_t* source) {
  const Scope scope(runtime_);
  finish_postponed();
  const std::lock_guard lock(mutex_);
  Pool& pool = *static_cast<Pool*>(source);
  pool.released = true;
  destroy_if_unused(pool);
}

uint64_t Pools::held_bytes(lamina_source_t* source) {
  Pool& pool = *static_cast<Pool*>(source);
  const std::lock_guard lock(mutex_);
  if (!capturing()) {
    const Scope scope(runtime_);
    remeasure(pool);
  }
  return pool.reserved_bytes;
}

lamina_status_t Pools::allocate(Record& record, lamina_stream_t* stream, bool& out_hit) {
  record.home = stream;
  record.home_native = streams_.queue(stream);
  {
    const std::lock_guard lock(mutex_);
    check(give_back_passed());
    const uint64_t before = record.pool->reserved_bytes;
    const lamina_status_t status = take(record, record.home_native);
    remeasure(*record.pool);
    out_hit = record.pool->reserved_bytes <= before;
    if (status != LAMINA_OK) return status;
  }
  const lamina_status_t status = streams_.finish(stream);
  if (status != LAMINA_OK) {
    const std::lock_guard lock(mutex_);
    runtime_.call(calls_.pool_free, record.vendor_handle, record.home_native);
    record.pool->used_bytes -= record.whole.span.size;
  }
  return status;
}

lamina_status_t Pools::take(Record& record, void* queue) {
  Pool& pool = *record.pool;
  const uint64_t size = record.whole.span.size;
  // A HIP pool that fails to grow may keep all of the device's free memory, so ask first.
  if (size > excess(pool.reserved_bytes, pool.used_bytes)) {
    size_t free_bytes = 0;
    size_t total_bytes = 0;
    check(runtime_.call(calls_.memory_info, &free_bytes, &total_bytes));
    if (size > free_bytes) return LAMINA_OUT_OF_MEMORY;
  }
  const lamina_status_t status =
      runtime_.call(calls_.pool_allocate, &record.vendor_handle, size, pool.native, queue);
  if (status == LAMINA_OK) {
    pool.used_bytes += size;
  } else if (calls_.pool_trim(pool.native, pool.minimum_capacity) != kSuccess) {
    runtime_.clear_error();
  }
  return status;
}

// HIP hands a freed block straight back to the stream that allocated it, wherever it was freed. So
// the free goes to that stream, behind a wait; failing that, it is made only once the block is
// idle.
lamina_status_t Pools::free(Record& record, lamina_stream_t* stream) {
  const Scope scope(runtime_);
  const Pin home_pin(record.home);
  // The stream object may have been given to another stream since.
  const bool at_home = home_pin && streams_.queue(record.home) == record.home_native;
  lamina_status_t status = LAMINA_OK;
  if (stream != LAMINA_HOST_STREAM && !(at_home && stream == record.home)) {
    record.last_use = api().fence_mark(stream);
    const bool ordered = at_home && api().fence_order(record.last_use, record.home) == LAMINA_OK;
    if (!ordered && !Pin(stream)) status = api().fence_wait(record.last_use);
    if (!ordered && api().fence_precedes(record.last_use, LAMINA_HOST_STREAM) == 0) {
      const std::lock_guard lock(mutex_);
      *std::exchange(postponed_end_, &record.next_queued) = &record;
      if (status == LAMINA_NOT_READY) return LAMINA_OK;
      return status == LAMINA_OK ? give_back_passed() : status;
    }
  }
  const std::lock_guard lock(mutex_);
  return give_back(record, at_home ? record.home_native : streams_.queue(LAMINA_HOST_STREAM));
}

lamina_status_t Pools::give_back(Record& record, void* queue) {
  Pool& pool = *record.pool;
  const lamina_status_t status = runtime_.call(calls_.pool_free, record.vendor_handle, queue);
  pool.used_bytes -= record.whole.span.size;
  ledger_.recycle(&record);
  destroy_if_unused(pool);
  return status;
}

lamina_status_t Pools::give_back_passed() {
  lamina_status_t status = LAMINA_OK;
  while (postponed_ != nullptr &&
         api().fence_order(postponed_->last_use, LAMINA_HOST_STREAM) == LAMINA_OK) {
    Record& record = *std::exchange(postponed_, postponed_->next_queued);
    if (postponed_ == nullptr) postponed_end_ = &postponed_;
    keep_first(status, give_back(record, streams_.queue(LAMINA_HOST_STREAM)));
  }
  return status;
}

lamina_status_t Pools::finish_postponed() {
  for (std::unique_lock lock(mutex_); postponed_ != nullptr;) {
    const lamina_fence_t fence = postponed_->last_use;
    lock.unlock();
    lamina_status_t status = api().fence_wait(fence);
    lock.lock();
    keep_first(status, give_back_passed());
    if (status != LAMINA_OK) return status;
  }
  return LAMINA_OK;
}

void Pools::destroy_if_unused(Pool& pool) {
  if (!pool.released || pool.used_bytes != 0) return;
  runtime_.call(calls_.pool_destroy, pool.native);
  std::erase_if(pools_, [&](const Owned<Pool>& other) { return other.get() == &pool; });
  measure_all();
}

lamina_status_t Pools::trim(uint64_t target_bytes) {
  const auto spare = [](const Owned<Pool>& pool) {
    const uint64_t minimum = pool->released ? 0 : pool->minimum_capacity;
    return excess(pool->reserved_bytes, std::max(pool->used_bytes, minimum));
  };
  if (!runtime_.traits().pools || capturing()) return LAMINA_OK;
  const Scope scope(runtime_);
  check(scope.status());
  check(finish_postponed());

  std::unique_lock lock(mutex_);
  measure_all();
  if (ledger_.held_bytes() <= target_bytes || std::none_of(pools_.begin(), pools_.end(), spare)) {
    return LAMINA_OK;
  }
  // A pool keeps a block until the host has seen its free complete.
  lock.unlock();
  check(streams_.synchronize_device());
  lock.lock();
  measure_all();

  lamina_status_t status = LAMINA_OK;
  for (const Owned<Pool>& pool : pools_) {
    const uint64_t surplus = std::min(spare(pool), excess(ledger_.held_bytes(), target_bytes));
    if (surplus == 0) continue;
    uint64_t keep = pool->reserved_bytes - surplus;
    if (runtime_.traits().pool_trim_counts_idle_bytes) {
      // The vendor's own count, since it may serve a small request with a large block.
      keep = excess(keep, attribute(*pool, kPoolUsedBytes, pool->used_bytes));
    }
    keep_first(status, runtime_.call(calls_.pool_trim, pool->native, keep));
    measure_all();
  }
  return status;
}

void Pools::refresh() {
  const std::lock_guard lock(mutex_);
  if (pools_.empty() || capturing()) return;
  const Scope scope(runtime_);
  measure_all();
}

uint64_t Pools::attribute(const Pool& pool, int which, uint64_t fallback) const {
  uint64_t bytes = fallback;
  if (calls_.pool_get_attribute(pool.native, which, &bytes) != kSuccess) runtime_.clear_error();
  return bytes;
}

void Pools::measure(Pool& pool) {
  pool.reserved_bytes =
      std::max(attribute(pool, kPoolReservedBytes, pool.reserved_bytes), pool.used_bytes);
}

void Pools::remeasure(Pool& pool) {
  const uint64_t before = pool.reserved_bytes;
  measure(pool);
  if (pool.reserved_bytes != before) measure_all();
}

// All at once, so that a peak never adds one pool's new size to another's stale one.
void Pools::measure_all() {
  uint64_t total = 0;
  for (const Owned<Pool>& pool : pools_) {
    measure(*pool);
    total += pool->reserved_bytes;
  }
  ledger_.set_pool_bytes(total);
}

}  // namespace lamina::gpu
