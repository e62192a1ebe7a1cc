#include "common/available_memory.hpp"

#include <gtest/gtest.h>
#include <unistd.h>

#include <lamina/error.hpp>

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

}  // namespace
}  // namespace lamina
