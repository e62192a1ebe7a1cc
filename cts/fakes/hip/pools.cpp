// HIP's stream-ordered pools.
#include "pools.hpp"

#include "capture.hpp"
#include "memory.hpp"
#include "scheduler.hpp"

namespace lamina::sim {
namespace {

void require_pools() { require(has_pools(), "the device has no pools", hipErrorNotSupported); }

std::shared_ptr<Pool> find_pool(hipMemPool_t pool) {
  require_pools();
  if (state().config.version >= kRocm7) require_no_capture();
  return state().pools.get(pool);
}

void require_pool_may_change() {
  require_pools();
  if (state().config.version >= kRocm7 && !state().captures.empty()) {
    require_no_capture();
    require(false, "refused during any capture, even to a relaxed thread",
            hipErrorStreamCaptureUnsupported);
  }
}

std::shared_ptr<Pool> make_pool(int device, bool exportable) {
  auto pool = std::make_shared<Pool>();
  pool->device = device;
  if (state().config.version >= kRocm72 && !exportable) pool->heap.emplace(device);
  return pool;
}

uint64_t reserved_bytes(const Pool& pool) {
  return pool.heap ? pool.heap->reserved_bytes() : pool.used_bytes + pool.idle_bytes;
}

void erase_block(Pool& pool, uint64_t address) {
  if (pool.heap) pool.heap->remove(state().regions.at(address).heap_offset);
  state().regions.erase(address);
}

hipMemPool_t default_pool(int device) {
  hipMemPool_t& handle = state().devices.at(device).default_pool;
  if (handle == nullptr) {
    auto pool = make_pool(device, false);
    pool->serial = Resource::kExcused;
    handle = state().pools.add(std::move(pool));
  }
  return handle;
}

// Counts idle bytes only, and skips blocks whose free has not run. A heap takes all of its blocks
// back, and keeps the bytes itself.
void release_idle(Pool& pool, uint64_t bytes_to_keep) {
  for (auto block = pool.idle.begin();
       block != pool.idle.end() && (pool.heap || pool.idle_bytes > bytes_to_keep);) {
    if (!block->second.freed.passed()) {
      ++block;
      continue;
    }
    pool.idle_bytes -= block->first;
    erase_block(pool, block->second.address);
    block = pool.idle.erase(block);
  }
  if (pool.heap) pool.heap->trim(bytes_to_keep);
}

// For a destroyed pool. Queued work keeps the memory that it uses until it has run.
void drop_idle(Pool& pool) {
  for (const auto& entry : pool.idle) erase_block(pool, entry.second.address);
  pool.idle.clear();
  pool.idle_bytes = 0;
}

void wait_for_frees(const Pool& pool) {
  std::vector<Point> frees;
  frees.reserve(pool.idle.size());
  for (const auto& entry : pool.idle) frees.push_back(entry.second.freed);
  for (const Point& point : frees) wait_for(point);
}

void make_idle(Pool& pool, Region& region, const Point& freed) {
  pool.idle.emplace(region.size,
                    IdleBlock{region.address, freed, {region.ready.stream, freed.stream}});
  pool.idle_bytes += region.size;
  region.kind = RegionKind::kIdle;
  region.serial = Resource::kExcused;
  region.pool = nullptr;
}

// Blocks are never split, and from 7.2 serve no request that is over an eighth smaller. The
// allocating stream gets one back at once, even if the free is still queued on another: a race that
// HIP has too.
Region* reuse_idle(Pool& pool, uint64_t size, const std::shared_ptr<Stream>& stream) {
  for (auto entry = pool.idle.lower_bound(size); entry != pool.idle.end(); ++entry) {
    if (state().config.version >= kRocm72 && entry->first > size + size / 8) break;
    const IdleBlock& block = entry->second;
    if (!block.freed.passed() && !block.safe_streams.contains(stream)) continue;
    Region& region = state().regions.at(block.address);
    region.last_freed = block.freed;
    pool.idle_bytes -= region.size;
    pool.idle.erase(entry);
    return &region;
  }
  return nullptr;
}

// A pool gives up no idle block to make room for a new one.
Region* grow(Pool& pool, uint64_t size) {
  const auto exceeds = [&](uint64_t held, uint64_t most) {
    return size > most || held > most - size;
  };
  if (pool.max_size != 0 && exceeds(pool.reserved_high, pool.max_size)) return nullptr;
  if (has_fault(kPoolStopsAtHalf) &&
      exceeds(pool.idle_bytes + pool.used_bytes, state().config.device_bytes / 2)) {
    return nullptr;
  }
  if (!pool.heap) return allocate_device_memory(size, pool.device);
  const std::optional<uint64_t> offset = pool.heap->place(size);
  Region* region =
      offset ? place_region(RegionKind::kPool, size, state().config.alignment, pool.device)
             : nullptr;
  if (region == nullptr) return nullptr;
  region->memory = std::make_shared<Memory>(pool.device, Store(size));
  region->heap_offset = *offset;
  return region;
}

hipError_t allocate_async(void** pointer, uint64_t size, hipMemPool_t handle,
                          const std::shared_ptr<Stream>& stream) {
  require_pools();
  void*& out = output(pointer);
  const std::shared_ptr<Pool> pool = state().pools.get(handle);
  require(pool->device == stream->device, "the pool and the stream are of different devices");
  if (size == 0) {
    out = nullptr;
    return hipSuccess;
  }
  const Graph* graph = capturing_graph(stream);
  Region* region = graph != nullptr ? allocate_device_memory(size, pool->device)
                                    : reuse_idle(*pool, size, stream);
  if (region == nullptr && graph == nullptr) region = grow(*pool, size);
  if (region == nullptr) return hipErrorOutOfMemory;
  out = pointer_to(region->address);
  region->graph = graph;
  if (graph != nullptr) return hipSuccess;
  region->kind = RegionKind::kPool;
  region->serial = ++state().last_serial;
  region->pool = pool;
  region->ready = mark(stream);
  pool->used_bytes += region->size;
  pool->used_high = std::max(pool->used_high, pool->used_bytes);
  pool->reserved_high = std::max(pool->reserved_high, reserved_bytes(*pool));
  return hipSuccess;
}

void zero_live_blocks(const std::shared_ptr<Pool>& pool) {
  for (auto& [address, region] : state().regions) {
    if (region.pool == pool) region.memory->store.fill(0, region.size, 0);
  }
}

// Work that was submitted before the free must have run by the time that the free does.
void queue_free(const Region& region, const std::shared_ptr<Stream>& stream) {
  const auto check = [address = region.address, size = region.size,
                      allocated = region.ready](const Operation& free) {
    if (const Operation* user = find_user(address, size, free.serial)) {
      report_misuse(free.function, describe_range(address, size) + " are still used by a queued " +
                                       user->function + " on another stream");
    } else if (!allocated.passed()) {
      report_misuse(free.function, describe_range(address, size) +
                                       " were freed before their stream had allocated them");
    }
  };
  if (!state().busy_streams.empty()) submit(stream, {.function = "hipFreeAsync", .run = check});
}

uint64_t* counter_of(Pool& pool, hipMemPoolAttr attribute) {
  if (attribute == hipMemPoolAttrReleaseThreshold) return &pool.threshold;
  if (attribute == hipMemPoolAttrReservedMemHigh) return &pool.reserved_high;
  return attribute == hipMemPoolAttrUsedMemHigh ? &pool.used_high : nullptr;
}

bool is_reuse_policy(hipMemPoolAttr attribute) {
  require(
      attribute >= hipMemPoolReuseFollowEventDependencies && attribute <= hipMemPoolAttrUsedMemHigh,
      "unknown attribute");
  return attribute < hipMemPoolAttrReleaseThreshold;
}

}  // namespace

void return_to_pool(Region& region, const Point& freed) {
  const std::shared_ptr<Pool> pool = region.pool;
  pool->used_bytes -= region.size;
  const bool mostly_idle = pool->idle_bytes > pool->used_bytes;
  if (mostly_idle) release_idle(*pool, 0);
  const bool must_wait = mostly_idle && !pool->idle.empty() &&
                         free_bytes(pool->device) < state().config.device_bytes / 8;
  make_idle(*pool, region, freed);
  if (must_wait) {
    wait_for_frees(*pool);
    release_idle(*pool, 0);
  }
  if (pool->destroyed) drop_idle(*pool);
}

void release_excess_pool_memory(int device) {
  for (const auto& [handle, pool] : state().pools.all()) {
    if (pool->device == device) release_idle(*pool, pool->threshold);
  }
}

void follow_event_dependency(const std::shared_ptr<Stream>& recorder,
                             const std::shared_ptr<Stream>& waiter) {
  for (const auto& [handle, pool] : state().pools.all()) {
    if (pool->reuse_policies.at(hipMemPoolReuseFollowEventDependencies - 1) == 0) continue;
    for (auto& [size, block] : pool->idle) {
      if (block.safe_streams.contains(recorder)) block.safe_streams.insert(waiter);
    }
  }
}

hipError_t hipMemPoolCreate(hipMemPool_t* pool, const hipMemPoolProps* properties) {
  return enter(__func__, [&] {
    require_pool_may_change();
    void*& out = output(pool);
    require(output(properties).allocType == hipMemAllocationTypePinned &&
                properties->location.type == hipMemLocationTypeDevice &&
                is_device(properties->location.id),
            "the properties must name pinned memory on a device");
    auto made = make_pool(properties->location.id, properties->handleTypes != 0);
    made->max_size = properties->maxSize;
    state().devices.at(made->device).has_context = true;
    out = state().pools.add(std::move(made));
    return hipSuccess;
  });
}

hipError_t hipMemPoolDestroy(hipMemPool_t pool) {
  return enter_release(__func__, pool, [&] {
    require_pool_may_change();
    const std::shared_ptr<Pool> found = state().pools.get(pool);
    require(pool != state().devices.at(found->device).default_pool, "it is the default pool");
    state().pools.remove(pool);
    found->destroyed = true;
    drop_idle(*found);
    return hipSuccess;
  });
}

hipError_t hipDeviceGetDefaultMemPool(hipMemPool_t* pool, int device) {
  return enter(__func__, [&] {
    require_pools();
    if (!is_device(device)) return hipErrorInvalidDevice;
    output(pool) = default_pool(device);
    return hipSuccess;
  });
}

hipError_t hipMemPoolSetAttribute(hipMemPool_t pool, hipMemPoolAttr attribute, void* value) {
  return enter(__func__, [&] {
    const std::shared_ptr<Pool> found = find_pool(pool);
    if (is_reuse_policy(attribute)) {
      found->reuse_policies.at(attribute - 1) = output(static_cast<int32_t*>(value));
      return hipSuccess;
    }
    uint64_t* counter = counter_of(*found, attribute);
    const uint64_t wanted = output(static_cast<uint64_t*>(value));
    require(counter != nullptr, "the attribute is read-only");
    require(counter == &found->threshold || wanted == 0, "a high-water mark accepts only 0");
    *counter = wanted;
    return hipSuccess;
  });
}

hipError_t hipMemPoolGetAttribute(hipMemPool_t pool, hipMemPoolAttr attribute, void* value) {
  return enter(__func__, [&] {
    const std::shared_ptr<Pool> found = find_pool(pool);
    if (is_reuse_policy(attribute)) {
      output(static_cast<int32_t*>(value)) = found->reuse_policies.at(attribute - 1);
      return hipSuccess;
    }
    const uint64_t* counter = counter_of(*found, attribute);
    const uint64_t current =
        attribute == hipMemPoolAttrReservedMemCurrent ? reserved_bytes(*found) : found->used_bytes;
    output(static_cast<uint64_t*>(value)) = counter != nullptr ? *counter : current;
    return hipSuccess;
  });
}

hipError_t hipMemPoolTrimTo(hipMemPool_t pool, size_t bytes_to_keep) {
  return enter(__func__, [&] {
    release_idle(*find_pool(pool), bytes_to_keep);
    return hipSuccess;
  });
}

hipError_t hipMallocAsync(void** pointer, size_t size, hipStream_t stream) {
  return enter(__func__, [&] {
    const std::shared_ptr<Stream> found = find_stream(stream);
    return allocate_async(pointer, size, default_pool(found->device), found);
  });
}

hipError_t hipMallocFromPoolAsync(void** pointer, size_t size, hipMemPool_t pool,
                                  hipStream_t stream) {
  return enter(__func__, [&] { return allocate_async(pointer, size, pool, find_stream(stream)); });
}

hipError_t hipFreeAsync(void* pointer, hipStream_t stream) {
  return enter_release(__func__, pointer, [&] {
    require_pools();
    const std::shared_ptr<Stream> found = find_stream(stream);
    if (pointer == nullptr) {
      require(state().config.version >= kRocm7, "the pointer is NULL");
      return hipSuccess;
    }
    if (has_fault(kFreeWaitsForPreviousFree)) wait_for(Point(find_allocation(pointer).last_freed));
    Region& region = find_allocation(pointer);
    if (const Graph* graph = capturing_graph(found)) {
      require(region.graph == graph, "a graph can free only what it allocated");
      region.freed_in_graph = true;
      region.serial = Resource::kExcused;
      return hipSuccess;
    }
    if (region.graph != nullptr) {
      queue_free(region, found);
      state().regions.erase(address_of(pointer));
      return hipSuccess;
    }
    require(region.kind == RegionKind::kPool, "the pointer is not from a pool, so HIP would block");
    require(region.device == found->device, "the memory and the stream are of different devices");
    const std::shared_ptr<Pool> pool = region.pool;
    if (has_fault(kCrossStreamFreeZeroes) && region.ready.stream != found &&
        pool->threshold != UINT64_MAX) {
      submit(found, {.run = [pool](const Operation&) { zero_live_blocks(pool); }});
    }
    queue_free(region, found);
    return_to_pool(region, mark(found));
    return hipSuccess;
  });
}

}  // namespace lamina::sim
