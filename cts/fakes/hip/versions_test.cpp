// What differs between versions. The figures for 6.4 and 7.2 are those of AMD's own runtimes.
#include <sys/mman.h>
#include <unistd.h>

#include "test_fixture.hpp"

namespace lamina::sim {
namespace {

class Versions : public SimulatorTest {
 protected:
  static constexpr size_t kPage = 2 * kMiB;

  void start_as(int version) const {
    sim.configure({.device_bytes = 512 * kMiB, .version = version, .collect_misuse = true});
  }

  void* create_page() const {
    hipMemAllocationProp properties = kPageOnDevice0;
    properties.requestedHandleType = hipMemHandleTypePosixFileDescriptor;
    void* page = nullptr;
    succeed(HIP(hipMemCreate)(&page, kPage, &properties, 0));
    return page;
  }
  void* map_alone(void* page) const {
    void* address = nullptr;
    succeed(HIP(hipMemAddressReserve)(&address, kPage, 0, nullptr, 0));
    succeed(HIP(hipMemMap)(address, kPage, 0, page, 0));
    succeed(HIP(hipMemSetAccess)(address, kPage, &kAccessFromDevice0, 1));
    return address;
  }
  void unmap_and_release(void* address, void* page) const {
    succeed(HIP(hipMemUnmap)(address, kPage));
    succeed(HIP(hipMemRelease)(page));
  }

  // A hold that should be waited for ends by itself, and one that should not outlasts the unmap.
  void expect_unmap_waits_for(hipStream_t stream, bool waits) const {
    void* page = create_page();
    void* address = map_alone(page);
    Hold hold(sim, stream, std::chrono::milliseconds(waits ? 30 : 20'000));
    succeed(HIP(hipMemUnmap)(address, kPage));
    EXPECT_EQ(HIP(hipStreamQuery)(stream), waits ? hipSuccess : hipErrorNotReady);
    hold.release();
    sim.synchronize(stream);
    succeed(HIP(hipMemRelease)(page));
    succeed(HIP(hipMemAddressFree)(address, kPage));
  }

  hipMemPool_t create_pool(int handle_types) const {
    const hipMemPoolProps properties{
        hipMemAllocationTypePinned, handle_types, {hipMemLocationTypeDevice, 0}};
    hipMemPool_t pool = nullptr;
    uint64_t threshold = UINT64_MAX;
    succeed(HIP(hipMemPoolCreate)(&pool, &properties));
    succeed(HIP(hipMemPoolSetAttribute)(pool, hipMemPoolAttrReleaseThreshold, &threshold));
    return pool;
  }
  void* take(hipMemPool_t pool, size_t size) const {
    void* block = nullptr;
    succeed(HIP(hipMallocFromPoolAsync)(&block, size, pool, a));
    return block;
  }
  void give_back(void* block) const {
    succeed(HIP(hipFreeAsync)(block, a));
    sim.synchronize(a);
  }
  uint64_t reserved(hipMemPool_t pool) const {
    uint64_t bytes = 0;
    succeed(HIP(hipMemPoolGetAttribute)(pool, hipMemPoolAttrReservedMemCurrent, &bytes));
    return bytes;
  }
};

TEST_F(Versions, PoolsMapStepsFrom72WhichThatVersionNeverGivesBack) {
  for (const int version : {kRocm721, kRocm10}) {
    start_as(version);
    hipMemPool_t pool = create_pool(0);
    void* small = take(pool, 4096);
    EXPECT_EQ(reserved(pool), 32 * kMiB);
    give_back(take(pool, 100 * kMiB));
    EXPECT_EQ(sim.used_bytes(), 128 * kMiB);
    EXPECT_HIP(HIP(hipMemPoolTrimTo)(pool, 0));
    EXPECT_EQ(reserved(pool), 32 * kMiB);
    EXPECT_EQ(sim.used_bytes(), (version == kRocm721 ? 128 : 32) * kMiB);

    void* none = nullptr;
    EXPECT_EQ(HIP(hipMallocFromPoolAsync)(&none, 600 * kMiB, pool, a), hipErrorOutOfMemory);
    EXPECT_EQ(sim.used_bytes(), (version == kRocm721 ? 512 : 32) * kMiB);
    give_back(small);
    EXPECT_HIP(HIP(hipMemPoolDestroy)(pool));
    EXPECT_EQ(sim.used_bytes(), 0U);
  }
}

TEST_F(Versions, AnExportablePoolKeepsWholeBlocksAndFrom72WastesLittleOfOne) {
  for (const int version : {kRocm642, kRocm721}) {
    start_as(version);
    hipMemPool_t pool = create_pool(hipMemHandleTypePosixFileDescriptor);
    give_back(take(pool, 100 * kMiB));
    void* small = take(pool, kMiB);
    EXPECT_EQ(reserved(pool), (version == kRocm642 ? 100 : 101) * kMiB);
    give_back(small);
    EXPECT_HIP(HIP(hipMemPoolTrimTo)(pool, 0));
    EXPECT_EQ(sim.used_bytes(), 0U);
    EXPECT_HIP(HIP(hipMemPoolDestroy)(pool));
  }
}

TEST_F(Versions, On72AnUnmappedPageStaysInUseUntilItsHostMappingGoes) {
#if defined(LAMINA_THREAD_SANITIZER)
  GTEST_SKIP() << "ThreadSanitizer keeps the device's addresses for itself";
#endif
  start_as(kRocm721);
  for (const bool replace : {false, true}) {
    void* page = create_page();
    void* address = map_alone(page);
    EXPECT_HIP(HIP(hipMemUnmap)(address, kPage));
    if (replace) {
      EXPECT_EQ(mmap(address, kPage, PROT_NONE, MAP_FIXED | MAP_PRIVATE | MAP_ANONYMOUS, -1, 0),
                address);
    }
    EXPECT_HIP(HIP(hipMemRelease)(page));
    EXPECT_EQ(sim.used_bytes(), replace ? 0 : kPage);
    EXPECT_HIP(HIP(hipMemAddressFree)(address, kPage));
    EXPECT_EQ(sim.used_bytes(), 0U);
  }
}

TEST_F(Versions, On64AnImportedPageIsLostAndAUsedRangeMustNotBeFreed) {
  start_as(kRocm642);
  void* page = create_page();
  int descriptor = -1;
  EXPECT_HIP(HIP(hipMemExportToShareableHandle)(&descriptor, page,
                                                hipMemHandleTypePosixFileDescriptor, 0));
  void* imported = nullptr;
  EXPECT_HIP(HIP(hipMemImportFromShareableHandle)(&imported, &descriptor,
                                                  hipMemHandleTypePosixFileDescriptor));
  void* address = map_alone(imported);
  close(descriptor);
  unmap_and_release(address, imported);
  EXPECT_HIP(HIP(hipMemRelease)(page));
  EXPECT_EQ(sim.used_bytes(), kPage);
  expect_misuse(HIP(hipMemAddressFree)(address, kPage), "can crash a later call");
}

TEST_F(Versions, On64ExitCrashesWhileAPageIsMapped) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  EXPECT_DEATH(
      {
        sim.configure({.version = kRocm642});
        map_alone(create_page());
        std::exit(0);
      },
      "a page is still mapped");
}

TEST_F(Versions, WhatAnUnmapWaitsForChangesIn711And714) {
  hipStream_t blocking = sim.create_stream(0);
  for (const int version : {kRocm721, kRocm711, kRocm714, kRocm10}) {
    SCOPED_TRACE(version);
    start_as(version);
    expect_unmap_waits_for(nullptr, true);
    expect_unmap_waits_for(blocking, version != kRocm711);
    expect_unmap_waits_for(a, version >= kRocm714);
  }
  sim.destroy_stream(blocking);
}

TEST_F(Versions, From714AMapWaitsForNoStream) {
  start_as(kRocm714);
  void* page = create_page();
  Hold hold(sim, nullptr);
  void* address = map_alone(page);
  EXPECT_EQ(HIP(hipStreamQuery)(nullptr), hipErrorNotReady);
  hold.release();
  unmap_and_release(address, page);
  EXPECT_HIP(HIP(hipMemAddressFree)(address, kPage));
}

}  // namespace
}  // namespace lamina::sim
