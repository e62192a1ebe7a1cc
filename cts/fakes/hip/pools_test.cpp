#include "test_fixture.hpp"

namespace lamina::sim {
namespace {

class Pools : public SimulatorTest {
 protected:
  void SetUp() override {
    const hipMemPoolProps properties{hipMemAllocationTypePinned, 0, {hipMemLocationTypeDevice, 0}};
    succeed(HIP(hipMemPoolCreate)(&pool, &properties));
  }
  void TearDown() override {
    EXPECT_HIP(HIP(hipDeviceSynchronize)());
    EXPECT_HIP(HIP(hipMemPoolDestroy)(pool));
    EXPECT_EQ(sim.used_bytes(), 0);
    SimulatorTest::TearDown();
  }

  void* allocate(size_t size, hipStream_t stream) const {
    void* block = nullptr;
    succeed(HIP(hipMallocFromPoolAsync)(&block, size, pool, stream));
    return block;
  }
  void free(void* block, hipStream_t stream) const { succeed(HIP(hipFreeAsync)(block, stream)); }
  void set_threshold(uint64_t bytes) const {
    succeed(HIP(hipMemPoolSetAttribute)(pool, hipMemPoolAttrReleaseThreshold, &bytes));
  }
  uint64_t attribute(hipMemPoolAttr which) const {
    uint64_t value = 0;
    succeed(HIP(hipMemPoolGetAttribute)(pool, which, &value));
    return value;
  }

  hipMemPool_t pool = nullptr;
};

TEST_F(Pools, ReuseWholeBlocksAtOnceOnTheSameStreamOnly) {
  Hold hold(sim, a);
  void* large = allocate(8 * kMiB, a);
  free(large, a);
  void* other = allocate(16, b);
  EXPECT_NE(other, large);
  EXPECT_EQ(allocate(16, a), large);
  EXPECT_EQ(attribute(hipMemPoolAttrUsedMemCurrent), 8 * kMiB + 16);
  free(large, a);
  free(other, b);
}

TEST_F(Pools, TheAllocatingStreamRacesWithAFreeOnAnother) {
  void* block = allocate(16, a);
  Hold hold(sim, b);
  sim.fill(block, 1, 16, b);
  free(block, b);
  EXPECT_EQ(allocate(16, a), block);
  sim.fill(block, 2, 16, a);
  sim.synchronize(a);
  hold.release();
  EXPECT_TRUE(sim.holds(block, 1, 16, b));
  free(block, a);
}

TEST_F(Pools, AWaitForAnEventFromBeforeTheFreeGetsTheBlockUnlessThatIsTurnedOff) {
  hipEvent_t earlier = create_event();
  for (int32_t follows : {1, 0}) {
    EXPECT_HIP(HIP(hipMemPoolSetAttribute)(pool, hipMemPoolReuseFollowEventDependencies, &follows));
    void* block = allocate(16, a);
    EXPECT_HIP(HIP(hipEventRecord)(earlier, a));
    Hold hold(sim, a);
    free(block, a);
    EXPECT_HIP(HIP(hipStreamWaitEvent)(b, earlier, 0));
    void* next = allocate(16, b);
    EXPECT_EQ(next == block, follows == 1);
    free(next, b);
    hold.release();
    EXPECT_HIP(HIP(hipDeviceSynchronize)());
  }
  EXPECT_HIP(HIP(hipEventDestroy)(earlier));
}

TEST_F(Pools, AFreeWaitsForTheBlocksPreviousFreeOnRequest) {
  act_as(kRocm71, kFreeWaitsForPreviousFree);
  const Hold brief(sim, a, std::chrono::milliseconds(20));
  free(allocate(16, a), a);
  free(allocate(16, a), a);
  EXPECT_HIP(HIP(hipStreamQuery)(a));
}

TEST_F(Pools, ThresholdAndTrimCountIdleBytesWhoseFreeHasRun) {
  set_threshold(kMiB);
  void* live = allocate(8 * kMiB, a);
  void* first = allocate(kMiB, a);
  void* second = allocate(kMiB, a);
  Hold hold(sim, a);
  free(first, a);
  free(second, a);
  EXPECT_HIP(HIP(hipMemPoolTrimTo)(pool, 0));
  EXPECT_EQ(attribute(hipMemPoolAttrReservedMemCurrent), 10 * kMiB);
  hold.release();
  sim.synchronize(a);
  EXPECT_EQ(attribute(hipMemPoolAttrReservedMemCurrent), 9 * kMiB);
  EXPECT_HIP(HIP(hipMemPoolTrimTo)(pool, 0));
  EXPECT_EQ(sim.used_bytes(), 8 * kMiB);
  EXPECT_EQ(attribute(hipMemPoolAttrReservedMemHigh), 10 * kMiB);
  free(live, a);
}

TEST_F(Pools, AMostlyIdlePoolReleasesDespiteItsThreshold) {
  set_threshold(UINT64_MAX);
  void* large = allocate(8 * kMiB, a);
  void* small = allocate(kMiB, a);
  free(large, a);
  sim.synchronize(a);
  free(small, a);
  EXPECT_EQ(sim.used_bytes(), kMiB);
}

TEST_F(Pools, FreeingUnderAnotherStreamsWorkIsMisuse) {
  void* block = allocate(16, a);
  Hold hold(sim, b);
  sim.fill(block, 1, 16, b);
  expect_misuse(HIP(hipFree)(block), "still used by a queued hipMemsetAsync");
  free(block, a);
  sim.synchronize(a);
  expect_misuse("on another stream");
  expect_misuse(HIP(hipFreeAsync)(block, a), "already freed");
  expect_misuse(HIP(hipMemsetAsync)(block, 0, 16, a), "are freed");
}

TEST_F(Pools, GettingAheadOfTheAllocatingStreamIsMisuse) {
  Hold hold(sim, a);
  void* block = allocate(16, a);
  sim.fill(block, 1, 16, b);
  sim.synchronize(b);
  expect_misuse("used before their stream had allocated them");
  free(block, b);
  sim.synchronize(b);
  expect_misuse("freed before their stream had allocated them");
}

TEST_F(Pools, BadCallsAreMisuse) {
  uint64_t one = 1;
  void* other = nullptr;
  expect_misuse(HIP(hipMemPoolSetAttribute)(pool, hipMemPoolAttrUsedMemCurrent, &one), "read-only");
  expect_misuse(HIP(hipMemPoolSetAttribute)(pool, hipMemPoolAttrUsedMemHigh, &one), "only 0");
  EXPECT_HIP(HIP(hipDeviceGetDefaultMemPool)(&other, 1));
  expect_misuse(HIP(hipMemPoolDestroy)(other), "default pool");
  expect_misuse(HIP(hipMallocFromPoolAsync)(&other, 16, other, a), "different devices");
  sim.begin_capture(a, hipStreamCaptureModeRelaxed);
  expect_misuse(HIP(hipMemPoolDestroy)(pool), "during any capture");
  sim.destroy_graph(sim.end_capture(a));
  act_as(kRocm60);
  expect_misuse(HIP(hipMallocAsync)(&other, 16, a), "no pools");
  act_as(kRocm63);
  expect_misuse(HIP(hipFreeAsync)(nullptr, a), "NULL");
}

TEST_F(Pools, StopAtHalfOfTheDeviceOn63) {
  act_as(kRocm63);
  void* block = nullptr;
  EXPECT_EQ(HIP(hipMallocFromPoolAsync)(&block, 33 * kMiB, pool, a), hipErrorOutOfMemory);
  sim.free(sim.malloc(33 * kMiB));
}

TEST_F(Pools, HoardAfterAFailureOn72) {
  act_as(kRocm72);
  // A pool is of the version that made it.
  EXPECT_HIP(HIP(hipMemPoolDestroy)(pool));
  SetUp();
  void* block = nullptr;
  EXPECT_EQ(HIP(hipMallocFromPoolAsync)(&block, 65 * kMiB, pool, a), hipErrorOutOfMemory);
  EXPECT_EQ(sim.free_bytes(), 0);
}

TEST_F(Pools, ZeroLiveBlocksAfterAFreeOnAnotherStreamOn72) {
  act_as(kRocm72);
  void* live = allocate(16, a);
  for (const uint64_t threshold : {UINT64_MAX, uint64_t{0}}) {
    set_threshold(threshold);
    sim.fill(live, 1, 16, a);
    sim.synchronize(a);
    free(allocate(16, a), b);
    EXPECT_TRUE(sim.holds(live, threshold == 0 ? 0 : 1, 16, b));
  }
  free(live, a);
}

}  // namespace
}  // namespace lamina::sim
