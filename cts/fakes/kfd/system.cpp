#include "system.hpp"

#include <fcntl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <array>
#include <charconv>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <cstring>

namespace lamina::kfd {
namespace {

uint64_t number_from(const char* variable, uint64_t otherwise, uint64_t least, uint64_t most) {
  const char* text = std::getenv(variable);
  if (text == nullptr) return otherwise;
  uint64_t number = 0;
  const char* end = text + std::strlen(text);
  const auto [stop, error] = std::from_chars(text, end, number);
  if (error != std::errc() || stop != end || number < least || number > most) {
    die(std::string(variable) + " must be a number from " + std::to_string(least) + " to " +
        std::to_string(most));
  }
  return number;
}

bool flag_from(const char* variable, bool otherwise) {
  return number_from(variable, otherwise ? 1 : 0, 0, 1) != 0;
}

}  // namespace

const Settings& settings() {
  static const Settings kSettings = {
      .gpus = static_cast<int>(number_from("LAMINA_KFD_GPUS", 1, 1, kMaxGpus)),
      .device_bytes = number_from("LAMINA_KFD_DEVICE_MIB", 4096, 256, 1 << 20) << 20,
      .gfx_version = number_from("LAMINA_KFD_GFX", 90402, 90000, 999999),
      .shared_virtual_memory = flag_from("LAMINA_KFD_SVM", true),
      .large_bar = flag_from("LAMINA_KFD_LARGE_BAR", true),
      .packet_delay_ns = number_from("LAMINA_KFD_DELAY_US", 0, 0, 1'000'000) * 1000,
      .skip_unknown_kernels = flag_from("LAMINA_KFD_SKIP_KERNELS", false)};
  return kSettings;
}

uint64_t now_ns() {
  return std::chrono::nanoseconds(std::chrono::steady_clock::now().time_since_epoch()).count();
}

void* system_mmap(void* address, size_t size, int protection, int flags, int descriptor,
                  uint64_t offset) {
  return reinterpret_cast<void*>(
      syscall(SYS_mmap, address, size, long{protection}, long{flags}, long{descriptor}, offset));
}

int system_munmap(void* address, size_t size) {
  return static_cast<int>(syscall(SYS_munmap, address, size));
}

int system_open(const char* path, int flags, unsigned mode) {
  return static_cast<int>(syscall(SYS_openat, AT_FDCWD, path, flags, mode));
}

std::string hex(uint64_t number) {
  std::array<char, 16> digits{};
  char* end = std::to_chars(digits.begin(), digits.end(), number, 16).ptr;
  return "0x" + std::string(digits.begin(), end);
}

void die(const std::string& cause) {
  std::fprintf(stderr, "KFD stand-in: %s\n", cause.c_str());
  std::abort();
}

}  // namespace lamina::kfd
