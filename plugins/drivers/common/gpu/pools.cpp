#include "gpu/pools.hpp"

#include <algorithm>
#include <lamina/guards.hpp>
#include <lamina/plugin.hpp>

namespace lamina::gpu {
namespace {

// What a pool of either vendor maps at a time, where it maps pages.
constexpr uint64_t kGrowthStep = 32 * kMiB;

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
  if (LAMINA_HAS_FIELD(lamina_pool_options_t, options, maximum_capacity)) {
    pool->maximum_capacity = options->maximum_capacity;
  }

  const Scope scope(runtime_);
  const std::lock_guard lock(mutex_);
  reserve_more(pools_);
  const PoolProperties properties = {
      .handle_types = runtime_.traits().pools_must_be_exportable ? kHandleDescriptor : 0,
      .location = runtime_.location()};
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
  api().await_frees(self_);
  const Scope scope(runtime_);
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

lamina_status_t Pools::allocate(Pool& pool, lamina_stream_t* stream, Record& record,
                                bool& out_hit) {
  const uint64_t size = record.whole.span.size;
  auto& pooled = record.backing.emplace<PoolBacking>(
      PoolBacking{.pool = &pool, .home = stream, .home_native = streams_.queue(stream)});
  check(api().collect_frees(self_, LAMINA_HOST_STREAM));
  {
    const std::lock_guard lock(mutex_);
    lamina_status_t status = make_room(pool, size);
    const uint64_t before = pool.reserved_bytes;
    if (status == LAMINA_OK) status = take(pooled, size);
    remeasure(pool);
    out_hit = pool.reserved_bytes <= before;
    if (status != LAMINA_OK) return status;
  }
  record.whole.device_address = to_address(pooled.pointer);
  const lamina_status_t status = streams_.finish(stream);
  if (status != LAMINA_OK) {
    const std::lock_guard lock(mutex_);
    runtime_.call(calls_.pool_free, pooled.pointer, pooled.home_native);
    pool.used_bytes -= size;
  }
  return status;
}

// HIP compares its own bound with the pool's peak, and no vendor says whether a request will fit in
// idle memory. So the pool must have room to grow by all of it, in whole steps.
lamina_status_t Pools::make_room(Pool& pool, uint64_t size) {
  const uint64_t most = pool.maximum_capacity;
  if (most == 0) return LAMINA_OK;
  if (size > excess(most, pool.used_bytes)) return LAMINA_OUT_OF_MEMORY;
  const uint64_t keep = most + kGrowthStep - align_up(size, kGrowthStep);
  if (pool.reserved_bytes > keep) check(shrink(pool, keep));
  // What is left may be waiting for its stream, and the loader's trim waits for that.
  return pool.reserved_bytes <= keep ? LAMINA_OK : LAMINA_OUT_OF_MEMORY;
}

lamina_status_t Pools::take(PoolBacking& pooled, uint64_t size) {
  Pool& pool = *pooled.pool;
  // A HIP pool that fails to grow may keep all of the device's free memory, so ask first.
  if (size > excess(pool.reserved_bytes, pool.used_bytes) && !runtime_.may_have_room(size)) {
    return LAMINA_OUT_OF_MEMORY;
  }
  const lamina_status_t status =
      runtime_.call(calls_.pool_allocate, &pooled.pointer, size, pool.native, pooled.home_native);
  if (status == LAMINA_OK) {
    pool.used_bytes += size;
  } else if (calls_.pool_trim(pool.native, pool.minimum_capacity) != kSuccess) {
    runtime_.clear_error();
  }
  return status;
}

lamina_status_t Pools::shrink(Pool& pool, uint64_t keep) {
  if (runtime_.traits().pool_trim_counts_idle_bytes) {
    // The vendor's own count, since it may serve a small request with a large block.
    keep = excess(keep, attribute(pool, kPoolUsedBytes, pool.used_bytes));
  }
  const lamina_status_t status = runtime_.call(calls_.pool_trim, pool.native, keep);
  measure_all();
  return status;
}

// HIP hands a freed block straight back to the stream that allocated it, wherever it was freed. So
// the free goes to that stream, behind a wait. Failing that, it is delayed until the block is idle.
lamina_status_t Pools::free(Record& record, lamina_stream_t* stream) {
  const auto& pooled = std::get<PoolBacking>(record.backing);
  const lamina_fence_t last_use = api().fence_mark(stream);
  {
    const StreamPin pin(pooled.home);
    // The stream object may have been given to another stream since.
    if (pin && streams_.queue(pooled.home) == pooled.home_native &&
        api().fence_order(last_use, pooled.home) == LAMINA_OK) {
      return give_back(record, pooled.home_native);
    }
  }
  const lamina_delayed_free_t delayed = {.fence = last_use,
                                         .size = record.whole.span.size,
                                         .complete = slot<&Pools::complete_free>,
                                         .context = this,
                                         .cookie = &record};
  return api().delay_free(self_, &delayed);
}

lamina_status_t Pools::complete_free(void* record, lamina_stream_t* stream) {
  return give_back(*static_cast<Record*>(record), streams_.queue(stream));
}

lamina_status_t Pools::give_back(Record& record, void* queue) {
  const auto& pooled = std::get<PoolBacking>(record.backing);
  Pool& pool = *pooled.pool;
  const Scope scope(runtime_);
  const std::lock_guard lock(mutex_);
  const lamina_status_t status = runtime_.call(calls_.pool_free, pooled.pointer, queue);
  pool.used_bytes -= record.whole.span.size;
  ledger_.recycle(&record);
  destroy_if_unused(pool);
  return status;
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
    if (surplus != 0) keep_first(status, shrink(*pool, pool->reserved_bytes - surplus));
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
