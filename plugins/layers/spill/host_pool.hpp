// The host memory behind spilled blocks. Pinning is slow, so blocks are cut from chunks, and a
// chunk stays idle for a while if the job has wanted an earlier one back.
#pragma once

#include <lamina/list.hpp>
#include <lamina/maps.hpp>
#include <lamina/plugin.hpp>
#include <list>
#include <mutex>
#include <optional>

#include "cap.hpp"
#include "idle_check.hpp"
#include "place.hpp"

namespace lamina::spill {

// Times are counts of the layer's allocations.
//
// `mutex_` protects the chunks, the ranges and the counters, and is never held across a wait.
// `resizing_` is taken first, and is held while a chunk comes or goes, so that the cap is exact.
class HostPool {
 public:
  struct Counters {
    uint64_t live_bytes = 0;
    uint64_t held_bytes = 0;
    uint64_t peak_live_bytes = 0;
    uint64_t peak_held_bytes = 0;
    uint64_t hits = 0;
    uint64_t misses = 0;
    uint64_t frees = 0;
  };

  // `heap` is the host's, and has the index `heap_index`.
  HostPool(const lamina_create_info_t& info, const lamina_heap_t& heap, uint32_t heap_index);
  HostPool(const HostPool&) = delete;
  HostPool& operator=(const HostPool&) = delete;
  ~HostPool();

  // Makes a block that is marked as spilled and has exactly the request's memory type. No capture
  // may be under way. It never waits for the device.
  lamina_status_t allocate(const lamina_request_t& request, lamina_stream_t* stream, uint64_t now,
                           lamina_block_t& out);
  // Returns false if no live block of this pool starts there.
  bool free(const lamina_span_t& span, lamina_stream_t* stream, uint64_t now);
  // Waits until every freed byte may serve any stream.
  lamina_status_t await_frees();

  // Gives back the chunks that have been idle for long enough, if that needs no wait.
  lamina_status_t release_stale(uint64_t now);
  // May wait for the device. Like the above, it does nothing during a capture.
  lamina_status_t trim(uint64_t target_bytes);
  // Forgets the past pressure. An idle chunk goes back at once, until that proves too soon again.
  void note_calm();

  // `flags` are LAMINA_GRACE_* bits.
  void enable_grace(uint32_t flags);
  void set_max(uint64_t max_bytes) { cap_.set(max_bytes, counters().held_bytes); }
  uint64_t max_bytes() const { return cap_.bytes(); }
  bool contains(const lamina_span_t& span) const;
  // Unlike the above, this is false between the live blocks.
  bool contains(uint64_t device_address) const;
  Counters counters(uint32_t statistics_flags = 0);

 private:
  struct Chunk {
    lamina_block_t block{};
    uint64_t live_blocks = 0;
    uint64_t idle_since = 0;
    Link<Chunk> in_idle;
  };
  using Chunks = std::list<Chunk, StlAllocator<Chunk>>;

  // The ranges of a chunk cover it, end to end.
  struct Range {
    Chunks::iterator chunk;
    uint64_t offset = 0;  // within the chunk
    uint64_t size = 0;
    uint64_t live_size = 0;           // as asked for; 0 if the range is free
    lamina_stream_t* home = nullptr;  // of a live range: the stream that allocated it
    lamina_fence_t last_use{};        // of a free range
    Link<Range> in_free;
  };
  using Ranges = OrderedMap<Place, Range>;

  static Place place_in(const Chunk& chunk, uint64_t offset);
  static uint64_t padding(const Range& range, const lamina_request_t& request);
  lamina_fence_t with_grace(lamina_fence_t fence) const;
  bool is_ready_for(const Range& range, lamina_stream_t* stream) const;

  // These need `mutex_`.
  Range* best_fit(const lamina_request_t& request, lamina_stream_t* stream) const;
  Range& split(Range& range, uint64_t offset);
  lamina_block_t cut(Range& range, const lamina_request_t& request, lamina_stream_t* stream);
  void merge_with_next(Ranges::iterator low);
  void poll_frees();
  bool has_no_work_left(const Chunk& chunk) const;
  Range& add_chunk(const lamina_block_t& block, uint64_t now);

  bool reuse(const lamina_request_t& request, lamina_stream_t* stream, lamina_block_t& out);
  // These need `resizing_`.
  lamina_status_t shed_misfits(uint64_t needed);
  lamina_status_t grow(const lamina_request_t& request, lamina_stream_t* stream, uint64_t now,
                       lamina_block_t& out);
  // Releases the chunk that has been idle longest, and unlocks `lock` meanwhile.
  lamina_status_t release_oldest(std::unique_lock<std::mutex>& lock);
  // Whether there is such a chunk, and releasing it would wait for no work. It unlocks `lock` too.
  bool can_release_without_waiting(std::unique_lock<std::mutex>& lock);

  const lamina_allocator_t* const self_;
  const Upstream upstream_;
  const lamina_request_t chunk_request_;
  const uint64_t largest_chunk_;
  const bool frees_block_;  // the driver's free of a chunk waits for the whole device
  Cap cap_;
  std::mutex resizing_;
  IdleCheck idle_check_;  // needs `resizing_`
  mutable std::mutex mutex_;
  std::optional<uint32_t> grace_flags_;
  lamina_stream_t* latest_stream_ = nullptr;  // that a block was freed on
  Chunks chunks_;
  Ranges ranges_;
  List<Chunk, &Chunk::in_idle> idle_;
  List<Range, &Range::in_free> free_;
  Counters counters_;
  uint64_t most_live_bytes_ = 0;              // since the pool was last calm
  uint64_t patience_ = 0;                     // how long a chunk may stay idle
  std::optional<uint64_t> last_stale_since_;  // when the last stale chunk had become idle
};

}  // namespace lamina::spill
