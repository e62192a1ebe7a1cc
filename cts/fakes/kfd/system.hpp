// What the stand-in needs of its process: settings, a clock, and the calls that it interposes.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>

namespace lamina::kfd {

constexpr int kMaxGpus = 8;
constexpr uint64_t kHostBytes = uint64_t{16} << 30;

// From the LAMINA_KFD_* variables, which docs/internals/rocm.md lists.
struct Settings {
  int gpus;
  uint64_t device_bytes;
  uint64_t gfx_version;
  bool shared_virtual_memory;
  bool large_bar;
  uint64_t packet_delay_ns;
  bool skip_unknown_kernels;
};
const Settings& settings();

uint64_t now_ns();
// The GPU's clock runs at 100 MHz.
inline uint64_t gpu_ticks() { return now_ns() / 10; }

// The kernel's own calls. The stand-in must not reach its replacements while it holds its lock.
void* system_mmap(void* address, size_t size, int protection, int flags, int descriptor,
                  uint64_t offset);
int system_munmap(void* address, size_t size);
int system_open(const char* path, int flags, unsigned mode = 0);

std::string hex(uint64_t number);
[[noreturn]] void die(const std::string& cause);

}  // namespace lamina::kfd
