// What one GPU can address. Work that touches anything else aborts, as a page fault would.
#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <span>
#include <variant>

#include "host_ranges.hpp"

namespace lamina::kfd {

class PageTable {
 public:
  // `owner` is the handle that mapped it. False if any of the range is mapped already.
  bool map(uint64_t address, std::span<std::byte> bytes, const void* owner);
  // False unless `owner` has a mapping that starts at `address`.
  bool unmap(uint64_t address, const void* owner);
  void unmap_all(const void* owner);

  // Host memory that the GPU reaches at its own address, by shared virtual memory.
  void share(uint64_t start, uint64_t end) { shared_.assign(start, end, {}); }
  void unshare(uint64_t start, uint64_t end) { shared_.erase(start, end); }

  // As much of the range as is contiguous on the host.
  std::span<std::byte> translate(uint64_t address, uint64_t size) const;
  // The part of the mapping that lies before `address`.
  std::span<std::byte> mapped_before(uint64_t address) const;
  template <class T>
  T& at(uint64_t address) const {
    return *reinterpret_cast<T*>(translate(address, sizeof(T)).data());
  }

  void copy(uint64_t target, uint64_t source, uint64_t size) const;
  void fill(uint64_t target, uint64_t size, std::span<const std::byte> pattern) const;

 private:
  struct Mapping {
    uint64_t address;
    std::span<std::byte> bytes;
    const void* owner;
  };

  const Mapping* find(uint64_t address) const;

  std::map<uint64_t, Mapping> mappings_;  // by address; disjoint
  HostRanges<std::monostate> shared_;
};

}  // namespace lamina::kfd
