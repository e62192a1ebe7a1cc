// A chain as a resource of libcudacxx, which RMM also takes. Before CCCL 3.1, compile with
// LIBCUDACXX_ENABLE_EXPERIMENTAL_MEMORY_RESOURCE.
#pragma once

#include <cuda/memory_resource>
#include <cuda/stream_ref>
#include <lamina/adapters/addresses.hpp>
#include <lamina/guards.hpp>
#include <memory>

namespace lamina {

// Copies are the same resource. Memory freed on one stream serves another without a wait on the
// host only if the first is registered with the chain.
class CcclResource {
 public:
  static constexpr size_t kAlignment = 256;

  explicit CcclResource(Chain chain)
      : addresses_(std::make_shared<detail::Addresses>(std::move(chain), LAMINA_MEMORY_DEVICE_LOCAL,
                                                       detail::Addresses::kDevice)) {}

  void* allocate(::cuda::stream_ref stream, size_t size, size_t alignment = kAlignment) {
    return addresses_->allocate(size, alignment, borrow(stream).get());
  }
  void deallocate(::cuda::stream_ref stream, void* address, size_t /*size*/,
                  size_t /*alignment*/ = kAlignment) noexcept {
    if (guard([&] { addresses_->free(address, borrow(stream).get()); }) != LAMINA_OK) {
      deallocate_sync(address, 0);
    }
  }
  void* allocate_sync(size_t size, size_t alignment = kAlignment) {
    return addresses_->allocate(size, alignment, LAMINA_HOST_STREAM);
  }
  // Waits for the device, as cudaFree does. If that fails, the block is never reused.
  void deallocate_sync(void* address, size_t /*size*/, size_t /*alignment*/ = kAlignment) noexcept {
    if (api().chain_synchronize(addresses_->chain().get()) == LAMINA_OK) {
      addresses_->free(address, LAMINA_HOST_STREAM);
    }
  }

#if CCCL_VERSION < 3001000
  void* allocate(size_t size, size_t alignment) { return allocate_sync(size, alignment); }
  void deallocate(void* address, size_t size, size_t alignment) noexcept {
    deallocate_sync(address, size, alignment);
  }
  void* allocate_async(size_t size, size_t alignment, ::cuda::stream_ref stream) {
    return allocate(stream, size, alignment);
  }
  void deallocate_async(void* address, size_t size, size_t alignment,
                        ::cuda::stream_ref stream) noexcept {
    deallocate(stream, address, size, alignment);
  }
#endif

  bool operator==(const CcclResource&) const = default;
  friend void get_property(const CcclResource& /*resource*/,
                           ::cuda::mr::device_accessible /*property*/) noexcept {}

 private:
  BorrowedStream borrow(::cuda::stream_ref stream) const {
    return {addresses_->chain().get(), stream.get()};
  }

  std::shared_ptr<detail::Addresses> addresses_;
};

}  // namespace lamina
