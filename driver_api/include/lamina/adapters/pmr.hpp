// A chain as a std::pmr::memory_resource.
#pragma once

#include <lamina/adapters/addresses.hpp>
#include <memory_resource>

namespace lamina {

// Containers touch their memory on the host, so it is pinned, or managed if `memory_type` says so.
// The device must have finished with a block before it is freed.
class PmrResource final : public std::pmr::memory_resource {
 public:
  explicit PmrResource(Chain chain,
                       uint32_t memory_type = LAMINA_MEMORY_HOST_LOCAL | LAMINA_MEMORY_HOST_CACHED)
      : addresses_(std::move(chain),
                   memory_type | LAMINA_MEMORY_HOST_VISIBLE | LAMINA_MEMORY_HOST_COHERENT,
                   detail::Addresses::kHost) {}

 private:
  void* do_allocate(size_t size, size_t alignment) override {
    return addresses_.allocate(size, alignment, LAMINA_HOST_STREAM);
  }
  void do_deallocate(void* address, size_t /*size*/, size_t /*alignment*/) override {
    addresses_.free(address, LAMINA_HOST_STREAM);
  }
  bool do_is_equal(const memory_resource& other) const noexcept override { return this == &other; }

  detail::Addresses addresses_;
};

}  // namespace lamina
