// Thrust on its CPU back end over `host`, and libcudacxx's resource over the simulator.
#include <gtest/gtest.h>
#include <thrust/device_vector.h>

#include <lamina/adapters/cccl.hpp>
#include <lamina/adapters/thrust.hpp>

namespace lamina {
namespace {

#if CCCL_VERSION < 3001000
static_assert(cuda::mr::async_resource_with<CcclResource, cuda::mr::device_accessible>);
#else
static_assert(cuda::mr::resource_with<CcclResource, cuda::mr::device_accessible>);
#endif

cuda::stream_ref native(const Stream& stream) { return static_cast<cudaStream_t>(stream.native()); }

TEST(ThrustResource, HoldsADeviceVector) {
  const Chain chain = Chain::create("host+arena");
  ThrustResource resource(chain);
  {
    const thrust::device_vector<int, ThrustAllocator<int>> sevens(100, 7, &resource);
    EXPECT_EQ(sevens[99], 7);
    EXPECT_EQ(chain.statistics().device.live_bytes, 100 * sizeof(int));
  }
  EXPECT_EQ(chain.statistics().device.live_bytes, 0U);
}

TEST(CcclResource, ACopyFreesOnAnyStream) {
  const Chain chain = Chain::create("hip+arena");
  const Stream first = chain.create_stream();
  const Stream second = chain.create_stream();
  CcclResource resource(chain);
  CcclResource copy = resource;
  EXPECT_EQ(copy, resource);
  EXPECT_NE(CcclResource(chain), resource);

  void* address = resource.allocate(native(first), 1000);
  copy.deallocate(native(first), address, 1000);
  EXPECT_EQ(resource.allocate(native(first), 1000), address);
  second.wait_for(first);
  copy.deallocate(native(second), address, 1000);
  EXPECT_EQ(chain.info().host_waits, 0U);

  resource.deallocate_sync(resource.allocate_sync(1000, 4096), 1000, 4096);
  EXPECT_EQ(chain.info().host_waits, 1U);
  EXPECT_EQ(chain.statistics().device.live_bytes, 0U);
}

}  // namespace
}  // namespace lamina
