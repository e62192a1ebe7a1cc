// Recorded jobs through each contender, judged by the device's own count of memory in use.
#include <fmt/format.h>

#include <algorithm>
#include <lamina_traces/player.hpp>

#include "benchmarks.hpp"
#include "contenders.hpp"

namespace lamina::bench {
namespace {

// Asking the device is slow, so it is done at the peak and after calls that took this long.
constexpr double kDriverCallNs = 5'000;
// A contender that calls the driver every time would take minutes, and is judged on this much.
constexpr double kLongestSamplingNs = 4e9;

struct Score {
  enum { kFinished, kCutShort, kOutOfMemory } outcome;
  double waste;
  double first_pass_ms;
  double ns_per_call;
};

// A contender as the target of a Player. The first stream is the null stream.
class PointerTarget {
 public:
  using Block = void*;

  PointerTarget(const Allocator& allocator, uint32_t stream_count)
      : allocator_(allocator), streams_(stream_count, nullptr) {
    std::generate(streams_.begin() + 1, streams_.end(), allocator.make_stream);
  }

  bool allocate(const traces::Event& event, Block& pointer) {
    pointer = allocator_.malloc(event.size, 0, streams_[event.stream]);
    return pointer != nullptr;
  }
  void free(const traces::Event& event, Block pointer) {
    allocator_.free(pointer, event.size, 0, streams_[event.stream]);
  }

 private:
  Allocator allocator_;
  std::vector<void*> streams_;
};

Score replay(const Workload& workload, double headroom, Rig& rig, const Allocator& allocator) {
  PointerTarget target(allocator, workload.stream_count);
  traces::Player player(workload, target);
  if (headroom != 0) {
    rig.leave_free(static_cast<uint64_t>(headroom * static_cast<double>(workload.peak_live_bytes)));
  }

  const uint64_t before = rig.used_bytes();
  uint64_t most = before;
  const Stopwatch sampling;
  std::array<double, 2> sampled_ns{};
  for (double& total_ns : sampled_ns) {
    double calls = 0;
    uint64_t live = 0;
    for (traces::Moment now = 0; now < workload.events.size(); ++now) {
      const traces::Event& event = workload.events[now];
      const Stopwatch watch;
      if (player.play(now, now + 1) == now) return {Score::kOutOfMemory};
      const double ns = watch.ns();
      total_ns += ns;
      ++calls;
      live += event.is_free ? -event.size : event.size;
      if (ns <= kDriverCallNs && live != workload.peak_live_bytes) continue;
      most = std::max(most, rig.used_bytes());
      if (sampling.ns() > kLongestSamplingNs) return {Score::kCutShort, 0, 0, total_ns / calls};
    }
  }
  std::array<double, 3> warm_ns{};
  for (double& ns : warm_ns) {
    const Stopwatch watch;
    if (!player.play_all()) return {Score::kOutOfMemory};
    ns = watch.ns() / static_cast<double>(workload.events.size());
  }
  std::sort(warm_ns.begin(), warm_ns.end());
  most = std::max(most, rig.used_bytes());
  return {Score::kFinished, waste_percent(most - before, workload), sampled_ns[0] / 1e6,
          warm_ns[1]};
}

void print_row(const std::string& workload, const std::string& contender, const Score& score) {
  fmt::print("{:<24} {:<18} ", workload, contender);
  if (score.outcome == Score::kOutOfMemory) return fmt::print("out of memory\n");
  if (score.outcome == Score::kCutShort) {
    return fmt::print("{:>8} {:>14} {:>9.0f}\n", "-", "cut short", score.ns_per_call);
  }
  fmt::print("{:>7.1f}% {:>11.0f} ms {:>9.0f}\n", score.waste, score.first_pass_ms,
             score.ns_per_call);
}

// Mean waste, summed first passes and the median time; or the worst outcome.
Score overall(std::vector<Score> scores) {
  Score total{};
  for (const Score& score : scores) {
    total.outcome = std::max(total.outcome, score.outcome);
    total.waste += score.waste / static_cast<double>(scores.size());
    total.first_pass_ms += score.first_pass_ms;
  }
  std::sort(scores.begin(), scores.end(), [](const Score& one, const Score& other) {
    return one.ns_per_call < other.ns_per_call;
  });
  total.ns_per_call =
      (scores[scores.size() / 2].ns_per_call + scores[(scores.size() - 1) / 2].ns_per_call) / 2;
  return total;
}

}  // namespace

void compare_on_traces(const std::vector<Workload>& traces, const std::vector<std::string>& only,
                       double headroom) {
  fmt::print("{:<24} {:<18} {:>8} {:>14} {:>9}\n", "Trace", "Allocator", "Waste", "First pass",
             "Warm ns");
  size_t ran = 0;
  for (const Contender& contender : contenders(only)) {
    std::vector<Score> scores;
    for (const Workload& trace : traces) {
      const auto score = in_child<Score>(contender, [&](Rig& rig, const Allocator& allocator) {
        return replay(trace, headroom, rig, allocator);
      });
      if (!score) break;
      print_row(trace.name, contender.name, scores.emplace_back(*score));
    }
    if (scores.size() < traces.size()) continue;
    ++ran;
    if (scores.size() > 1) print_row("(mean, sum, median)", contender.name, overall(scores));
  }
  check_enough_ran(ran, only);
}

}  // namespace lamina::bench
