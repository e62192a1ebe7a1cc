// The subcommands of lamina-bench. Each prints a table, and throws if nothing could be measured.
#pragma once

#include <chrono>
#include <string>
#include <vector>

#include "workloads.hpp"

namespace lamina::bench {

// `headroom`, unless 0, leaves only that multiple of the peak live bytes free on the device.
void compare_on_traces(const std::vector<Workload>& traces, const std::vector<std::string>& only,
                       double headroom);
void compare_under_threads(const std::vector<std::string>& only);
void run_patterns(const std::vector<Workload>& traces, const std::string& chain);
void run_while_busy(const std::vector<Workload>& traces, const std::string& chain);
void run_at_scale(const std::string& chain);
void run_slow_paths(const std::string& chain);

class Stopwatch {
 public:
  double ns() const {
    return std::chrono::duration<double, std::nano>(std::chrono::steady_clock::now() - start_)
        .count();
  }

 private:
  std::chrono::steady_clock::time_point start_ = std::chrono::steady_clock::now();
};

inline double waste_percent(uint64_t footprint, const Workload& workload) {
  return 100 * (static_cast<double>(footprint) / static_cast<double>(workload.peak_live_bytes) - 1);
}

}  // namespace lamina::bench
