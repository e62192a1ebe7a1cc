#include "measure.hpp"

#include <algorithm>
#include <bit>
#include <chrono>
#include <lamina_traces/player.hpp>

#include "chains.hpp"
#include "machine_limits.hpp"
#include "pooled_target.hpp"

namespace lamina::cli {
namespace {

using Clock = std::chrono::steady_clock;

constexpr uint64_t kEventsPerProgress = 1 << 14;
constexpr size_t kBlocksInFailure = 5;

class Measurement {
 public:
  Measurement(const Trace& trace, Chain chain, const PlayOptions& options)
      : trace_(trace),
        options_(options),
        target_(std::move(chain), trace),
        driver_(target_.chain().driver()),
        spills_(target_.chain().capability<lamina_spill_table_t>()),
        player_(trace, target_) {}

  ChainResult run(Progress& progress) && {
    for (uint32_t pass = 0; pass < options_.passes && result_.failed_allocations == 0; ++pass) {
      const lamina_counters_t before = driver_counters();
      const Moment reached = play_pass(pass, progress);
      const lamina_counters_t after = driver_counters();
      result_.driver_allocations = after.allocations - before.allocations;
      result_.driver_frees = after.frees - before.frees;
      const double ns = std::chrono::duration<double, std::nano>(elapsed_).count();
      result_.ns_per_call = ns / static_cast<double>(std::max<Moment>(reached, 1));
      if (pass == 0) result_.first_pass_ms = ns / 1e6;
      player_.free_live(reached);
    }
    return std::move(result_);
  }

 private:
  // Host and device memory together, less what was spilled. Each read starts a new peak.
  lamina_counters_t driver_counters() {
    auto [device, host] = driver_.statistics(LAMINA_STATISTICS_RESET_PEAKS);
    if (spills_) {
      // A trace asks only for device memory, so all of the host's stood in for that.
      result_.peak_spilled = std::max(result_.peak_spilled, host.peak_held_bytes);
      host.held_bytes = host.peak_held_bytes = 0;
    }
    const uint64_t peak = device.peak_held_bytes + host.peak_held_bytes;
    result_.peak_footprint = std::max(result_.peak_footprint, peak);
    point_peak_ = std::max(point_peak_, peak);
    return {.held_bytes = device.held_bytes + host.held_bytes,
            .allocations = device.allocations + host.allocations,
            .frees = device.frees + host.frees};
  }

  Moment play_pass(uint32_t pass, Progress& progress) {
    const Observation watch = pass == 0 ? options_.observation : Observation();
    const Moment end = trace_.events.size();
    const uint64_t step = watch.events_per_point != 0 ? watch.events_per_point : kEventsPerProgress;
    auto map_moment = watch.map_moments.begin();
    auto change = trace_.pool_changes.begin();
    const traces::RecordedFailure* fatal = trace_.fatal_failure();
    elapsed_ = {};
    for (Moment now = 0;;) {
      for (; change != trace_.pool_changes.end() && change->moment == now; ++change) {
        if (!target_.apply(*change)) note_failure(now, change->bytes, 0);
      }
      if (map_moment != watch.map_moments.end() && *map_moment == now) {
        result_.maps.push_back(map(watch.stretches_per_map));
        ++map_moment;
      }
      if (fatal != nullptr && fatal->moment == now) play_once(*std::exchange(fatal, nullptr));
      if (watch.events_per_point != 0 && now != 0 && (now % step == 0 || now == end)) {
        driver_counters();
        result_.timeline.push_back(std::exchange(point_peak_, 0));
      }
      if (now == end) return now;
      if (result_.failed_allocations >= options_.max_failures) {
        result_.gave_up = true;
        return now;
      }
      Moment stop = std::min(end, (now / step + 1) * step);
      if (change != trace_.pool_changes.end()) stop = std::min(stop, change->moment);
      if (map_moment != watch.map_moments.end()) stop = std::min(stop, *map_moment);
      if (fatal != nullptr) stop = std::min(stop, fatal->moment);

      const Clock::time_point start = Clock::now();
      now = player_.play(now, stop);
      elapsed_ += Clock::now() - start;
      if (now != stop) {
        note_failure(now, trace_.events[now].size, trace_.stack_of(now));
        ++now;
      }
      progress.show((pass + static_cast<double>(now) / static_cast<double>(end)) / options_.passes);
    }
  }

  void play_once(const traces::RecordedFailure& request) {
    const traces::Event event{.size = request.size, .stream = request.stream};
    lamina_block_t block{};
    if (target_.allocate(event, block)) return target_.free(event, block);
    note_failure(request.moment, request.size, request.stack);
  }

  AddressMap map(size_t most_stretches) const {
    return map_addresses(target_.chain(), player_.blocks(), most_stretches);
  }

  bool passes_a_limit_of_the_chain(uint64_t size) const {
    for (Chain link = target_.chain(); link; link = link.upstream()) {
      uint64_t allowed = UINT64_MAX;
      uint64_t used = 0;
      const auto budget = link.capability<lamina_budget_table_t>();
      if (budget) budget->query(budget.context, &allowed, &used);
      if (used + size > allowed) return true;
    }
    return size > target_.chain().heaps().front().max_allocation_size;
  }

  void note_failure(Moment moment, uint64_t size, uint32_t stack) {
    if (result_.failed_allocations++ != 0) return;
    const Error error = target_.failure();
    if (error.status() == LAMINA_OUT_OF_HOST_MEMORY) blame_this_machine(error.what());
    if (!passes_a_limit_of_the_chain(size) && !has_addresses_for(size)) {
      blame_this_machine("the process is out of address space");
    }
    Failure& failure = result_.first_failure.emplace();
    failure.message = error.what();
    failure.moment = moment;
    failure.size = size;
    failure.stack = stack;
    failure.idle_in_pools = target_.idle_in_pools();
    for (const lamina_block_t& block : player_.blocks()) failure.live_bytes += block.span.size;
    failure.held_bytes = driver_counters().held_bytes;
    failure.largest_free_range = map(1).largest_free_range;
    failure.largest_blocks = largest_live_blocks(trace_, moment, kBlocksInFailure);
  }

  const Trace& trace_;
  const PlayOptions& options_;
  PooledTarget target_;
  Chain driver_;
  bool spills_;
  traces::Player<PooledTarget> player_;
  ChainResult result_;
  Clock::duration elapsed_{};
  uint64_t point_peak_ = 0;
};

}  // namespace

ChainResult play(const Trace& trace, Chain chain, const PlayOptions& options, Progress& progress) {
  return Measurement(trace, std::move(chain), options).run(progress);
}

std::optional<uint64_t> find_min_capacity(const Trace& trace, const std::string& spec,
                                          uint32_t passes, Progress& progress) {
  const auto attempt = [&](std::optional<uint64_t> capacity) {
    return play(trace, make_chain(spec, capacity), {.passes = passes, .max_failures = 1}, progress);
  };
  const ChainResult unlimited = attempt(std::nullopt);
  if (unlimited.failed_allocations != 0) return std::nullopt;
  if (unlimited.peak_footprint == 0) return 0;

  // In steps of a page, or finer for a small job.
  const uint64_t step = std::min(2 * kMiB, std::bit_ceil(unlimited.peak_footprint / 1024));
  uint64_t too_few = (std::max<uint64_t>(trace.peak_live_bytes, 1) - 1) / step;
  uint64_t enough = align_up(unlimited.peak_footprint, step) / step;
  while (too_few + 1 < enough) {
    const uint64_t middle = too_few + (enough - too_few) / 2;
    const ChainResult result = attempt(middle * step);
    (result.fits(middle * step) && result.peak_spilled == 0 ? enough : too_few) = middle;
  }
  return enough * step;
}

std::vector<LiveBlock> largest_live_blocks(const Trace& trace, Moment moment, size_t count) {
  std::vector<uint32_t> live = trace.live_at(moment);
  const auto last = live.begin() + static_cast<ptrdiff_t>(std::min(count, live.size()));
  std::partial_sort(live.begin(), last, live.end(), [&](uint32_t a, uint32_t b) {
    return std::pair(trace.events[b].size, a) < std::pair(trace.events[a].size, b);
  });
  std::vector<LiveBlock> blocks;
  for (auto index = live.begin(); index != last; ++index) {
    blocks.push_back({trace.events[*index].size, Moment{*index} + 1, trace.stack_of(*index)});
  }
  return blocks;
}

}  // namespace lamina::cli
