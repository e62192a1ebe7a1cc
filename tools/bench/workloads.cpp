#include "workloads.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <filesystem>
#include <lamina/block.hpp>
#include <map>
#include <random>

namespace lamina::bench {
namespace {

constexpr uint32_t kGrowingBuffers = 64;

// Evenly spread over the logarithm.
double log_uniform(std::mt19937_64& random, double least, double most) {
  return least * std::pow(most / least, std::generate_canonical<double, 53>(random));
}

traces::Event allocation(uint32_t slot, uint64_t size) { return {size, slot, 0, 0, false}; }
traces::Event release(uint32_t slot, uint64_t size) { return {size, slot, 0, 0, true}; }

Workload completed(std::string name, std::vector<traces::Event> events) {
  Workload workload{{.events = std::move(events), .stream_count = 1}, std::move(name)};
  std::map<uint32_t, traces::Event> live;
  uint64_t live_bytes = 0;
  for (traces::Event& event : workload.events) {
    if (event.is_free) {
      event.stream = live.at(event.slot).stream;
      live.erase(event.slot);
      live_bytes -= event.size;
      continue;
    }
    live[event.slot] = event;
    live_bytes += event.size;
    workload.peak_live_bytes = std::max(workload.peak_live_bytes, live_bytes);
    workload.slot_count = std::max(workload.slot_count, event.slot + 1);
    workload.stream_count = std::max<uint32_t>(workload.stream_count, event.stream + 1);
  }
  for (const auto& survivor : live) {
    workload.events.push_back(survivor.second);
    workload.events.back().is_free = true;
  }
  return workload;
}

struct Growth {
  uint64_t size;
  uint64_t step;
};

Workload growing(std::string name, std::vector<Growth> buffers, uint64_t steps) {
  std::vector<traces::Event> events;
  for (uint64_t step = 0; step < steps; ++step) {
    for (uint32_t index = 0; index < buffers.size(); ++index) {
      Growth& buffer = buffers[index];
      const auto slot = static_cast<uint32_t>(2 * uint64_t{index} + step % 2);
      events.push_back(allocation(slot, buffer.size + buffer.step));
      if (step != 0) events.push_back(release(slot ^ 1, buffer.size));
      buffer.size += buffer.step;
    }
  }
  return completed(std::move(name), std::move(events));
}

}  // namespace

std::vector<uint64_t> random_sizes(uint64_t seed, size_t count, uint64_t least, uint64_t most) {
  std::mt19937_64 random(seed);
  std::vector<uint64_t> sizes(count);
  for (uint64_t& size : sizes) {
    size = static_cast<uint64_t>(
        log_uniform(random, static_cast<double>(least), static_cast<double>(most)));
  }
  return sizes;
}

Workload recorded(const std::string& path) {
  const std::string file = std::filesystem::path(path).filename();
  Workload workload =
      completed(traces::printable(file.substr(0, file.find('.'))), traces::read_trace(path).events);
  if (workload.events.empty()) throw traces::BadTrace(path + " has no allocations to measure");
  return workload;
}

Workload rescaled(const Workload& original, uint64_t seed) {
  std::mt19937_64 random(seed);
  std::map<uint64_t, uint64_t> sizes;
  std::vector<traces::Event> events = original.events;
  for (traces::Event& event : events) {
    uint64_t& size = sizes[event.size];
    if (size == 0) {
      size = static_cast<uint64_t>(
          std::ceil(static_cast<double>(event.size) * log_uniform(random, 0.5, 2)));
    }
    event.size = size;
  }
  return completed(fmt::format("{} rescaled {}", original.name, seed), std::move(events));
}

Workload growing_in_step(uint64_t bytes_per_token, uint64_t first_token, uint64_t last_token) {
  return growing(
      fmt::format("kv {} KiB x {}..{}", bytes_per_token / kKiB, first_token, last_token),
      std::vector(kGrowingBuffers, Growth{bytes_per_token * first_token, bytes_per_token}),
      last_token - first_token);
}

Workload growing_apart(uint64_t seed) {
  std::mt19937_64 random(seed);
  std::vector<Growth> buffers(kGrowingBuffers);
  for (Growth& buffer : buffers) {
    buffer.step = static_cast<uint64_t>(log_uniform(random, 4, 32)) * kKiB;
    buffer.size = buffer.step * static_cast<uint64_t>(log_uniform(random, 256, 2048));
  }
  return growing(fmt::format("kv mixed {}", seed), std::move(buffers), 2000);
}

Workload shrunk(const Workload& original, uint64_t peak_live_bytes) {
  const double factor =
      static_cast<double>(peak_live_bytes) / static_cast<double>(original.peak_live_bytes);
  std::vector<traces::Event> events = original.events;
  for (traces::Event& event : events) {
    event.size = static_cast<uint64_t>(std::ceil(static_cast<double>(event.size) * factor));
  }
  return completed(fmt::format("{} at {} MiB", original.name, peak_live_bytes / kMiB),
                   std::move(events));
}

Workload small_churn(uint64_t seed) {
  constexpr uint64_t kBudget = 10 * kMiB;
  std::mt19937_64 random(seed);
  std::vector<traces::Event> events;
  std::vector<traces::Event> live;
  uint64_t live_bytes = 0;
  for (uint32_t slot = 0; slot < 20'000; ++slot) {
    const auto size = static_cast<uint64_t>(log_uniform(random, 256, 3 * kMiB));
    while (live_bytes + size > kBudget) {
      std::swap(live[random() % live.size()], live.back());
      events.push_back(release(live.back().slot, live.back().size));
      live_bytes -= live.back().size;
      live.pop_back();
    }
    events.push_back(live.emplace_back(allocation(slot, size)));
    live_bytes += size;
  }
  return completed(fmt::format("random churn of 10 MiB {}", seed), std::move(events));
}

}  // namespace lamina::bench
