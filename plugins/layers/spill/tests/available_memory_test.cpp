#include "common/available_memory.hpp"

#include <gtest/gtest.h>
#include <unistd.h>

#include <deque>
#include <lamina/error.hpp>

#include "cap.hpp"

namespace lamina {
namespace {

// A machine with 8 GiB available, as files in a folder.
class AvailableMemory : public testing::Test {
 protected:
  AvailableMemory() {
    write("proc/meminfo",
          "MemTotal:       16777216 kB\nMemFree:         1048576 kB\n"
          "MemAvailable:    8388608 kB\nBuffers:            4096 kB\n");
  }
  ~AvailableMemory() override { std::filesystem::remove_all(root_); }

  void write(const std::string& name, const std::string& text) const {
    std::filesystem::create_directories((root_ / name).parent_path());
    std::ofstream(root_ / name) << text;
  }
  void limit_v2(const std::string& group, const std::string& limit, uint64_t usage) const {
    write(concat("sys/fs/cgroup/", group, "memory.max"), limit + "\n");
    write(concat("sys/fs/cgroup/", group, "memory.current"), concat(usage, "\n"));
  }
  void set_available(uint64_t bytes) const {
    write("proc/meminfo", concat("MemAvailable: ", bytes / kKiB, " kB\n"));
  }
  // Each rank takes turns to grow until its default cap stops it. Returns what all of them hold.
  uint64_t spill_until_capped(size_t ranks, bool touches) const {
    constexpr uint64_t kGrowth = 64 * kMiB;
    std::deque<spill::Cap> caps;
    std::vector<uint64_t> held(ranks);
    for (size_t rank = 0; rank < ranks; ++rank) {
      caps.emplace_back(LAMINA_SPILL_DEFAULT_MAX, root_.c_str());
    }
    uint64_t total = 0;
    for (uint64_t before = 1; std::exchange(before, total) != total;) {
      for (size_t rank = 0; rank < ranks; ++rank) {
        if (held[rank] + kGrowth > caps[rank].read(held[rank])) continue;
        held[rank] += kGrowth;
        total += kGrowth;
        if (touches) set_available(8 * kGiB - total);
      }
    }
    return total;
  }
  uint64_t available() const { return available_host_memory(root_); }

  const std::filesystem::path root_ = concat(testing::TempDir(), "lamina-machine-", getpid());
};

TEST_F(AvailableMemory, WithoutALimitItIsTheMachines) {
  EXPECT_EQ(available(), 8 * kGiB);
  write("proc/self/cgroup", "0::/job\n");
  limit_v2("job/", "max", kGiB);
  EXPECT_EQ(available(), 8 * kGiB);
  limit_v2("job/", concat(64 * kGiB), kGiB);
  EXPECT_EQ(available(), 8 * kGiB);
}

TEST_F(AvailableMemory, TheTightestAncestorCounts) {
  write("proc/self/cgroup", "0::/job/rank\n");
  limit_v2("job/rank/", concat(6 * kGiB), kGiB);
  limit_v2("job/", concat(7 * kGiB), 4 * kGiB);
  EXPECT_EQ(available(), 3 * kGiB);
  limit_v2("job/", concat(7 * kGiB), 8 * kGiB);
  EXPECT_EQ(available(), 0U);
}

TEST_F(AvailableMemory, IdleFileCacheIsAvailable) {
  write("proc/self/cgroup", "0::/\n");
  limit_v2("", concat(4 * kGiB), 4 * kGiB);
  write("sys/fs/cgroup/memory.stat", concat("active_file 7\ninactive_file ", kGiB, "\n"));
  EXPECT_EQ(available(), kGiB);
}

TEST_F(AvailableMemory, AContainerOfVersion1HasItsGroupAtTheMount) {
  write("proc/self/cgroup", "5:cpu,cpuacct:/other\n4:memory:/docker/0123\n0::/\n");
  write("sys/fs/cgroup/memory/memory.limit_in_bytes", concat(4 * kGiB));
  write("sys/fs/cgroup/memory/memory.usage_in_bytes", concat(3 * kGiB));
  write("sys/fs/cgroup/memory/memory.stat", concat("inactive_file 1\ntotal_inactive_file ", kGiB));
  write("sys/fs/cgroup/memory/other/memory.limit_in_bytes", "1");
  EXPECT_EQ(available(), 2 * kGiB);
}

TEST_F(AvailableMemory, OneProcessSpillsHalfOfIt) {
  EXPECT_EQ(spill_until_capped(1, /*touches=*/false), 4 * kGiB);
  EXPECT_EQ(spill_until_capped(1, /*touches=*/true), 4 * kGiB);
}

TEST_F(AvailableMemory, EightRanksThatSpillAtOnceLeaveSomeOfIt) {
  const uint64_t total = spill_until_capped(8, /*touches=*/true);
  EXPECT_GT(total, 6 * kGiB);
  EXPECT_LT(total, 8 * kGiB - 512 * kMiB);
}

TEST_F(AvailableMemory, TheCapFollowsItUnlessOneIsSet) {
  spill::Cap cap(LAMINA_SPILL_DEFAULT_MAX, root_.c_str());
  set_available(2 * kGiB);
  EXPECT_EQ(cap.read(kGiB), 3 * kGiB / 2);
  set_available(12 * kGiB);
  EXPECT_EQ(cap.read(kGiB), 6 * kGiB);
  cap.set(10 * kGiB, kGiB);
  EXPECT_EQ(cap.bytes(), 10 * kGiB);
}

TEST_F(AvailableMemory, AStatedCapLeavesTheHostAReserve) {
  spill::Cap cap(64 * kGiB, root_.c_str());
  EXPECT_EQ(cap.bytes(), 7 * kGiB);
  // Memory that is never touched, as in a replay, lets it go on.
  EXPECT_EQ(cap.read(30 * kGiB), 37 * kGiB);
  EXPECT_EQ(cap.read(60 * kGiB), 64 * kGiB);
}

}  // namespace
}  // namespace lamina
