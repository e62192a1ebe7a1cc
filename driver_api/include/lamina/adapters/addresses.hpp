// A chain for interfaces that free by address alone. The adapters in this folder are built on it.
#pragma once

#include <algorithm>
#include <cstdio>
#include <lamina/address_table.hpp>
#include <lamina/host.hpp>

namespace lamina {

// What the standard's interfaces throw when memory runs out, with Lamina's account.
class OutOfMemory : public std::bad_alloc {
 public:
  explicit OutOfMemory(const char* account) : account_(account) {}
  const char* what() const noexcept override { return account_.c_str(); }

 private:
  std::string account_;
};

namespace detail {

class Addresses {
 public:
  enum Side { kDevice, kHost };

  Addresses(Chain chain, uint32_t memory_type, Side side)
      : chain_(std::move(chain)), memory_type_(memory_type), side_(side) {}

  const Chain& chain() const { return chain_; }

  // Never NULL, even for 0 bytes. Throws OutOfMemory or Error.
  void* allocate(size_t size, size_t alignment, lamina_stream_t* stream) {
    const lamina_request_t request{
        .size = std::max<size_t>(size, 1), .alignment = alignment, .memory_type = memory_type_};
    lamina_block_t block{};
    const lamina_status_t status = api().block_allocate(chain_.get(), &request, stream, &block);
    if (status == LAMINA_OUT_OF_MEMORY || status == LAMINA_OUT_OF_HOST_MEMORY ||
        size > LAMINA_MAX_SIZE) {
      throw OutOfMemory(api().last_error());
    }
    check(status);
    void* address =
        side_ == kHost ? block.host_address : reinterpret_cast<void*>(block.device_address);
    try {
      if (address == nullptr) {
        throw Error(LAMINA_UNSUPPORTED, "this memory of ", chain_.info().spec, " has no ",
                    side_ == kHost ? "host" : "device", " address; use buffers instead");
      }
      blocks_.insert(reinterpret_cast<uintptr_t>(address), block.span.size, block);
    } catch (...) {
      api().block_free(chain_.get(), &block, stream);
      throw;
    }
    return address;
  }

  // These interfaces free in destructors, so a failure is only printed.
  void free(void* address, lamina_stream_t* stream) noexcept {
    if (address == nullptr) return;
    const auto block = blocks_.take(reinterpret_cast<uintptr_t>(address));
    if (!block) {
      std::fprintf(stderr, "lamina: %p is no live block of this resource\n", address);
    } else if (api().block_free(chain_.get(), &*block, stream) != LAMINA_OK) {
      std::fprintf(stderr, "lamina: %s\n", api().last_error());
    }
  }

 private:
  Chain chain_;
  uint32_t memory_type_;
  Side side_;
  AddressTable<lamina_block_t> blocks_;
};

}  // namespace detail
}  // namespace lamina
