// The `debug` layer: finds misuse. Patterns are written in stream order. The device checks them in
// that order too where it can; otherwise they are read back once the fence behind them has passed.
// The lock is never held while waiting for a fence or the upstream.
// A call that may read or unmap memory first excludes capture, so none can begin halfway through.
#include <chrono>
#include <cinttypes>
#include <cstdio>
#include <lamina/guards.hpp>
#include <lamina/plugin.hpp>
#include <lamina/statistics.hpp>
#include <mutex>

#include "ledger.hpp"
#include "patterns.hpp"
#include "placement.hpp"
#include "process_hooks.hpp"
#include "reporter.hpp"
#include "scans.hpp"
#include "settings.hpp"
#include "stack_text.hpp"

namespace lamina::debug {
namespace {

// The loader adds the flag for spilling to a request that has none of its own.
bool may_guard(uint32_t flags) { return (flags & ~LAMINA_REQUEST_SPILL) == 0; }

// Whether it can go upstream while work is still queued on it. A guard page's unmap cannot.
bool may_leave_early(const Record& record) { return !record.placement.has_hole(); }

bool has_passed(lamina_fence_t fence) {
  return api().fence_precedes(fence, LAMINA_HOST_STREAM) != 0;
}

class Debug {
 public:
  explicit Debug(const lamina_create_info_t& info)
      : self_(info.self),
        upstream_(info),
        settings_(Options(info)),
        patterns_(info, settings_),
        placer_(info, patterns_.available() ? settings_.guard : 0, settings_.guard_page),
        ledger_(info.host_allocator, settings_.quarantine),
        scans_(info),
        reporter_(settings_.frames) {}
  Debug(const Debug&) = delete;
  Debug& operator=(const Debug&) = delete;

  ~Debug() {
    trim(0);
    Lock lock(mutex_);
    // Leaked blocks may still be in use on any stream.
    if (report_live(UINT64_MAX) > 0) api().device_wait(self_);
    for (auto& [serial, record] : ledger_.records()) {
      if (record.stage == Stage::kReleased) continue;
      inspect(record);
      placer_.release(record.placement, record.fence.stream);
    }
  }

  lamina_status_t allocate(const lamina_request_t& request, lamina_stream_t* stream,
                           lamina_block_t& out) {
    Record record{.allocated_by = capture_stack(settings_.frames), .heap = request.heap};
    const OutsideCapture outside_capture(self_);
    const bool capturing = !outside_capture;
    lamina_status_t status = capturing ? LAMINA_OK : catch_up(stream);
    // To the upstream, a place that is quarantined here is still in use.
    if ((request.flags & LAMINA_REQUEST_PLACED) != 0) keep_first(status, trim(0));
    if (status != LAMINA_OK) return status;

    status = !may_guard(request.flags) || capturing
                 ? placer_.place_bare(request, stream, record.placement)
                 : placer_.place_guarded(request, stream, record.placement);
    if (status != LAMINA_OK) return status;
    if (!capturing) status = patterns_.paint_new(record, stream);
    if (status == LAMINA_OK) {
      status = guard([&] {
        const Lock lock(mutex_);
        out = ledger_.add(record, stream);
        statistics_.acquired(record.placement.memory);
        statistics_.allocated(out, /*hit=*/false);
      });
    }
    if (status != LAMINA_OK) placer_.release(record.placement, stream);
    return status;
  }

  lamina_status_t free(const lamina_block_t& block, lamina_stream_t* stream) {
    const lamina_stack_t caller = capture_stack(settings_.frames);
    const OutsideCapture outside_capture(self_);
    Lock lock(mutex_);
    Record* record = ledger_.claim(block, caller, reporter_);
    if (record == nullptr) {
      return api().fail(LAMINA_INVALID_ARGUMENT,
                        "the block was freed before, or is not one of this chain's");
    }
    const bool wrong_size = block.span.size != record->block().span.size;
    if (wrong_size) {
      reporter_.report_bad_free(LAMINA_FINDING_WRONG_SIZE, *record, caller, 0, block.span.size);
    }
    record->freed_by = caller;
    statistics_.freed(record->block());

    const lamina_status_t status = !may_guard(record->block().flags)
                                       ? release(*record, stream, lock)
                                       : quarantine(*record, stream, !outside_capture, lock);
    if (wrong_size)
      return api().fail(LAMINA_INVALID_ARGUMENT, "the block was freed with the wrong size");
    // A driver may need memory to fill or read. That loses a check, but must not fail a free.
    const bool ran_out = status == LAMINA_OUT_OF_MEMORY || status == LAMINA_OUT_OF_HOST_MEMORY;
    return ran_out ? LAMINA_OK : status;
  }

  lamina_status_t trim(uint64_t target_bytes) {
    const OutsideCapture outside_capture(self_);
    if (!outside_capture) return LAMINA_OK;
    Lock lock(mutex_);
    lamina_status_t status = LAMINA_OK;
    // Other threads may keep freeing, so the steps are bounded. A block takes one to be released,
    // and two more if it must first be waited for.
    for (uint64_t releases = ledger_.held_count(), steps = 3 * releases;
         steps > 0 && releases > 0 && statistics_.held_bytes() > target_bytes; --steps) {
      if (Record* record = ledger_.next_to_release()) {
        releases -= has_passed(record->fence) ? 1 : 0;
        keep_first(status, release_if_idle(*record, lock));
      } else if (ledger_.oldest_pending() != nullptr) {
        keep_first(status, wait_for_oldest(lock));
      } else {
        break;
      }
    }
    if (target_bytes == 0) keep_first(status, finish_scans(lock));
    return status;
  }

  void query_statistics(uint32_t flags, lamina_statistics_t& out) {
    const Lock lock(mutex_);
    statistics_.query(flags, out);
  }

  lamina_capability_t query_capability(const char* id) {
    static constexpr lamina_findings_table_t kFindings{sizeof(kFindings),
                                                       slot<&Debug::set_handler>,
                                                       slot<&Debug::check_all>,
                                                       slot<&Debug::report_leaks>,
                                                       slot<&Debug::report_bad_free>,
                                                       slot<&Debug::take_findings>,
                                                       slot<&Debug::allow_live_at_exit>};
    static constexpr lamina_walk_table_t kWalk{sizeof(kWalk), slot<&Debug::walk>};
    if (is_capability<lamina_findings_table_t>(id)) return {&kFindings, this};
    if (is_capability<lamina_walk_table_t>(id)) return {&kWalk, this};
    return upstream_.query_capability(id);
  }

 private:
  using Lock = std::unique_lock<std::timed_mutex>;

  // Starts a freed block on its way to the quarantine.
  lamina_status_t quarantine(Record& record, lamina_stream_t* stream, bool capturing, Lock& lock) {
    lamina_status_t status = LAMINA_OK;
    record.body_owed = patterns_.fills() && !capturing;
    bool scanning = false;
    if (const StreamPin pin(stream); pin && !capturing) {
      if (record.body_owed) status = patterns_.paint_freed(record, stream);
      scanning = may_leave_early(record) && queue_scan(record, kGuards, stream);
    }
    ledger_.mark(record, stream);
    ledger_.advance(record, scanning ? Stage::kQuarantined : Stage::kPending);
    if (capturing) return status;

    keep_first(status, collect_finished());
    for (;;) {
      if (ledger_.quarantine_overfull()) {
        keep_first(status, evict(*ledger_.next_to_release(), lock));
      } else if (ledger_.pending_bytes() > settings_.backlog) {
        keep_first(status, wait_for_oldest(lock));
      } else {
        break;
      }
    }
    return status;
  }

  // An allocation is the one time that an unregistered stream may be used, so the blocks that were
  // freed on it get their fill now.
  lamina_status_t catch_up(lamina_stream_t* stream) {
    const Lock lock(mutex_);
    lamina_status_t status = LAMINA_OK;
    for (Record* record = ledger_.pending_on(stream).newest();
         record != nullptr && record->body_owed; record = Ledger::Queue::older(record)) {
      if (record->fence.stream != stream) continue;
      keep_first(status, patterns_.paint_freed(*record, stream));
      ledger_.mark(*record, stream);
    }
    keep_first(status, collect_finished());
    return status;
  }

  // Reports what scans have found. Checks the guards of pending blocks that the device is done
  // with, and quarantines them.
  lamina_status_t collect_finished() {
    scans_.collect(reporter_);
    lamina_status_t status = LAMINA_OK;
    for (const Ledger::Queue& queue : ledger_.pending()) {
      while (!queue.empty() &&
             api().fence_order(queue.oldest()->fence, LAMINA_HOST_STREAM) == LAMINA_OK) {
        Record& record = *queue.oldest();
        keep_first(status, patterns_.inspect(record, kGuards, reporter_));
        ledger_.advance(record, Stage::kQuarantined);
      }
    }
    return status;
  }

  lamina_status_t wait_for_oldest(Lock& lock) {
    const lamina_fence_t fence = ledger_.oldest_pending()->fence;
    const uint64_t tick = ledger_.oldest_pending()->tick;
    lock.unlock();
    const lamina_status_t status = api().fence_wait(fence);
    lock.lock();
    if (status == LAMINA_OK) return collect_finished();

    // The device has failed, so the block goes back unread.
    Record* record = ledger_.oldest_pending();
    if (record != nullptr && record->tick == tick) release(*record, fence.stream, lock);
    return status;
  }

  // Other threads may keep adding scans, so the waits are bounded.
  lamina_status_t finish_scans(Lock& lock) {
    for (uint32_t waits = scans_.unfinished(); waits > 0 && scans_.unfinished() > 0; --waits) {
      const lamina_fence_t fence = *scans_.next_fence();
      lock.unlock();
      const lamina_status_t status = api().fence_wait(fence);
      lock.lock();
      if (status != LAMINA_OK) return status;
      scans_.collect(reporter_);
    }
    return LAMINA_OK;
  }

  bool queue_scan(Record& record, Parts parts, lamina_stream_t* stream) {
    return scans_.has_room() && !patterns_.sleeps(record) && scans_.queue(record, parts, stream);
  }

  // Checks a record whose fence has passed, before it returns.
  lamina_status_t inspect(Record& record) {
    if (!queue_scan(record, kAllParts, LAMINA_HOST_STREAM)) {
      return patterns_.inspect(record, kAllParts, reporter_);
    }
    scans_.collect(reporter_);
    return LAMINA_OK;
  }

  // Behind a scan, the memory can go back at once, in the order of the stream that freed it.
  lamina_status_t evict(Record& record, Lock& lock) {
    lamina_stream_t* const stream = record.fence.stream;
    bool scanning = false;
    if (stream != LAMINA_HOST_STREAM && may_leave_early(record)) {
      const StreamPin pin(stream);
      scanning = pin && queue_scan(record, kAllParts, stream);
    }
    return scanning ? release(record, stream, lock) : release_if_idle(record, lock);
  }

  // Either way, the record leaves the quarantine.
  lamina_status_t release_if_idle(Record& record, Lock& lock) {
    if (!has_passed(record.fence)) {
      ledger_.advance(record, Stage::kPending);
      return LAMINA_OK;
    }
    lamina_status_t status = inspect(record);
    keep_first(status, release(record, LAMINA_HOST_STREAM, lock));
    return status;
  }

  lamina_status_t release(Record& record, lamina_stream_t* stream, Lock& lock) {
    const Placement placement = record.placement;
    statistics_.released(placement.memory);
    ledger_.advance(record, Stage::kReleased);
    lock.unlock();
    const lamina_status_t status = placer_.release(placement, stream);
    lock.lock();
    return status;
  }

  void set_handler(Reporter::Handler handler, void* user) {
    const Lock lock(mutex_);
    reporter_.set_handler(handler, user);
  }

  lamina_status_t check_all() {
    const OutsideCapture outside_capture(self_);
    if (!outside_capture) {
      return fail(LAMINA_FAILED_PRECONDITION, "memory cannot be checked during a graph capture");
    }
    Lock lock(mutex_);
    // What other threads paint from here on may not have reached memory after the wait.
    const uint64_t settled = ledger_.clock();
    lock.unlock();
    check(api().device_wait(self_));
    lock.lock();
    scans_.collect(reporter_);
    for (auto& [serial, record] : ledger_.records()) {
      if (record.stage == Stage::kReleased || record.tick > settled) continue;
      check(inspect(record));
    }
    return LAMINA_OK;
  }

  // Reports the first `most` live blocks, and returns how many there are.
  uint64_t report_live(uint64_t most) {
    uint64_t count = 0;
    for (const auto& [serial, record] : ledger_.records()) {
      if (record.stage != Stage::kLive) continue;
      if (++count <= most) reporter_.report_leak(record);
    }
    return count;
  }

  void report_leaks() {
    const Lock lock(mutex_);
    report_live(UINT64_MAX);
  }

  uint64_t take_findings(char* out_text, size_t capacity) {
    const Lock lock(mutex_);
    return reporter_.take(out_text, capacity);
  }

  void allow_live_at_exit() {
    const Lock lock(mutex_);
    live_at_exit_is_leak_ = false;
  }

  // A thread that exits or faults inside this layer holds the lock for good.
  Lock lock_unless_stuck() {
    return {mutex_, std::chrono::system_clock::now() + std::chrono::milliseconds(100)};
  }

  void report_fault(uint64_t address) {
    if (!settings_.guard_page) return;
    if (const Lock lock = lock_unless_stuck()) ledger_.explain_fault(address, reporter_);
  }

  // Something judges the job by the findings file, so damage that no call came to find counts too.
  void check_at_exit() {
    if (!lock_unless_stuck()) return;
    set_handler(nullptr, nullptr);  // whatever the host's uses may have been destroyed by now
    guard([&] { return check_all(); });
  }

  void report_at_exit() {
    const Lock lock = lock_unless_stuck();
    if (!lock || !live_at_exit_is_leak_) return;
    constexpr uint64_t kMostListed = 32;
    reporter_.set_handler(nullptr, nullptr);  // whatever the host's uses has been destroyed by now
    const uint64_t count = report_live(kMostListed);
    if (count <= kMostListed) return;
    std::fprintf(stderr, "lamina debug: %" PRIu64 " more blocks were live at exit\n",
                 count - kMostListed);
  }

  void report_bad_free(uint64_t device_address, uint64_t size) {
    const lamina_stack_t caller = capture_stack(settings_.frames);
    const Lock lock(mutex_);
    ledger_.explain_bad_free(device_address, size, caller, reporter_);
  }

  void walk(void (*visit)(void* user, const lamina_extent_t* extent), void* user) {
    const Lock lock(mutex_);
    for (const auto& [serial, record] : ledger_.records()) {
      if (record.stage == Stage::kReleased || record.imported()) continue;
      const lamina_block_t& block = record.block();
      const lamina_span_t outline = record.placement.outline();
      const uint64_t lead = block.span.offset - outline.offset;
      const lamina_extent_t extent{
          .device_address = block.device_address != 0 ? block.device_address - lead : 0,
          .span = outline,
          .state = record.stage == Stage::kLive ? LAMINA_EXTENT_LIVE : LAMINA_EXTENT_FREE,
          .heap = record.heap,
          .stream = record.fence.stream};
      visit(user, &extent);
    }
  }

  const lamina_allocator_t* self_;
  Upstream upstream_;
  Settings settings_;
  Patterns patterns_;
  Placer placer_;
  std::timed_mutex mutex_;  // guards reading patterns, and all that follows
  Ledger ledger_;
  Scans scans_;
  Reporter reporter_;
  Statistics statistics_;
  bool live_at_exit_is_leak_ = true;
  ProcessHooks hooks_{findings_file() != nullptr ? slot<&Debug::check_at_exit> : nullptr,
                      slot<&Debug::report_at_exit>, slot<&Debug::report_fault>, this};
};

}  // namespace
}  // namespace lamina::debug

LAMINA_PLUGIN_USING(stacks, lamina::describe<lamina::debug::Debug>(
                                LAMINA_PLUGIN_LAYER, "debug",
                                "finds overruns, writes after free, bad frees and leaks",
                                lamina::debug::kOptions))
