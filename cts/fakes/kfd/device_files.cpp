#include "device_files.hpp"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <cerrno>

#include "abi.hpp"
#include "system.hpp"

namespace lamina::kfd {
namespace {

// An empty memfd. Every open of the device file duplicates it, so its inode identifies them all.
class DeviceFile {
 public:
  int open() {
    if (inode_ == 0) {
      struct stat file {};
      descriptor_ = memfd_create("lamina-kfd-device", MFD_CLOEXEC);
      if (fstat(descriptor_, &file) != 0) return -1;
      device_ = file.st_dev;
      inode_ = file.st_ino;
    }
    return fcntl(descriptor_, F_DUPFD_CLOEXEC, 0);
  }
  bool is(const struct stat& file) const { return inode_ == file.st_ino && device_ == file.st_dev; }

 private:
  int descriptor_ = -1;
  dev_t device_ = 0;
  std::atomic<ino_t> inode_ = 0;  // set last
};

// ROCr opens them under a lock of its own.
constinit DeviceFile kfd;
constinit std::array<DeviceFile, kMaxGpus> render_nodes;
constinit std::atomic<pid_t> owner = 0;

}  // namespace

int open_kfd() {
  // Each allocation takes a descriptor.
  rlimit limit{};
  getrlimit(RLIMIT_NOFILE, &limit);
  limit.rlim_cur = limit.rlim_max;
  setrlimit(RLIMIT_NOFILE, &limit);
  pid_t nobody = 0;
  owner.compare_exchange_strong(nobody, getpid());
  return kfd.open();
}

int open_render_node(int minor) {
  const int gpu = minor - kFirstRenderMinor;
  if (gpu >= 0 && gpu < settings().gpus) return render_nodes.at(gpu).open();
  errno = ENOENT;
  return -1;
}

bool serves_this_process() { return owner != 0 && owner == getpid(); }

bool is_kfd(int descriptor) {
  struct stat file {};
  return owner != 0 && fstat(descriptor, &file) == 0 && kfd.is(file);
}

int gpu_of_render_node(int descriptor) {
  struct stat file {};
  if (fstat(descriptor, &file) != 0) return -1;
  for (int gpu = 0; gpu < kMaxGpus; ++gpu) {
    if (render_nodes.at(gpu).is(file)) return gpu;
  }
  return -1;
}

}  // namespace lamina::kfd
