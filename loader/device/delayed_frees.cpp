#include "device/delayed_frees.hpp"

#include <lamina/plugin.hpp>

#include "stacks/stacks.hpp"
#include "stream/fences.hpp"
#include "stream/stream_table.hpp"

namespace lamina::loader {
namespace {

// An unregistered stream cannot be asked, so frees behind one would pile up without a wait.
constexpr uint64_t kMostUnregisteredBytes = 64 * kMiB;
constexpr uint64_t kLeastChargePerFree = 256 * kKiB;
constexpr int kQueuesPerPoll = 8;
constexpr uint32_t kCallerDepth = 24;

uintptr_t number(const void* pointer) { return reinterpret_cast<uintptr_t>(pointer); }

bool has_passed(lamina_fence_t fence) { return fence_precedes(fence, LAMINA_HOST_STREAM) != 0; }

// If the stream fails, the device as a whole may still tell that the work is done.
lamina_status_t wait_either_way(lamina_fence_t fence) {
  const lamina_status_t status = fence_wait(fence);
  if (status != LAMINA_OK) Stream::of(fence.stream)->timeline.device().wait_for_device();
  return status;
}

}  // namespace

DelayedFrees::Key DelayedFrees::key_of(const Wait& wait) {
  const Free& free = *wait.free;
  const uintptr_t home = free.origin == Origin::kPlugin ? number(free.call.home) : 0;
  return {free.origin, number(free.link), home, number(wait.fence.stream)};
}

Owned<DelayedFrees::Free> DelayedFrees::make_free(const lamina_allocator_t& link, Origin origin) {
  return make_owned<Free>(memory_, Free{&link, origin, {}, {}, Vector<Wait>(memory_)});
}

void DelayedFrees::add_wait(Free& free, lamina_fence_t fence) {
  StreamTable& table = Stream::of(fence.stream)->table;
  const bool is_foreign = &table.device() != &device_;
  free.waits.push_back({fence, share(is_foreign ? table.driver_chain() : nullptr), &free});
}

lamina_fence_t DelayedFrees::enqueue(Owned<Free> free) {
  const std::lock_guard lock(mutex_);
  try {
    for (const Wait& wait : free->waits) queues_.try_emplace(key_of(wait));
  } catch (...) {
    std::erase_if(queues_, [](const auto& queue) { return queue.second.empty(); });
    throw;
  }
  lamina_fence_t unregistered{};
  for (Wait& wait : free->waits) {
    queues_.at(key_of(wait)).push(&wait);
    if (!Stream::of(wait.fence.stream)->is_registered()) unregistered = wait.fence;
  }
  free->unended_waits = free->waits.size();
  free->serial = ++last_serial_;
  if (free->origin == Origin::kHost) ++host_frees_;
  const uint64_t charge = std::max(free.release()->call.size, kLeastChargePerFree);
  const bool is_overdue = unregistered.stream != nullptr &&
                          unregistered_bytes_.add(device_, charge) >= kMostUnregisteredBytes;
  if (!is_overdue) return {};
  unregistered_bytes_ = {};
  return unregistered;
}

lamina_status_t DelayedFrees::add(const lamina_allocator_t& link, const lamina_block_t& block,
                                  lamina_stream_t* stream,
                                  std::span<lamina_stream_t* const> others) {
  std::optional<lamina_fence_t> overdue;
  const lamina_status_t queued = guard([&] {
    Owned<Free> free;
    for (lamina_stream_t* other : others) {
      if (other == stream) continue;
      // Asking now records the event now, ahead of the stream's later work.
      const lamina_fence_t fence = fence_mark(other);
      if (fence_order(fence, LAMINA_HOST_STREAM) == LAMINA_OK) continue;
      if (!free) free = make_free(link, Origin::kHost);
      add_wait(*free, fence);
    }
    if (!free) return;
    free->call = {.home = stream, .size = block.span.size};
    free->block = block;
    if (Upstream(&link).capability<lamina_findings_table_t>()) {
      free->caller = kStacks.capture(kCallerDepth, LAMINA_STACK_UNWIND);
    }
    overdue = enqueue(std::move(free));
  });
  if (overdue) {
    if (overdue->stream == nullptr) return poll_host_frees();
    fence_wait(*overdue);
    return collect({Origin::kHost});
  }
  // Without memory to queue the free, it waits here.
  for (lamina_stream_t* other : queued != LAMINA_OK ? others : others.first(0)) {
    if (other == stream) continue;
    if (const auto status = fence_wait(fence_mark(other))) return status;
  }
  return Upstream(&link).free(block, stream);
}

lamina_status_t DelayedFrees::add(const lamina_allocator_t& link,
                                  const lamina_delayed_free_t& call) {
  lamina_fence_t overdue{};
  const auto queue = [&] {
    Owned<Free> free = make_free(link, Origin::kPlugin);
    free->call = call;
    add_wait(*free, call.fence);
    overdue = enqueue(std::move(free));
  };
  if (has_passed(call.fence) || guard(queue) != LAMINA_OK) {
    if (const auto status = fence_wait(call.fence)) return status;
    return call.complete(call.context, call.cookie, LAMINA_HOST_STREAM);
  }
  if (overdue.stream == nullptr) return LAMINA_OK;
  fence_wait(overdue);
  return collect({Origin::kPlugin, &link});
}

lamina_status_t DelayedFrees::complete(const Free& free, lamina_stream_t* stream) {
  const OnBehalfOf caller(free.caller);
  if (free.origin == Origin::kHost) return Upstream(free.link).free(free.block, free.call.home);
  return free.call.complete(free.call.context, free.call.cookie, stream);
}

std::optional<DelayedFrees::Key> DelayedFrees::next_queue(Selection selection,
                                                          const std::optional<Key>& after) {
  const std::lock_guard lock(mutex_);
  const auto next = after ? queues_.upper_bound(*after)
                          : queues_.lower_bound(Key{selection.origin, number(selection.link)});
  if (next == queues_.end() || next->first.origin != selection.origin ||
      (selection.link != nullptr && next->first.link != number(selection.link))) {
    return std::nullopt;
  }
  return next->first;
}

Owned<DelayedFrees::Free> DelayedFrees::end_oldest_wait(OrderedMap<Key, Queue>::iterator queue) {
  Wait* wait = queue->second.oldest();
  queue->second.remove(wait);
  if (queue->second.empty()) queues_.erase(queue);
  if (--wait->free->unended_waits != 0) return nullptr;
  if (wait->free->origin == Origin::kHost) --host_frees_;
  return Owned<Free>(wait->free, {memory_});
}

template <class Order>
lamina_status_t DelayedFrees::advance(const Key& key, uint64_t last_serial, lamina_stream_t* stream,
                                      Order order) {
  lamina_status_t status = LAMINA_OK;
  std::optional<uint64_t> ordered_epoch;
  for (;;) {
    std::unique_lock lock(mutex_);
    const auto queue = queues_.find(key);
    if (queue == queues_.end() || queue->second.oldest()->free->serial > last_serial) return status;
    const lamina_fence_t fence = queue->second.oldest()->fence;
    // Another thread may end this wait meanwhile, and drop its reference.
    const ChainReference other_driver = share(queue->second.oldest()->other_driver.get());
    if (!has_passed(fence) && !(ordered_epoch && fence.epoch <= *ordered_epoch)) {
      lock.unlock();
      const lamina_status_t ordered = order(fence);
      keep_first(status, ordered);
      if (ordered != LAMINA_OK && !has_passed(fence)) return status;
      ordered_epoch = fence.epoch;
      continue;
    }
    const Owned<Free> free = end_oldest_wait(queue);
    const FreesInFlight::Scope in_flight(in_flight_);
    lock.unlock();
    if (!free) continue;
    keep_first(status, complete(*free, has_passed(fence) ? LAMINA_HOST_STREAM : stream));
    ++completed_;
  }
}

lamina_status_t DelayedFrees::collect_queue(const Key& key, uint64_t last_serial,
                                            lamina_stream_t* waiter) {
  lamina_stream_t* stream = key.home == number(waiter) ? waiter : LAMINA_HOST_STREAM;
  // A failure to ask leaves the free queued, and `drain` reports it if it lasts.
  const lamina_status_t status = advance(key, last_serial, stream, [&](lamina_fence_t fence) {
    return fence_order(fence, stream) == LAMINA_OK ? LAMINA_OK : LAMINA_NOT_READY;
  });
  return status == LAMINA_NOT_READY ? LAMINA_OK : status;
}

lamina_status_t DelayedFrees::collect(Selection selection, lamina_stream_t* waiter) {
  lamina_status_t status = LAMINA_OK;
  const uint64_t last_serial = last_serial_;
  for (std::optional<Key> key; (key = next_queue(selection, key));) {
    keep_first(status, collect_queue(*key, last_serial, waiter));
  }
  return status;
}

lamina_status_t DelayedFrees::poll_host_frees() {
  lamina_status_t status = LAMINA_OK;
  const uint64_t last_serial = last_serial_;
  std::unique_lock lock(mutex_);
  std::optional<Key> key = std::exchange(last_polled_, std::nullopt);
  lock.unlock();
  for (int count = 0; count < kQueuesPerPoll; ++count) {
    key = next_queue({Origin::kHost}, key);
    if (!key) return status;
    keep_first(status, collect_queue(*key, last_serial, LAMINA_HOST_STREAM));
  }
  lock.lock();
  last_polled_ = key;
  return status;
}

lamina_status_t DelayedFrees::drain(Selection selection) {
  lamina_status_t status = LAMINA_OK;
  const uint64_t last_serial = last_serial_;
  for (std::optional<Key> key; (key = next_queue(selection, key));) {
    keep_first(status, advance(*key, last_serial, LAMINA_HOST_STREAM, &wait_either_way));
  }
  return status;
}

void DelayedFrees::discard(const lamina_allocator_t& link) {
  for (const Origin origin : {Origin::kHost, Origin::kPlugin}) {
    while (const std::optional<Key> key = next_queue({origin, &link}, std::nullopt)) {
      Owned<Free> free;  // destroyed after the unlock, since that may release another driver
      const std::lock_guard lock(mutex_);
      if (const auto queue = queues_.find(*key); queue != queues_.end()) {
        free = end_oldest_wait(queue);
      }
    }
  }
}

}  // namespace lamina::loader
