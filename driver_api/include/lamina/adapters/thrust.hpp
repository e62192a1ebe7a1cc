// A chain as a Thrust memory resource, for containers and for algorithms' temporary storage.
#pragma once

#include <thrust/device_ptr.h>
#include <thrust/mr/allocator.h>
#include <thrust/mr/memory_resource.h>

#include <lamina/adapters/addresses.hpp>

namespace lamina {

// Thrust names no stream, so all of a resource's memory is in the order of `native_stream`, which
// must outlive it.
class ThrustResource final : public thrust::mr::memory_resource<thrust::device_ptr<void>> {
 public:
  explicit ThrustResource(const Chain& chain, void* native_stream = nullptr)
      : addresses_(chain, LAMINA_MEMORY_DEVICE_LOCAL, detail::Addresses::kDevice),
        stream_(chain.register_stream(native_stream)) {}

  pointer do_allocate(size_t size, size_t alignment) override {
    return pointer(addresses_.allocate(size, alignment, stream_.get()));
  }
  void do_deallocate(pointer address, size_t /*size*/, size_t /*alignment*/) override {
    addresses_.free(address.get(), stream_.get());
  }

 private:
  detail::Addresses addresses_;
  Stream stream_;
};

template <class T>
using ThrustAllocator = thrust::mr::allocator<T, ThrustResource>;

}  // namespace lamina
