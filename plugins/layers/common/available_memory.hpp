// How much more memory the host can give this process, for layers that pin much of it.
#pragma once

#include <algorithm>
#include <cstdint>
#include <filesystem>
#include <fstream>
#include <lamina/block.hpp>
#include <limits>
#include <optional>
#include <string>

namespace lamina {
namespace detail {

// The number that follows `key` at the start of a line, or without a key the file's first word.
inline std::optional<uint64_t> read_number(const std::filesystem::path& file,
                                           std::string_view key = {}) {
  std::ifstream input(file);
  for (std::string word; !key.empty() && input >> word && word != key;) {
    input.ignore(std::numeric_limits<std::streamsize>::max(), '\n');
  }
  uint64_t number = 0;
  return input >> number ? std::optional(number) : std::nullopt;
}

struct CgroupFiles {
  const char* mount;
  const char* limit;
  const char* usage;
  const char* idle_cache;  // a key of memory.stat
};
inline constexpr CgroupFiles kCgroupV1 = {"sys/fs/cgroup/memory", "memory.limit_in_bytes",
                                          "memory.usage_in_bytes", "total_inactive_file"};
inline constexpr CgroupFiles kCgroupV2 = {"sys/fs/cgroup", "memory.max", "memory.current",
                                          "inactive_file"};

// Each ancestor's limit counts too. A container sees only some of them, with its own at the mount.
inline uint64_t available_in_cgroup(const std::filesystem::path& root, const CgroupFiles& files,
                                    const std::filesystem::path& group) {
  uint64_t available = UINT64_MAX;
  for (std::filesystem::path level = group.relative_path();; level = level.parent_path()) {
    const std::filesystem::path folder = root / files.mount / level;
    if (const auto limit = read_number(folder / files.limit)) {
      const uint64_t usage = read_number(folder / files.usage).value_or(0);
      const uint64_t cache = read_number(folder / "memory.stat", files.idle_cache).value_or(0);
      available = std::min(available, excess(*limit, excess(usage, cache)));
    }
    if (level.empty()) return available;
  }
}

}  // namespace detail

// The least of what the machine and the process's cgroups have left, now. File cache that the
// kernel would drop counts as available. `root` holds the folders "proc" and "sys".
inline uint64_t available_host_memory(const std::filesystem::path& root = "/") {
  const auto machine_kib = detail::read_number(root / "proc/meminfo", "MemAvailable:");
  uint64_t available = machine_kib.value_or(0) * kKiB;
  std::ifstream groups(root / "proc/self/cgroup");
  for (std::string id, controllers, group; std::getline(groups, id, ':') &&
                                           std::getline(groups, controllers, ':') &&
                                           std::getline(groups, group);) {
    const bool is_v2 = controllers.empty();
    if (!is_v2 && ("," + controllers + ",").find(",memory,") == std::string::npos) continue;
    const detail::CgroupFiles& files = is_v2 ? detail::kCgroupV2 : detail::kCgroupV1;
    available = std::min(available, detail::available_in_cgroup(root, files, group));
  }
  return available;
}

}  // namespace lamina
