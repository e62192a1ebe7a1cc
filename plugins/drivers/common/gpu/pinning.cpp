#include "gpu/pinning.hpp"

#include <sys/mman.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <thread>

#include "anonymous_memory.hpp"

namespace lamina::gpu {
namespace {

constexpr uint64_t kHugePage = 2 * kMiB;
constexpr uint64_t kSmallestPage = 4 * kKiB;
constexpr uint64_t kBytesPerThread = 8 * kMiB;
constexpr uint64_t kMostThreads = 8;

void touch_pages(std::byte* memory, uint64_t size) {
  std::atomic<uint64_t> next{0};
  const auto touch = [&] {
    for (uint64_t start = 0; (start = next.fetch_add(kBytesPerThread)) < size;) {
      const uint64_t end = std::min(size, start + kBytesPerThread);
      for (uint64_t offset = start; offset < end; offset += kSmallestPage) memory[offset] = {};
    }
  };
  const uint64_t threads = std::min(
      {kMostThreads, size / kBytesPerThread, uint64_t{std::thread::hardware_concurrency()}});
  std::array<std::jthread, kMostThreads> helpers;
  // This thread does whatever a helper that could not start would have done.
  guard([&] {
    for (uint64_t index = 1; index < threads; ++index) helpers[index] = std::jthread(touch);
  });
  touch();
}

}  // namespace

void* map_and_register(const Runtime& runtime, uint64_t size) {
  size = align_up(size, kHugePage);
  auto* memory = static_cast<std::byte*>(map_anonymous(size, kHugePage, PROT_READ | PROT_WRITE));
  if (memory == nullptr) return nullptr;
  madvise(memory, size, MADV_HUGEPAGE);
  // Otherwise a fork would copy all of it. An older kernel would copy on write instead, and leave
  // this process with other pages than those that the device uses.
  if (madvise(memory, size, MADV_DONTFORK) == 0) {
    touch_pages(memory, size);
    const auto& host_register = runtime.calls().host_register;
    if (runtime.call(host_register, memory, size, kHostPortable | kHostMapped) == LAMINA_OK) {
      return memory;
    }
  }
  munmap(memory, size);
  return nullptr;
}

lamina_status_t unregister_and_unmap(const Runtime& runtime, void* memory, uint64_t size) {
  const lamina_status_t status = runtime.call(runtime.calls().host_unregister, memory);
  // Memory that the device may still reach must not get a new owner.
  if (status == LAMINA_OK) munmap(memory, align_up(size, kHugePage));
  return status;
}

}  // namespace lamina::gpu
