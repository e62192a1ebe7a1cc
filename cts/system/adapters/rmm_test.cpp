// Our resource beneath RMM's own retry adaptor, over the simulator.
#include <gtest/gtest.h>

#include <lamina/adapters/rmm.hpp>
#include <rmm/mr/failure_callback_resource_adaptor.hpp>

namespace lamina {
namespace {

TEST(RmmResource, RunningOutReachesRmmsRetryCallback) {
  constexpr size_t kSize = 48 * kMiB;
  RmmResource resource(Chain::create("hip+limit:64mib+arena"));
  void* spare = resource.allocate_sync(kSize);
  const auto free_the_spare = [&](size_t, void*) {
    if (spare == nullptr) return false;
    resource.deallocate_sync(std::exchange(spare, nullptr), kSize);
    return true;
  };
  rmm::mr::failure_callback_resource_adaptor<> retrying(resource, free_the_spare, nullptr);

  const cuda::stream_ref stream{cudaStream_t{}};
  void* block = retrying.allocate(stream, kSize, 256);
  EXPECT_EQ(spare, nullptr);
  EXPECT_THROW((void)retrying.allocate(stream, kSize, 256), rmm::out_of_memory);
  retrying.deallocate(stream, block, kSize, 256);
}

}  // namespace
}  // namespace lamina
