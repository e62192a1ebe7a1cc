// One chain on hard patterns, and on a device that is kept busy.
#include <fmt/format.h>

#include <lamina_traces/chain_target.hpp>
#include <lamina_traces/player.hpp>

#include "benchmarks.hpp"

namespace lamina::bench {
namespace {

using traces::ChainTarget;

// A fill of this size takes a GPU longer than it takes the host to queue it.
constexpr uint64_t kWorkBytes = 16 * kMiB;

// Queues work on the stream of each allocation.
class BusyTarget {
 public:
  using Block = ChainTarget::Block;

  explicit BusyTarget(ChainTarget& target)
      : target_(target),
        work_(target.chain().driver().allocate({.size = kWorkBytes})),
        span_(work_.info().span),
        transfer_(target.chain().capability<lamina_transfer_table_t>()) {}

  bool allocate(const traces::Event& event, Block& block) {
    if (!target_.allocate(event, block)) return false;
    check(transfer_->fill(transfer_.context, &span_, 0, 4, target_.stream_of(event)));
    return true;
  }
  void free(const traces::Event& event, Block& block) { target_.free(event, block); }

 private:
  ChainTarget& target_;
  Buffer work_;
  lamina_span_t span_;
  Capability<lamina_transfer_table_t> transfer_;
};

uint64_t footprint(const ChainTarget& target) {
  return target.chain().driver().statistics().device.peak_held_bytes;
}

// Returns the waste.
double report_pattern(const std::string& spec, const Workload& workload) {
  ChainTarget target(Chain::create(spec), workload);
  traces::Player player(workload, target);
  const Stopwatch watch;
  if (!player.play_all()) throw target.failure();
  const double ns = watch.ns() / static_cast<double>(workload.events.size());
  const double waste = waste_percent(footprint(target), workload);
  fmt::print("{:<36} {:>12} {:>12} {:>7.1f}% {:>9.0f}\n", workload.name,
             format_size(workload.peak_live_bytes), format_size(footprint(target)), waste, ns);
  return waste;
}

}  // namespace

void run_patterns(const std::vector<Workload>& traces, const std::string& chain) {
  constexpr uint64_t kSeeds = 3;
  // Keeps the vendor's runtime started, which would otherwise be timed with every pattern.
  const Chain warm = Chain::create(chain);
  fmt::print("{:<36} {:>12} {:>12} {:>8} {:>9}\n", "Pattern, one cold pass", "Peak live",
             "Footprint", "Waste", "ns/call");
  report_pattern(chain, growing_in_step(4 * kKiB, 1024, 3072));
  report_pattern(chain, growing_in_step(8 * kKiB, 128, 4096));
  report_pattern(chain, growing_in_step(32 * kKiB, 512, 2048));
  report_pattern(chain, growing_in_step(128 * kKiB, 256, 1024));
  report_pattern(chain, growing_apart(1));
  report_pattern(chain, small_churn(1));
  for (const Workload& trace : traces) report_pattern(chain, shrunk(trace, 10 * kMiB));
  double total = 0;
  for (uint64_t seed = 1; seed <= kSeeds; ++seed) {
    for (const Workload& trace : traces) total += report_pattern(chain, rescaled(trace, seed));
  }
  if (traces.empty()) return;
  fmt::print("Mean waste of the rescaled traces: {:.2f}%\n",
             total / static_cast<double>(kSeeds * traces.size()));
}

void run_while_busy(const std::vector<Workload>& traces, const std::string& chain) {
  fmt::print("{:<24} {:>5} {:>8} {:>11} {:>11} {:>13} {:>9}\n", "Trace", "Pass", "Waste",
             "Host waits", "Waited ms", "Device waits", "Total ms");
  for (const Workload& trace : traces) {
    ChainTarget target(Chain::create(chain), trace);
    BusyTarget busy(target);
    traces::Player player(trace, busy);
    for (int pass = 1; pass <= 2; ++pass) {
      const lamina_chain_info_t before = target.chain().info();
      const Stopwatch watch;
      if (!player.play_all()) throw target.failure();
      const lamina_chain_info_t after = target.chain().info();
      target.chain().synchronize();
      fmt::print("{:<24} {:>5} {:>7.1f}% {:>11} {:>11.1f} {:>13} {:>9.0f}\n", trace.name, pass,
                 waste_percent(footprint(target) - kWorkBytes, trace),
                 after.host_waits - before.host_waits,
                 static_cast<double>(after.host_wait_ns - before.host_wait_ns) / 1e6,
                 after.device_waits - before.device_waits, watch.ns() / 1e6);
    }
  }
}

}  // namespace lamina::bench
