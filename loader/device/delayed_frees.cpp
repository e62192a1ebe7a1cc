#include "device/delayed_frees.hpp"

#include "stream/stream.hpp"
#include "stream/stream_set.hpp"

namespace lamina::loader {
namespace {

// An unregistered stream cannot be asked, so frees behind one would pile up without a wait.
constexpr uint64_t kMostUnwatchedBytes = 64 * kMiB;
constexpr uint64_t kLeastChargePerBlock = 256 * kKiB;

bool is_due(lamina_fence_t fence) { return fence_order(fence, LAMINA_HOST_STREAM) == LAMINA_OK; }

}  // namespace

void DelayedFrees::enqueue(Entry* entry) {
  Queue& queue = queues_[entry->fences.back().stream->index];
  entry->next = nullptr;
  (queue.head == nullptr ? queue.head : queue.tail->next) = entry;
  queue.tail = entry;
}

bool DelayedFrees::delay(const lamina_block_t& block, lamina_stream_t* stream,
                         std::span<lamina_stream_t* const> others) {
  auto entry = make_owned<Entry>(memory(), block, stream, memory());
  bool unwatched = false;
  size_t queue_count = 0;
  for (lamina_stream_t* other : others) {
    if (other == nullptr || other == stream) continue;
    entry->fences.push_back(fence_mark(other));
    // Asking now records the event now, ahead of the stream's later work.
    if (!is_due(entry->fences.back()) && !Stream::of(other)->is_vouched()) unwatched = true;
    queue_count = std::max<size_t>(queue_count, other->index + 1);
  }
  const std::lock_guard lock(mutex_);
  if (queues_.size() < queue_count) queues_.resize(queue_count);
  enqueue(entry.release());
  ++count_;
  if (unwatched) unwatched_bytes_ += std::max(block.span.size, kLeastChargePerBlock);
  if (unwatched_bytes_ < kMostUnwatchedBytes) return false;
  unwatched_bytes_ = 0;
  return true;
}

lamina_status_t DelayedFrees::add(const lamina_block_t& block, lamina_stream_t* stream,
                                  std::span<lamina_stream_t* const> others) {
  const auto further = std::find_if(others.begin(), others.end(), [&](lamina_stream_t* other) {
    return other != nullptr && other != stream;
  });
  if (further == others.end()) return link_.free(block, stream);

  bool overdue = false;
  if (guard([&] { overdue = delay(block, stream, others); }) == LAMINA_OK) {
    if (overdue) Stream::of(*further)->set().synchronize();
    return poll();
  }
  // There is no memory to remember the free, so it waits here.
  for (lamina_stream_t* other : others) {
    if (other == stream) continue;
    if (const auto status = fence_wait(fence_mark(other))) return status;
  }
  return link_.free(block, stream);
}

Owned<DelayedFrees::Entry> DelayedFrees::take_due() {
  const std::lock_guard lock(mutex_);
  for (Queue& queue : queues_) {
    while (queue.head != nullptr && is_due(queue.head->fences.back())) {
      Entry* entry = std::exchange(queue.head, queue.head->next);
      do {
        entry->fences.pop_back();
      } while (!entry->fences.empty() && is_due(entry->fences.back()));
      if (entry->fences.empty()) {
        --count_;
        return Owned<Entry>(entry, {memory()});
      }
      enqueue(entry);
    }
  }
  return nullptr;
}

lamina_status_t DelayedFrees::poll() {
  lamina_status_t status = LAMINA_OK;
  while (const Owned<Entry> entry = take_due()) {
    keep_first(status, link_.free(entry->block, entry->stream));
  }
  return status;
}

lamina_status_t DelayedFrees::drain() {
  lamina_status_t status = LAMINA_OK;
  // Bounded, because other threads may keep adding.
  for (size_t remaining = count_; remaining != 0; --remaining) {
    std::unique_lock lock(mutex_);
    const auto queue = std::find_if(queues_.begin(), queues_.end(),
                                    [](const Queue& each) { return each.head != nullptr; });
    if (queue == queues_.end()) break;
    const Owned<Entry> entry(std::exchange(queue->head, queue->head->next), {memory()});
    --count_;
    lock.unlock();
    lamina_status_t waited = LAMINA_OK;
    for (const lamina_fence_t fence : entry->fences) keep_first(waited, fence_wait(fence));
    if (waited != LAMINA_OK) {
      // A second way to learn that the work is done. Failing that, the block is never reused.
      keep_first(status, waited);
      waited = Stream::of(entry->fences.back().stream)->set().synchronize();
    }
    if (waited == LAMINA_OK) keep_first(status, link_.free(entry->block, entry->stream));
  }
  return status;
}

}  // namespace lamina::loader
