#include <array>
#include <thread>

#include "test_fixture.hpp"

namespace lamina::sim {
namespace {

using Memory = SimulatorTest;

TEST_F(Memory, IsFiniteAndBelongsToTheCurrentDevice) {
  void* most = sim.malloc(60 * kMiB);
  void* more = nullptr;
  EXPECT_EQ(HIP(hipMalloc)(&more, 5 * kMiB), hipErrorOutOfMemory);
  EXPECT_EQ(HIP(hipMalloc)(&more, SIZE_MAX), hipErrorOutOfMemory);
  std::thread([&] {
    sim.set_device(1);
    more = sim.malloc(5 * kMiB);
  }).join();
  EXPECT_EQ(sim.device(), 0);
  EXPECT_EQ(sim.free_bytes(0), 4 * kMiB);
  EXPECT_EQ(sim.free_bytes(1), 59 * kMiB);
  sim.free(most);
  sim.free(more);
  EXPECT_EQ(sim.used_bytes(0) + sim.used_bytes(1), 0);
}

TEST_F(Memory, GivesNoMoreThanHipPromises) {
  void* block = sim.malloc(kMiB);
  EXPECT_EQ(reinterpret_cast<uintptr_t>(block) % 512, 256);
  EXPECT_THAT(sim.read(block, 64), testing::Each(testing::Ne(0)));
  sim.free(block);
}

TEST_F(Memory, HugeBlocksCostLittleAndAddressesWrapAround) {
  sim.configure({});
  constexpr size_t kHuge = size_t{90} << 30;
  void* kept = sim.malloc(kHuge);
  sim.fill(kept, 7, kHuge, a);
  for (int i = 0; i < 1000; ++i) {
    void* block = sim.malloc(kHuge);
    ASSERT_GT(std::abs(static_cast<char*>(block) - static_cast<char*>(kept)), kHuge);
    sim.free(block);
  }
  EXPECT_TRUE(sim.holds(offset(kept, kHuge - 100), 7, 100, a));
  sim.free(kept);
}

TEST_F(Memory, FillsAndCopiesAtAnyOffset) {
  void* source = sim.malloc(kMiB);
  void* target = sim.malloc(kMiB);
  EXPECT_HIP(HIP(hipMemsetD32Async)(source, 0x04030201, kMiB / 4, a));
  EXPECT_HIP(HIP(hipMemsetD16Async)(offset(source, 65534), 0x0605, 2, a));
  sim.copy(offset(target, 3), offset(source, 1), kMiB - 3, a);
  EXPECT_THAT(sim.read(offset(target, 65533), 9, a),
              testing::ElementsAre(4, 1, 2, 5, 6, 5, 6, 3, 4));
  EXPECT_THAT(sim.read(offset(source, kMiB - 3), 3, a), testing::ElementsAre(2, 3, 4));
  sim.free(source);
  sim.free(target);
}

TEST_F(Memory, BadFreesAreMisuse) {
  void* device = sim.malloc(1024);
  void* pinned = nullptr;
  EXPECT_HIP(HIP(hipHostMalloc)(&pinned, 1024, 0));
  expect_misuse(HIP(hipFree)(offset(device, 256)), "not the start");
  expect_misuse(HIP(hipFree)(pinned), "not from hipMalloc");
  expect_misuse(HIP(hipHostFree)(device), "not from hipHostMalloc");
  expect_misuse(HIP(hipFreeAsync)(device, a), "not from a pool");
  sim.free(device);
  EXPECT_HIP(HIP(hipHostFree)(pinned));
  expect_misuse(HIP(hipFree)(device), "already freed");
}

TEST_F(Memory, BadTransfersAreMisuse) {
  void* block = sim.malloc(1024);
  std::array<char, 16> host{};
  expect_misuse(HIP(hipMemsetAsync)(block, 0, 1025, a), "past the end");
  expect_misuse(HIP(hipMemsetAsync)(host.data(), 0, 16, a), "pageable");
  expect_misuse(HIP(hipMemsetD32Async)(offset(block, 2), 0, 1, a), "misaligned");
  expect_misuse(HIP(hipMemcpy)(block, offset(block, 8), 16, hipMemcpyDefault), "overlap");
  expect_misuse(HIP(hipMemcpy)(block, host.data(), 16, hipMemcpyDeviceToHost), "kind of copy");
  expect_misuse(HIP(hipMemPrefetchAsync)(block, 16, 0, a), "not managed");
  sim.set_device(1);
  expect_misuse(HIP(hipMemset)(block, 0, 16), "different devices");
  sim.set_device(0);
  sim.free(block);
  expect_misuse(HIP(hipMemsetAsync)(block, 0, 16, a), "are freed");
}

TEST_F(Memory, FreeWaitsForItsOwnDeviceOnly) {
  void* pinned = nullptr;
  sim.set_device(1);
  EXPECT_HIP(HIP(hipHostMalloc)(&pinned, 1024, hipHostMallocPortable));
  sim.set_device(0);
  void* device = sim.malloc(1024);
  Hold hold(sim, a);
  sim.copy(pinned, device, 1024, a);
  expect_misuse(HIP(hipHostFree)(pinned), "still used by a queued hipMemcpyAsync");
  hold.release();
  sim.free(device);
  EXPECT_HIP(HIP(hipHostFree)(pinned));
}

TEST_F(Memory, ACopyWithinPinnedMemoryWaitsForItsStream) {
  void* pinned = nullptr;
  EXPECT_HIP(HIP(hipHostMalloc)(&pinned, 2, 0));
  const Hold brief(sim, a, std::chrono::milliseconds(20));
  sim.copy(pinned, offset(pinned, 1), 1, a);
  EXPECT_HIP(HIP(hipStreamQuery)(a));
  EXPECT_HIP(HIP(hipHostFree)(pinned));
}

TEST_F(Memory, RegisteredMemoryHasAnotherAddressOnTheDevice) {
  std::array<uint8_t, 64> host{};
  void* alias = nullptr;
  EXPECT_EQ(HIP(hipHostGetDevicePointer)(&alias, host.data(), 0), hipErrorInvalidValue);
  EXPECT_HIP(HIP(hipHostRegister)(host.data(), host.size(), hipHostMallocMapped));
  EXPECT_HIP(HIP(hipHostGetDevicePointer)(&alias, &host[8], 0));
  EXPECT_NE(alias, &host[8]);
  hipPointerAttribute_t attributes{};
  EXPECT_HIP(HIP(hipPointerGetAttributes)(&attributes, &host[8]));
  EXPECT_EQ(attributes.type, hipMemoryTypeHost);
  EXPECT_EQ(attributes.devicePointer, alias);
  EXPECT_EQ(attributes.hostPointer, &host[8]);
  sim.fill(alias, 9, 1, a);

  expect_misuse(HIP(hipHostRegister)(&host[32], 8, 0), "already registered");
  expect_misuse(HIP(hipHostUnregister)(&host[32]), "not the start");
  EXPECT_HIP(HIP(hipHostUnregister)(host.data()));
  EXPECT_EQ(host[8], 9);
  expect_misuse(HIP(hipHostUnregister)(host.data()), "not registered");
}

TEST_F(Memory, ManagedMemoryIsSharedWithTheHost) {
  void* managed = nullptr;
  expect_misuse(HIP(hipMallocManaged)(&managed, 0, hipMemAttachGlobal), "size is 0");
  EXPECT_HIP(HIP(hipMallocManaged)(&managed, kMiB, hipMemAttachGlobal));
  sim.fill(managed, 5, kMiB, a);
  EXPECT_HIP(HIP(hipMemPrefetchAsync)(managed, kMiB, hipCpuDeviceId, a));
  EXPECT_EQ(static_cast<uint8_t*>(managed)[kMiB - 1], 5);
  sim.free(managed);
}

class Pages : public SimulatorTest {
 protected:
  void SetUp() override {
    succeed(HIP(hipMemAddressReserve)(&range, 4 * kMiB, 2 * kMiB, nullptr, 0));
    succeed(HIP(hipMemCreate)(&page, kMiB, &kPageOnDevice0, 0));
  }
  void map(void* address) const {
    succeed(HIP(hipMemMap)(address, kMiB, 0, page, 0));
    succeed(HIP(hipMemSetAccess)(address, kMiB, &kAccessFromDevice0, 1));
  }
  void release_page() const { EXPECT_HIP(HIP(hipMemRelease)(page)); }
  void free_range() const { EXPECT_HIP(HIP(hipMemAddressFree)(range, 4 * kMiB)); }
  void unmap_and_release() const {
    EXPECT_HIP(HIP(hipMemUnmap)(range, kMiB));
    release_page();
  }

  void* range = nullptr;
  void* page = nullptr;
};

TEST_F(Pages, AliasAndUnmapOneByOne) {
  EXPECT_NE(reinterpret_cast<uintptr_t>(range) % (2 * kMiB), 0);
  map(range);
  map(offset(range, kMiB));
  sim.fill(offset(range, kMiB - 8), 3, 16, a);
  EXPECT_TRUE(sim.holds(range, 3, 8, a));
  EXPECT_TRUE(sim.holds(offset(range, 2 * kMiB - 8), 3, 8, a));
  expect_misuse(HIP(hipMemUnmap)(range, 2 * kMiB), "exactly that of one hipMemMap");
  EXPECT_HIP(HIP(hipMemUnmap)(offset(range, kMiB), kMiB));
  unmap_and_release();
  EXPECT_EQ(sim.used_bytes(), 0);
  free_range();
}

TEST_F(Pages, BadMappingsAreMisuse) {
  expect_misuse(HIP(hipMemMap)(range, kMiB / 2, 0, page, 0), "only whole");
  expect_misuse(HIP(hipMemMap)(offset(range, 256), kMiB, 0, page, 0), "granularity");
  expect_misuse(HIP(hipMemMap)(offset(range, 4 * kMiB - 4096), kMiB, 0, page, 0), "reserved range");
  expect_misuse(HIP(hipMemUnmap)(range, kMiB), "not mapped");
  EXPECT_HIP(HIP(hipMemMap)(range, kMiB, 0, page, 0));
  expect_misuse(HIP(hipMemMap)(offset(range, 4096), kMiB, 0, page, 0), "already mapped");
  expect_misuse(HIP(hipMemsetAsync)(range, 0, 1, a), "no access");
  expect_misuse(HIP(hipMemSetAccess)(range, 2 * kMiB, &kAccessFromDevice0, 1), "whole mappings");
  EXPECT_HIP(HIP(hipMemSetAccess)(range, kMiB, &kAccessFromDevice0, 1));
  expect_misuse(HIP(hipMemsetAsync)(range, 0, kMiB + 1, a), "not all mapped");
  expect_misuse(HIP(hipMemRelease)(page), "still mapped");
  expect_misuse(HIP(hipMemAddressFree)(range, 4 * kMiB), "still mapped");
  unmap_and_release();
  expect_misuse(HIP(hipMemRelease)(page), "page was destroyed");
  expect_misuse(HIP(hipMemAddressFree)(range, kMiB), "not whole");
  free_range();
}

TEST_F(Pages, UnmappingUnderQueuedWorkIsMisuse) {
  map(range);
  Hold hold(sim, a);
  sim.fill(range, 1, 16, a);
  expect_misuse(HIP(hipMemUnmap)(range, kMiB), "still used by a queued hipMemsetAsync");
  hold.release();
  sim.synchronize(a);
  sim.fill(range, 1, 16, nullptr);
  unmap_and_release();
  free_range();
}

TEST_F(Pages, AFailedMapShowsOnlyInSetAccess) {
  sim.fail_call("hipMemMap");
  EXPECT_HIP(HIP(hipMemMap)(range, kMiB, 0, page, 0));
  EXPECT_EQ(HIP(hipMemSetAccess)(range, kMiB, &kAccessFromDevice0, 1), hipErrorInvalidValue);
  hipPointerAttribute_t attributes{};
  EXPECT_HIP(HIP(hipPointerGetAttributes)(&attributes, range));
  EXPECT_EQ(attributes.type, hipMemoryTypeUnregistered);
  expect_misuse(HIP(hipMemUnmap)(range, kMiB), "not mapped");
  release_page();
  free_range();
}

TEST_F(Pages, MappingWaitsForTheNullStreamAndForBlockingStreams) {
  hipStream_t blocking = sim.create_stream(0);
  const Hold unrelated(sim, a);
  const Hold brief(sim, blocking, std::chrono::milliseconds(20));
  map(range);
  EXPECT_HIP(HIP(hipStreamQuery)(blocking));
  EXPECT_EQ(HIP(hipStreamQuery)(a), hipErrorNotReady);
  sim.destroy_stream(blocking);
  unmap_and_release();
  free_range();
}

TEST_F(Pages, AccessNeedsEqualPagesOn7) {
  void* larger = nullptr;
  EXPECT_HIP(HIP(hipMemCreate)(&larger, 2 * kMiB, &kPageOnDevice0, 0));
  EXPECT_HIP(HIP(hipMemMap)(offset(range, kMiB), 2 * kMiB, 0, larger, 0));
  EXPECT_HIP(HIP(hipMemMap)(range, kMiB, 0, page, 0));
  EXPECT_EQ(HIP(hipMemSetAccess)(range, kMiB, &kAccessFromDevice0, 1), hipErrorInvalidValue);
  EXPECT_HIP(HIP(hipMemSetAccess)(range, 3 * kMiB, &kAccessFromDevice0, 1));
  act_as(kRocm642);
  EXPECT_HIP(HIP(hipMemSetAccess)(range, kMiB, &kAccessFromDevice0, 1));
  act_as(kRocm71);
  EXPECT_HIP(HIP(hipMemUnmap)(offset(range, kMiB), 2 * kMiB));
  EXPECT_HIP(HIP(hipMemRelease)(larger));
  unmap_and_release();
  free_range();
}

TEST_F(Pages, ReleaseFreesNothingOn640) {
  act_as(kRocm640);
  release_page();
  free_range();
  EXPECT_EQ(sim.used_bytes(), kMiB);
}

TEST_F(Pages, ReleaseWaitsForTheRangeOn72) {
#if defined(LAMINA_THREAD_SANITIZER)
  release_page();
  free_range();
  GTEST_SKIP() << "ThreadSanitizer keeps the device's addresses for itself";
#endif
  act_as(kRocm72);
  map(range);
  unmap_and_release();
  EXPECT_EQ(sim.used_bytes(), kMiB);
  free_range();
  EXPECT_EQ(sim.used_bytes(), 0);
}

}  // namespace
}  // namespace lamina::sim
