// The `spill` layer: serves device-local requests from host memory when the device is full.
// docs/internals/spilling.md explains the design.
#include <array>
#include <cstdio>
#include <lamina/guards.hpp>
#include <lamina/lock.hpp>
#include <lamina/statistics.hpp>

#include "capacity.hpp"
#include "forecast.hpp"
#include "host_pool.hpp"

namespace lamina::spill {
namespace {

constexpr uint32_t kHostAccess =
    LAMINA_MEMORY_HOST_VISIBLE | LAMINA_MEMORY_HOST_COHERENT | LAMINA_MEMORY_HOST_CACHED;
constexpr uint64_t kAllocationsPerRefresh = 1024;

bool is_device_local(uint32_t memory_type) {
  return has_all(memory_type, LAMINA_MEMORY_DEVICE_LOCAL);
}

// Host memory that kernels can reach. A cached heap is the quickest to pin.
std::optional<uint32_t> find_host_heap(std::span<const lamina_heap_t> heaps) {
  std::optional<uint32_t> found;
  for (uint32_t index = 0; index < heaps.size(); ++index) {
    const uint32_t type = heaps[index].memory_type;
    if (is_device_local(type) || !has_all(type, LAMINA_MEMORY_DEVICE_VISIBLE)) continue;
    if (has_all(type, LAMINA_MEMORY_HOST_CACHED)) return index;
    found = found.value_or(index);
  }
  return found;
}

// Until the device first overflows, the layer only forwards. It then watches every call, until
// Forecast::kHorizon allocations have passed with no overflow and it holds no host memory.
class Spill {
 public:
  explicit Spill(const lamina_create_info_t& info)
      : self_(info.self),
        upstream_(info),
        device_(info.device),
        heaps_(upstream_.heaps(info.host_allocator)),
        host_heap_(find_host_heap(heaps_)),
        grace_beneath_(upstream_.capability<lamina_grace_table_t>()),
        sharing_beneath_(upstream_.capability<lamina_sharing_table_t>()),
        spill_beneath_(upstream_.capability<lamina_spill_table_t>()),
        pool_(info, heaps_[host_heap_.value_or(0)], host_heap_.value_or(0)),
        has_announced_(Options(info).flag("quiet", false)),
        capacity_(info),
        forecast_(info.host_allocator) {
    if (!host_heap_) {
      api().note_fallback(self_, "spills nothing, because the device reaches no host memory");
    } else if (upstream_.capability<lamina_hold_table_t>()) {
      api().note_fallback(self_, "spills nothing, because a graph's pool must stay on the device");
    }
  }

  lamina_status_t allocate(const lamina_request_t& request, lamina_stream_t* stream,
                           lamina_block_t& out) {
    const bool only_forwards = !is_watching_.load(std::memory_order_relaxed) &&
                               request.flags == 0 &&
                               is_device_local(heaps_[request.heap].memory_type);
    if (only_forwards) [[likely]]
      return upstream_.allocate(request, stream, out);
    return allocate_slowly(request, stream, out);
  }

  lamina_status_t free(const lamina_block_t& block, lamina_stream_t* stream) {
    const bool only_forwards = !is_watching_.load(std::memory_order_relaxed) &&
                               !is_spilled(block) && is_device_local(block.memory_type);
    if (only_forwards) [[likely]]
      return upstream_.free(block, stream);
    return free_slowly(block, stream);
  }

  lamina_status_t trim(uint64_t target_bytes) {
    lamina_statistics_t statistics{};
    query_statistics(0, statistics);
    const uint64_t held = statistics.device.held_bytes + statistics.host.held_bytes;
    const uint64_t pooled = pool_.counters().held_bytes;
    return pool_.trim(excess(pooled, excess(held, target_bytes)));
  }

  // Blocks on the device are counted beneath, which spares the usual call any counting.
  void query_statistics(uint32_t flags, lamina_statistics_t& out) {
    {
      const std::lock_guard lock(host_lock_);
      host_statistics_.query(flags, out);
    }
    out.host.held_bytes = out.host.live_bytes;
    out.host.peak_held_bytes = out.host.peak_live_bytes;

    const lamina_counters_t beneath = upstream_.statistics(flags).device;
    const HostPool::Counters pooled = pool_.counters();
    const std::lock_guard lock(mutex_);
    note_peaks(beneath.live_bytes, pooled);
    out.device = {.live_bytes = beneath.live_bytes + pooled.live_bytes,
                  .held_bytes = beneath.live_bytes + pooled.held_bytes,
                  .peak_live_bytes = std::max(peak_live_bytes_, beneath.peak_live_bytes),
                  .peak_held_bytes = std::max(peak_held_bytes_, beneath.peak_live_bytes),
                  .allocations = beneath.allocations + pooled.hits + pooled.misses,
                  .frees = beneath.frees + pooled.frees,
                  .hits = pooled.hits,
                  .misses = beneath.allocations + pooled.misses};
    if ((flags & LAMINA_STATISTICS_RESET_PEAKS) == 0) return;
    peak_live_bytes_ = out.device.live_bytes;
    peak_held_bytes_ = out.device.held_bytes;
  }

  lamina_capability_t query_capability(const char* id) {
    static constexpr lamina_spill_table_t kSpill = {
        sizeof(kSpill), slot<&Spill::query_spilled>, slot<&Spill::set_max>,
        slot<&Spill::is_spilled_address>, slot<&Spill::forget_capacity>};
    static constexpr lamina_grace_table_t kGrace = {sizeof(kGrace), slot<&Spill::enable_grace>};
    static constexpr lamina_sharing_table_t kSharing = {sizeof(kSharing),
                                                        slot<&Spill::export_span>};
    if (is_capability<lamina_sharing_table_t>(id) && sharing_beneath_) return {&kSharing, this};
    if (is_capability<lamina_spill_table_t>(id) && host_heap_) return {&kSpill, this};
    if (is_capability<lamina_grace_table_t>(id) && grace_beneath_) return {&kGrace, this};
    return upstream_.query_capability(id);
  }

 private:
  bool can_spill(const lamina_request_t& request) const {
    if (!host_heap_ || (request.flags & ~LAMINA_REQUEST_SPILL) != 0 || request.source != nullptr) {
      return false;
    }
    const lamina_heap_t& asked = heaps_[request.heap];
    const lamina_heap_t& host = heaps_[*host_heap_];
    return (asked.flags & LAMINA_HEAP_SLOW) == 0 && has_all(host.allowed_usage, request.usage) &&
           has_all(host.memory_type, asked.memory_type & kHostAccess);
  }

  [[gnu::noinline]] lamina_status_t allocate_slowly(const lamina_request_t& request,
                                                    lamina_stream_t* stream, lamina_block_t& out) {
    if (!is_device_local(heaps_[request.heap].memory_type)) {
      return allocate_host_memory(request, stream, out);
    }
    const bool was_refused = (request.flags & LAMINA_REQUEST_SPILL) != 0;
    if (!was_refused && !is_watching_) return upstream_.allocate(request, stream, out);

    pool_.release_stale(clock_);
    const uint64_t live = upstream_.statistics().device.live_bytes;
    lamina_status_t status = LAMINA_OK;
    if (was_refused) {
      status = spill_refused(request, stream, live, out);
    } else if (!spill_ahead(request, stream, live, out)) {
      status = upstream_.allocate(request, stream, out);
    }
    if (status == LAMINA_OK) note_allocation(request, out, live);
    return status;
  }

  lamina_status_t allocate_host_memory(const lamina_request_t& request, lamina_stream_t* stream,
                                       lamina_block_t& out) {
    if (const auto status = upstream_.allocate(request, stream, out)) return status;
    const std::lock_guard lock(host_lock_);
    host_statistics_.allocated(out, /*hit=*/false);
    return LAMINA_OK;
  }

  lamina_status_t spill_refused(const lamina_request_t& request, lamina_stream_t* stream,
                                uint64_t live, lamina_block_t& out) {
    if (!can_spill(request)) return LAMINA_OUT_OF_MEMORY;
    lamina_status_t status = spill(request, stream, out);
    // At the cap, wait for what other streams have freed. Failing that, give back the idle chunks,
    // which are all too small.
    if (status == LAMINA_OUT_OF_MEMORY) {
      check(pool_.await_frees());
      status = spill(request, stream, out);
    }
    if (status == LAMINA_OUT_OF_MEMORY) {
      check(pool_.trim(0));
      status = spill(request, stream, out);
    }
    if (status != LAMINA_OK) return status;
    const std::lock_guard lock(mutex_);
    capacity_.note_refusal(live, request.size);
    return LAMINA_OK;
  }

  bool spill_ahead(const lamina_request_t& request, lamina_stream_t* stream, uint64_t live,
                   lamina_block_t& out) {
    if (!is_forecast(request) || !can_spill(request)) return false;
    std::unique_lock lock(mutex_);
    uint64_t rise = 0;
    update_forecast([&] { rise = forecast_.predict_rise(request.size, capacity_.bytes()); });
    if (rise == 0 || live + rise <= capacity_.bytes()) return false;
    const OutsideCapture outside_capture(self_);
    if (!outside_capture) return false;
    capacity_.refresh();
    if (live + rise <= capacity_.bytes()) return false;
    lock.unlock();
    if (guard([&] { return spill(request, stream, out); }) != LAMINA_OK) return false;
    ++allocations_ahead_;
    return true;
  }

  lamina_status_t spill(const lamina_request_t& request, lamina_stream_t* stream,
                        lamina_block_t& out) {
    lamina_request_t on_host = request;
    on_host.alignment = std::max(request.alignment, heaps_[*host_heap_].min_alignment);
    on_host.memory_type = heaps_[request.heap].memory_type;
    if (const auto status = pool_.allocate(on_host, stream, clock_, out)) return status;
    if (!has_announced_.exchange(true)) guard([&] { announce(); });
    return LAMINA_OK;
  }

  void announce() const {
    std::fprintf(stderr,
                 "lamina: device %u is full, so blocks now spill to host memory (up to %s), which "
                 "kernels reach far more slowly\n",
                 device_, format_size(pool_.max_bytes()).c_str());
  }

  static bool is_forecast(const lamina_request_t& request) {
    return request.may_spill != 0 && request.size >= Forecast::kSmallestBlock &&
           (request.flags & ~LAMINA_REQUEST_SPILL) == 0;
  }

  // Needs `mutex_`. A forecast is only an aid, so a lack of memory for it fails no request.
  template <class Update>
  void update_forecast(Update update) {
    try {
      update();
    } catch (const std::bad_alloc&) {
      forecast_.forget();
    }
  }

  // Needs `mutex_`.
  void note_peaks(uint64_t live_beneath, const HostPool::Counters& pooled) {
    peak_live_bytes_ = std::max(peak_live_bytes_, live_beneath + pooled.live_bytes);
    peak_held_bytes_ = std::max(peak_held_bytes_, live_beneath + pooled.held_bytes);
  }

  // `live` is what was on the device before.
  void note_allocation(const lamina_request_t& request, const lamina_block_t& block,
                       uint64_t live) {
    if (!is_spilled(block) && (block.flags & LAMINA_REQUEST_IMPORT) == 0) live += request.size;
    const std::lock_guard lock(mutex_);
    const HostPool::Counters pooled = pool_.counters();
    note_peaks(live, pooled);
    if (++clock_ % kAllocationsPerRefresh == 0) {
      if (const OutsideCapture outside_capture(self_); outside_capture) capacity_.refresh();
    }
    const uint64_t demand = live + pooled.live_bytes;
    const bool overflows =
        demand > capacity_.bytes() || (request.flags & LAMINA_REQUEST_SPILL) != 0;
    if (overflows) last_overflow_ = clock_;
    if (is_forecast(request)) {
      update_forecast([&] { forecast_.note_allocation(block.span, demand, overflows); });
    }

    const bool is_calm = clock_ - last_overflow_ > Forecast::kHorizon;
    if (is_calm) pool_.note_calm();
    is_watching_ = !is_calm || pooled.held_bytes != 0;
    if (is_watching_) return;
    forecast_.forget();
    capacity_.forget();
  }

  [[gnu::noinline]] lamina_status_t free_slowly(const lamina_block_t& block,
                                                lamina_stream_t* stream) {
    if (!is_device_local(block.memory_type)) return free_host_memory(block, stream);
    if (block.span.size >= Forecast::kSmallestBlock) {
      const std::lock_guard lock(mutex_);
      forecast_.note_free(block.span);
    }
    if (!is_spilled(block)) return upstream_.free(block, stream);
    if (pool_.free(block.span, stream, clock_)) return pool_.release_stale(clock_);
    if (spill_beneath_) return upstream_.free(block, stream);
    return fail(LAMINA_INVALID_ARGUMENT, "the spilled block is not live; was it freed twice?");
  }

  lamina_status_t free_host_memory(const lamina_block_t& block, lamina_stream_t* stream) {
    const lamina_status_t status = upstream_.free(block, stream);
    if (status == LAMINA_INVALID_ARGUMENT) return status;
    const std::lock_guard lock(host_lock_);
    host_statistics_.freed(block);
    return status;
  }

  void query_spilled(uint32_t flags, lamina_spill_statistics_t* out) {
    const HostPool::Counters pooled = pool_.counters(flags);
    *out = {.live_bytes = pooled.live_bytes,
            .held_bytes = pooled.held_bytes,
            .peak_live_bytes = pooled.peak_live_bytes,
            .peak_held_bytes = pooled.peak_held_bytes,
            .allocations = pooled.hits + pooled.misses,
            .allocations_ahead = allocations_ahead_,
            .max_bytes = pool_.max_bytes()};
  }

  void set_max(uint64_t max_bytes) { pool_.set_max(max_bytes); }
  uint32_t is_spilled_address(uint64_t address) { return pool_.contains(address) ? 1 : 0; }

  void forget_capacity() {
    const std::lock_guard lock(mutex_);
    capacity_.forget();
  }

  lamina_status_t enable_grace(uint32_t flags) {
    pool_.enable_grace(flags);
    return grace_beneath_->enable(grace_beneath_.context, flags);
  }

  lamina_status_t export_span(const lamina_span_t* span, uint32_t types, lamina_external_t* out) {
    if (!pool_.contains(*span)) {
      return sharing_beneath_->export_span(sharing_beneath_.context, span, types, out);
    }
    return fail(LAMINA_UNSUPPORTED, "the block was spilled to host memory, which cannot be ",
                "shared; allocate it exportable, or share a copy that fits the device");
  }

  const lamina_allocator_t* const self_;
  const Upstream upstream_;
  const uint32_t device_;
  const Vector<lamina_heap_t> heaps_;
  std::atomic<bool> is_watching_{false};  // written under `mutex_`
  const std::optional<uint32_t> host_heap_;
  const Capability<lamina_grace_table_t> grace_beneath_;
  const Capability<lamina_sharing_table_t> sharing_beneath_;
  const Capability<lamina_spill_table_t> spill_beneath_;
  HostPool pool_;
  std::atomic<bool> has_announced_;
  std::atomic<uint64_t> allocations_ahead_{0};
  std::atomic<uint64_t> clock_{0};  // counts the allocations that were watched

  SpinLock host_lock_;
  Statistics host_statistics_;  // of blocks that were asked of the host's heaps

  std::mutex mutex_;  // guards all that follows, and may be held while calling the pool's counters
  Capacity capacity_;
  Forecast forecast_;
  uint64_t last_overflow_ = 0;
  uint64_t peak_live_bytes_ = 0;
  uint64_t peak_held_bytes_ = 0;
};

constexpr std::array kOptions = {
    lamina_option_help_t{"max", "SIZE",
                         "the most host memory to hold (default: half of what is available)"},
    lamina_option_help_t{"quiet", "true|false", "do not say on stderr when spilling starts"},
};

}  // namespace
}  // namespace lamina::spill

LAMINA_PLUGIN_USING(other_streams_are_idle,
                    lamina::describe<lamina::spill::Spill>(
                        LAMINA_PLUGIN_LAYER, "spill", "uses host memory when the device is full",
                        lamina::spill::kOptions))
