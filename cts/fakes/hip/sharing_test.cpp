// Misuse of sharing and of peer access.
#include <unistd.h>

#include "test_fixture.hpp"

namespace lamina::sim {
namespace {

class SharingTest : public SimulatorTest {
 protected:
  static constexpr int kDescriptor = hipMemHandleTypePosixFileDescriptor;

  void* create_page(int handle_type) const {
    hipMemAllocationProp properties = kPageOnDevice0;
    properties.requestedHandleType = handle_type;
    void* page = nullptr;
    succeed(HIP(hipMemCreate)(&page, kMiB, &properties, 0));
    return page;
  }
  int exported_page() const {
    void* page = create_page(kDescriptor);
    int descriptor = -1;
    succeed(HIP(hipMemExportToShareableHandle)(&descriptor, page, kDescriptor, 0));
    succeed(HIP(hipMemRelease)(page));
    return descriptor;
  }
};

TEST_F(SharingTest, OnlyAPageMadeForItIsExported) {
  void* page = create_page(0);
  int descriptor = -1;
  expect_misuse(HIP(hipMemExportToShareableHandle)(&descriptor, page, kDescriptor, 0),
                "not created with this handle type");
  EXPECT_HIP(HIP(hipMemRelease)(page));
}

TEST_F(SharingTest, AnImportTakesItsVersionsFormAndAnOpenDescriptor) {
  int descriptor = exported_page();
  void* page = nullptr;
  expect_misuse(HIP(hipMemImportFromShareableHandle)(&page, &descriptor, kDescriptor), "from 7.1");
  act_as(kRocm642);
  expect_misuse(HIP(hipMemImportFromShareableHandle)(&page, nullptr, kDescriptor), "up to 7.0");
  EXPECT_HIP(HIP(hipMemImportFromShareableHandle)(&page, &descriptor, kDescriptor));
  close(descriptor);

  void* range = nullptr;
  EXPECT_HIP(HIP(hipMemAddressReserve)(&range, kMiB, 0, nullptr, 0));
  EXPECT_HIP(HIP(hipMemMap)(range, kMiB, 0, page, 0));
  expect_misuse(HIP(hipMemSetAccess)(range, kMiB, &kAccessFromDevice0, 1), "was closed");
  hipIpcMemHandle_t handle{};
  expect_misuse(HIP(hipIpcGetMemHandle)(&handle, range), "only memory from hipMalloc");
  act_as(kRocm71);
  EXPECT_HIP(HIP(hipMemUnmap)(range, kMiB));
  EXPECT_HIP(HIP(hipMemRelease)(page));
  EXPECT_HIP(HIP(hipMemAddressFree)(range, kMiB));
}

TEST_F(SharingTest, AnIpcHandleNeedsItsFlagAndAnotherProcess) {
  void* memory = sim.malloc(kMiB);
  sim.fill(memory, 7, kMiB, nullptr);
  sim.synchronize(nullptr);
  hipIpcMemHandle_t handle{};
  EXPECT_HIP(HIP(hipIpcGetMemHandle)(&handle, memory));
  EXPECT_TRUE(sim.holds(memory, 7, kMiB));
  void* opened = nullptr;
  expect_misuse(HIP(hipIpcOpenMemHandle)(&opened, handle, 0), "lazy peer access");
  EXPECT_EQ(HIP(hipIpcOpenMemHandle)(&opened, handle, hipIpcMemLazyEnablePeerAccess),
            hipErrorInvalidContext);
  expect_misuse(HIP(hipIpcCloseMemHandle)(memory), "not from hipIpcOpenMemHandle");
  sim.free(memory);
}

TEST_F(SharingTest, PeerAccessDoesNotOpenAPool) {
  void* pooled = nullptr;
  EXPECT_HIP(HIP(hipMallocAsync)(&pooled, 64, a));
  sim.synchronize(a);
  sim.set_device(1);
  EXPECT_HIP(HIP(hipDeviceEnablePeerAccess)(0, 0));
  EXPECT_EQ(HIP(hipDeviceEnablePeerAccess)(0, 0), hipErrorPeerAccessAlreadyEnabled);
  expect_misuse(HIP(hipMemsetAsync)(pooled, 0, 64, nullptr), "no peer access");
  sim.set_device(0);
  EXPECT_HIP(HIP(hipFreeAsync)(pooled, a));
  sim.synchronize(a);
}

}  // namespace
}  // namespace lamina::sim
