#include "host_pool.hpp"

#include <lamina/guards.hpp>

namespace lamina::spill {
namespace {

// Sizes round up to this, so that a framework's requests are aligned without asking.
constexpr uint64_t kQuantum = 512;
constexpr uint64_t kChunkStep = 2 * kMiB;
// Blocks share chunks of up to this size. Each growth adds at least an eighth, so there are few.
constexpr uint64_t kLargestSharedChunk = 256 * kMiB;
constexpr uint64_t kHeldPerSharedChunk = 8;

// The flag keeps the layers beneath from holding on to a chunk that has gone back.
lamina_request_t chunk_request(const lamina_heap_t& heap, uint32_t index) {
  return {.alignment = std::max<uint64_t>(heap.min_alignment, 1),
          .memory_type = heap.memory_type,
          .usage = heap.allowed_usage & (LAMINA_USAGE_TRANSFER | LAMINA_USAGE_DISPATCH),
          .access = LAMINA_ACCESS_ALL,
          .flags = LAMINA_REQUEST_DEDICATED,
          .heap = index};
}

uint64_t rounded_size(const lamina_request_t& request) { return align_up(request.size, kQuantum); }

lamina_block_t as_asked(lamina_block_t block, const lamina_request_t& request) {
  if (!has_all(request.memory_type, LAMINA_MEMORY_HOST_VISIBLE)) block.host_address = nullptr;
  block.memory_type = request.memory_type;
  block.flags = request.flags;
  block.placement |= LAMINA_PLACEMENT_SPILLED;
  return block;
}

}  // namespace

HostPool::HostPool(const lamina_create_info_t& info, const lamina_heap_t& heap, uint32_t heap_index)
    : self_(info.self),
      upstream_(info),
      chunk_request_(chunk_request(heap, heap_index)),
      largest_chunk_(heap.max_allocation_size),
      frees_block_((heap.flags & LAMINA_HEAP_CHEAP_FREE) == 0),
      cap_(Options(info).size("max", LAMINA_SPILL_DEFAULT_MAX)),
      idle_check_(info.self),
      chunks_(info.host_allocator),
      ranges_(info.host_allocator) {}

HostPool::~HostPool() {
  // Blocks that the host never freed may still be in use.
  if (!chunks_.empty()) api().device_wait(self_);
  for (const Chunk& chunk : chunks_) upstream_.free(chunk.block, LAMINA_HOST_STREAM);
}

Place HostPool::place_in(const Chunk& chunk, uint64_t offset) {
  return place_of(slice(chunk.block.span, offset, 0));
}

uint64_t HostPool::padding(const Range& range, const lamina_request_t& request) {
  const uint64_t start = position(as_asked(range.chunk->block, request)) + range.offset;
  return align_up(start, request.alignment) - start;
}

lamina_fence_t HostPool::with_grace(lamina_fence_t fence) const {
  return grace_flags_ ? api().fence_widen(fence, *grace_flags_) : fence;
}

bool HostPool::is_ready_for(const Range& range, lamina_stream_t* stream) const {
  return range.last_use.stream == stream ||
         api().fence_precedes(with_grace(range.last_use), stream) != 0;
}

HostPool::Range* HostPool::best_fit(const lamina_request_t& request,
                                    lamina_stream_t* stream) const {
  Range* best = nullptr;
  // Among equals the newest, so that a chunk which is not needed stays idle and goes back.
  for (Range& range : free_) {
    const bool fits = range.size >= padding(range, request) + rounded_size(request);
    if (fits && (best == nullptr || range.size <= best->size) && is_ready_for(range, stream)) {
      best = &range;
    }
  }
  return best;
}

// Returns the upper part of a free range.
HostPool::Range& HostPool::split(Range& range, uint64_t offset) {
  Range upper = range;
  upper.offset += offset;
  upper.size -= offset;
  Range& added = ranges_.emplace(place_in(*range.chunk, upper.offset), upper).first->second;
  range.size = offset;
  free_.push(&added);
  return added;
}

lamina_block_t HostPool::cut(Range& range, const lamina_request_t& request,
                             lamina_stream_t* stream) {
  const uint64_t skipped = padding(range, request);
  Range& taken = skipped != 0 ? split(range, skipped) : range;
  if (taken.size > rounded_size(request)) split(taken, rounded_size(request));
  free_.remove(&taken);
  taken.live_size = request.size;
  taken.home = stream;
  Chunk& chunk = *taken.chunk;
  if (chunk.live_blocks++ == 0) idle_.remove(&chunk);
  counters_.live_bytes += request.size;
  counters_.peak_live_bytes = std::max(counters_.peak_live_bytes, counters_.live_bytes);
  most_live_bytes_ = std::max(most_live_bytes_, counters_.live_bytes);
  return slice(as_asked(chunk.block, request), taken.offset, request.size);
}

// Two free ranges merge if one fence can stand for both.
void HostPool::merge_with_next(Ranges::iterator low) {
  const auto high = std::next(low);
  if (high == ranges_.end()) return;
  Range& first = low->second;
  Range& second = high->second;
  if (first.chunk != second.chunk || first.live_size != 0 || second.live_size != 0) return;
  if (first.last_use.stream == second.last_use.stream) {
    first.last_use.epoch = std::max(first.last_use.epoch, second.last_use.epoch);
  } else if (first.last_use.stream == nullptr) {
    first.last_use = second.last_use;
  } else if (second.last_use.stream != nullptr) {
    return;
  }
  first.size += second.size;
  free_.remove(&second);
  ranges_.erase(high);
}

void HostPool::poll_frees() {
  for (Range& range : free_) {
    if (api().fence_order(with_grace(range.last_use), LAMINA_HOST_STREAM) == LAMINA_OK) {
      range.last_use = {};
    }
  }
  for (auto range = ranges_.end(); range != ranges_.begin();) merge_with_next(--range);
}

bool HostPool::reuse(const lamina_request_t& request, lamina_stream_t* stream,
                     lamina_block_t& out) {
  const std::lock_guard lock(mutex_);
  Range* range = best_fit(request, stream);
  if (range == nullptr) {
    poll_frees();
    range = best_fit(request, stream);
  }
  if (range == nullptr) return false;
  out = cut(*range, request, stream);
  ++counters_.hits;
  return true;
}

lamina_status_t HostPool::allocate(const lamina_request_t& request, lamina_stream_t* stream,
                                   uint64_t now, lamina_block_t& out) {
  if (reuse(request, stream, out)) return LAMINA_OK;
  std::unique_lock resizing(resizing_, std::try_to_lock);
  if (!resizing) {
    resizing.lock();
    // The thread that held the lock may have added a chunk with room to spare.
    if (reuse(request, stream, out)) return LAMINA_OK;
  }
  return grow(request, stream, now, out);
}

HostPool::Range& HostPool::add_chunk(const lamina_block_t& block, uint64_t now) {
  Chunks added({Chunk{.block = block, .idle_since = now}}, chunks_.get_allocator());
  const Range whole{.chunk = added.begin(), .size = block.span.size};
  Range& range = ranges_.emplace(place_of(block.span), whole).first->second;
  chunks_.splice(chunks_.end(), added);
  free_.push(&range);
  idle_.push(&*range.chunk);
  counters_.held_bytes += block.span.size;
  counters_.peak_held_bytes = std::max(counters_.peak_held_bytes, counters_.held_bytes);
  return range;
}

// A job whose blocks keep growing would otherwise collect chunks that are too small for them.
lamina_status_t HostPool::shed_misfits(uint64_t needed) {
  std::unique_lock lock(mutex_);
  const uint64_t peak = std::max(most_live_bytes_, counters_.live_bytes + needed);
  lamina_status_t status = LAMINA_OK;
  while (counters_.held_bytes + needed > peak + peak / 2 && can_release_without_waiting(lock)) {
    keep_first(status, release_oldest(lock));
  }
  return status;
}

lamina_status_t HostPool::grow(const lamina_request_t& request, lamina_stream_t* stream,
                               uint64_t now, lamina_block_t& out) {
  const uint64_t needed = rounded_size(request) + request.alignment - chunk_request_.alignment;
  if (const auto status = shed_misfits(needed)) return status;
  const uint64_t held = counters().held_bytes;
  const uint64_t room = std::min(excess(cap_.read(held), held), largest_chunk_);
  if (needed > room) return LAMINA_OUT_OF_MEMORY;

  const uint64_t shared = std::min(held / kHeldPerSharedChunk, kLargestSharedChunk);
  lamina_request_t wanted = chunk_request_;
  wanted.size =
      std::min(align_up(std::max(shared / needed, uint64_t{1}) * needed, kChunkStep), room);
  lamina_block_t block{};
  if (const auto status = upstream_.allocate(wanted, LAMINA_HOST_STREAM, block)) return status;

  std::unique_lock lock(mutex_);
  Range* range = nullptr;
  if (const auto status = guard([&] { range = &add_chunk(block, now); })) {
    lock.unlock();
    upstream_.free(block, LAMINA_HOST_STREAM);
    return status;
  }
  // A chunk went back too soon, so the next may stay idle for twice as long. Beneath a layer that
  // keeps blocks, too few calls arrive to measure that time.
  if (last_stale_since_ && request.may_spill != 0) {
    patience_ = std::max(patience_, 2 * (excess(now, *last_stale_since_) + 1));
  }
  last_stale_since_.reset();
  out = cut(*range, request, stream);
  ++counters_.misses;
  return LAMINA_OK;
}

bool HostPool::free(const lamina_span_t& span, lamina_stream_t* stream, uint64_t now) {
  const std::lock_guard lock(mutex_);
  const auto found = ranges_.find(place_of(span));
  if (found == ranges_.end() || found->second.live_size == 0) return false;
  Range& range = found->second;
  counters_.live_bytes -= std::exchange(range.live_size, 0);
  ++counters_.frees;
  range.last_use = api().fence_mark(stream);
  if (stream != LAMINA_HOST_STREAM) latest_stream_ = stream;
  // In a grace period, only the stream that allocated a block may have it again at once.
  if (stream != range.home) range.last_use = with_grace(range.last_use);
  free_.push(&range);
  if (--range.chunk->live_blocks == 0) {
    range.chunk->idle_since = now;
    idle_.push(&*range.chunk);
  }
  merge_with_next(found);
  if (found != ranges_.begin()) merge_with_next(std::prev(found));
  return true;
}

lamina_status_t HostPool::await_frees() {
  Vector<lamina_fence_t> fences(chunks_.get_allocator());
  {
    const std::lock_guard lock(mutex_);
    for (const Range& range : free_) fences.push_back(with_grace(range.last_use));
  }
  for (const lamina_fence_t fence : fences) {
    if (const auto status = api().fence_wait(fence)) return status;
  }
  return LAMINA_OK;
}

lamina_status_t HostPool::release_oldest(std::unique_lock<std::mutex>& lock) {
  Chunk& chunk = *idle_.oldest();
  idle_.remove(&chunk);
  const auto first = ranges_.find(place_in(chunk, 0));
  const Chunks::iterator position = first->second.chunk;
  Ranges leaving(ranges_.get_allocator());
  for (auto next = first; next != ranges_.end() && next->second.chunk == position;) {
    free_.remove(&next->second);
    next->second.last_use = with_grace(next->second.last_use);
    leaving.insert(ranges_.extract(next++));
  }
  lock.unlock();

  lamina_status_t status = LAMINA_OK;
  for (const auto& [place, range] : leaving) keep_first(status, api().fence_wait(range.last_use));
  keep_first(status, upstream_.free(chunk.block, LAMINA_HOST_STREAM));

  lock.lock();
  counters_.held_bytes -= chunk.block.span.size;
  chunks_.erase(position);
  return status;
}

bool HostPool::has_no_work_left(const Chunk& chunk) const {
  for (auto next = ranges_.find(place_in(chunk, 0));
       next != ranges_.end() && &*next->second.chunk == &chunk; ++next) {
    if (api().fence_order(with_grace(next->second.last_use), LAMINA_HOST_STREAM) != LAMINA_OK) {
      return false;
    }
  }
  return true;
}

bool HostPool::can_release_without_waiting(std::unique_lock<std::mutex>& lock) {
  if (idle_.empty()) return false;
  if (frees_block_) {
    // A grace period says that there are streams which Lamina cannot ask.
    const lamina_fence_t device_fence =
        grace_flags_ ? with_grace(api().fence_mark(latest_stream_)) : lamina_fence_t{};
    lock.unlock();
    const bool is_idle = idle_check_.device_is_idle(device_fence);
    lock.lock();
    if (!is_idle || idle_.empty()) return false;
  }
  return has_no_work_left(*idle_.oldest());
}

lamina_status_t HostPool::release_stale(uint64_t now) {
  const auto has_stale_chunk = [&] {
    return !idle_.empty() && now >= idle_.oldest()->idle_since + patience_;
  };
  std::unique_lock lock(mutex_);
  if (!has_stale_chunk()) return LAMINA_OK;
  lock.unlock();
  const OutsideCapture outside_capture(self_);
  // A free must not wait while another thread pins. A later call will release the chunk.
  const std::unique_lock resizing(resizing_, std::try_to_lock);
  if (!outside_capture || !resizing) return LAMINA_OK;
  lock.lock();
  lamina_status_t status = LAMINA_OK;
  // Another thread may take the stale chunk while the lock is open.
  while (has_stale_chunk() && can_release_without_waiting(lock) && has_stale_chunk()) {
    last_stale_since_ = idle_.oldest()->idle_since;
    keep_first(status, release_oldest(lock));
  }
  return status;
}

lamina_status_t HostPool::trim(uint64_t target_bytes) {
  const OutsideCapture outside_capture(self_);
  if (!outside_capture) return LAMINA_OK;
  const std::lock_guard resizing(resizing_);
  std::unique_lock lock(mutex_);
  lamina_status_t status = LAMINA_OK;
  while (!idle_.empty() && counters_.held_bytes > target_bytes) {
    keep_first(status, release_oldest(lock));
  }
  return status;
}

void HostPool::note_calm() {
  const std::lock_guard lock(mutex_);
  most_live_bytes_ = 0;
  patience_ = 0;
  last_stale_since_.reset();
}

void HostPool::enable_grace(uint32_t flags) {
  const std::lock_guard lock(mutex_);
  grace_flags_ = grace_flags_.value_or(flags) & flags;
}

bool HostPool::contains(const lamina_span_t& span) const {
  const std::lock_guard lock(mutex_);
  return std::any_of(chunks_.begin(), chunks_.end(), [&](const Chunk& chunk) {
    const lamina_span_t& whole = chunk.block.span;
    return span.handle == whole.handle && span.offset - whole.offset < whole.size;
  });
}

bool HostPool::contains(uint64_t device_address) const {
  const std::lock_guard lock(mutex_);
  for (const Chunk& chunk : chunks_) {
    const uint64_t offset = device_address - chunk.block.device_address;
    if (chunk.block.device_address == 0 || offset >= chunk.block.span.size) continue;
    if (chunk.live_blocks == 0) continue;
    const Range& range = std::prev(ranges_.upper_bound(place_in(chunk, offset)))->second;
    return offset - range.offset < range.live_size;
  }
  return false;
}

HostPool::Counters HostPool::counters(uint32_t statistics_flags) {
  const std::lock_guard lock(mutex_);
  const Counters before = counters_;
  if ((statistics_flags & LAMINA_STATISTICS_RESET_PEAKS) != 0) {
    counters_.peak_live_bytes = counters_.live_bytes;
    counters_.peak_held_bytes = counters_.held_bytes;
  }
  return before;
}

}  // namespace lamina::spill
