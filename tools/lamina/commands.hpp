// The subcommands. Each returns the exit status, and throws for a bad call or bad input.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace lamina::cli {

inline constexpr int kExitSuccess = 0;
inline constexpr int kExitAllocationFailed = 1;
inline constexpr int kExitBadInput = 2;

struct InfoOptions {
  std::string chain;                // empty for the default
  std::vector<std::string> layers;  // stacked on it
  bool json = false;
};

struct ReplayOptions {
  std::vector<std::string> files;
  std::vector<std::string> chains;  // empty for the default set
  std::vector<std::string> layers;  // stacked on each
  std::optional<uint32_t> device;
  std::optional<uint64_t> capacity;
  std::optional<uint64_t> card;
  bool find_capacity = false;
  bool brief = false;
  uint32_t passes = 1;
  bool json = false;
  std::string html;
  std::optional<uint64_t> map_moment;
};

int run_info(const InfoOptions& options);
int run_replay(const ReplayOptions& options);

}  // namespace lamina::cli
