// A chain as a memory resource of RMM.
#pragma once

#include <lamina/adapters/cccl.hpp>
#include <rmm/error.hpp>

namespace lamina {

// Running out throws RMM's own error, which is what its retry callbacks catch.
class RmmResource : public CcclResource {
 public:
  using CcclResource::CcclResource;

  // NOLINTBEGIN(bugprone-derived-method-shadowing-base-method): RMM binds them by type.
  void* allocate(::cuda::stream_ref stream, size_t size, size_t alignment = kAlignment) {
    return with_rmm_errors([&] { return CcclResource::allocate(stream, size, alignment); });
  }
  void* allocate_sync(size_t size, size_t alignment = kAlignment) {
    return with_rmm_errors([&] { return CcclResource::allocate_sync(size, alignment); });
  }
  // NOLINTEND(bugprone-derived-method-shadowing-base-method)

 private:
  template <class Allocate>
  static void* with_rmm_errors(Allocate allocate) {
    try {
      return allocate();
    } catch (const OutOfMemory& error) {
      throw ::rmm::out_of_memory(error.what());
    }
  }
};

}  // namespace lamina
