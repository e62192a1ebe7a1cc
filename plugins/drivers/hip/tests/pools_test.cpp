// Faults of IREE's memory pools, and HIP's own rules for pools.
#include <lamina/guards.hpp>
#include <lamina_test/hip_fixture.hpp>
#include <lamina_test/stall.hpp>

namespace lamina::test {
namespace {

using MemoryPools = HipTest;

TEST_F(MemoryPools, PooledAndUnpooledStatisticsAddUpButPeaksDoNot) {
  const Chain chain = Chain::create("hip+mempool");
  const lamina_request_t unpooled{.size = 2 * kMiB, .usage = LAMINA_USAGE_SHARING_EXPORT};
  {
    const Buffer first = chain.allocate(unpooled);
    const Buffer second = chain.allocate({.size = kMiB});
    EXPECT_EQ(hip.calls("hipMallocFromPoolAsync"), 1);
    EXPECT_EQ(chain.statistics().device.live_bytes, 3 * kMiB);
    EXPECT_EQ(chain.statistics().device.held_bytes, hip.used_bytes());
  }
  chain.trim();
  chain.allocate({.size = 3 * kMiB});
  for (const Chain& link : {chain, chain.driver()}) {
    EXPECT_EQ(link.statistics().device.allocations, 3);
    EXPECT_EQ(link.statistics().device.peak_live_bytes, 3 * kMiB);
    EXPECT_EQ(link.statistics().device.peak_held_bytes, 3 * kMiB);
  }
}

TEST_F(MemoryPools, TheOtherPoolIsDeviceMemoryAndServesNoHostAccess) {
  const Chain chain = Chain::create("hip+mempool:minimum_capacity=0,other_minimum_capacity=1mib");
  chain.allocate({.size = kMiB});
  chain.trim();
  EXPECT_EQ(hip.used_bytes(), 0);
  chain.allocate({.size = kMiB, .memory_type = LAMINA_MEMORY_DEVICE_VISIBLE});
  chain.trim();
  EXPECT_EQ(hip.used_bytes(), kMiB);
  EXPECT_EQ(chain.statistics().device.held_bytes, kMiB);
  EXPECT_EQ(chain.statistics().host.allocations, 0);

  const Buffer visible = chain.allocate(
      {.size = 64, .memory_type = LAMINA_MEMORY_DEVICE_VISIBLE | LAMINA_MEMORY_HOST_VISIBLE});
  EXPECT_NE(visible.info().host_address, nullptr);
  EXPECT_EQ(hip.calls("hipMallocFromPoolAsync"), 2);
}

TEST_F(MemoryPools, ASecondFreeAndAFreeOfAHostStreamBufferAreHarmless) {
  const Chain chain = Chain::create("hip+mempool");
  const Stream stream = chain.create_stream();
  const Buffer ordered = chain.allocate({.size = 64}, stream.get());
  const Buffer plain = chain.allocate({.size = 128});
  plain.fill(6);
  for (const Buffer& buffer : {ordered, ordered, plain}) buffer.free(stream.get());
  EXPECT_EQ(device_pointer(ordered), nullptr);
  EXPECT_TRUE(holds(plain, 6));
  EXPECT_EQ(hip.calls("hipFreeAsync"), 1);
  EXPECT_EQ(chain.statistics().device.live_bytes, 128);
}

TEST_F(MemoryPools, TheLastReferenceFreesInStreamOrderAfterTheLayerIsDropped) {
  const Chain driver = Chain::create("hip");
  const Stream stream = driver.create_stream();
  Chain pooled = driver.extend("mempool");
  Stall stall(stream.get());
  Buffer buffer = pooled.allocate({.size = 64}, stream.get());
  const Buffer kept = pooled.allocate({.size = 64}, stream.get());
  pooled.reset();
  buffer.fill(1, stream.get());
  buffer.reset();
  EXPECT_EQ(hip.calls("hipFreeAsync"), 1);
  EXPECT_EQ(hip.calls("hipFree") + hip.calls("hipMemPoolDestroy"), 0);
  EXPECT_FALSE(stall.expired());
  stall.release();
}

TEST_F(MemoryPools, FailedAndEmptyRequestsFreeNothing) {
  act_as(sim::kRocm63);
  const Chain chain = Chain::create("hip+mempool");
  const Stream stream = chain.create_stream();
  const Buffer empty = chain.allocate({.size = 0}, stream.get());
  empty.free(stream.get());
  EXPECT_EQ(empty.size(), 0);
  void* all = hip.malloc(kDeviceBytes);
  expect_error(LAMINA_OUT_OF_MEMORY, "", [&] { chain.allocate({.size = 64}, stream.get()); });
  EXPECT_EQ(hip.calls("hipFree") + hip.calls("hipFreeAsync"), 0);
  hip.free(all);
}

TEST_F(MemoryPools, TheFirstPoolGoesIfTheSecondCannotBeMade) {
  hip.fail_call("hipMemPoolCreate", 2);
  const Chain chain = Chain::create("hip+mempool");
  EXPECT_THAT(chain.info().fallbacks, testing::HasSubstr("hipMemPoolCreate"));
  EXPECT_THAT(hip.leaks(), testing::Not(testing::Contains("pool")));
  chain.allocate({.size = 64}).fill(1);
}

TEST_F(MemoryPools, TheAllocatingStreamCannotOvertakeAFreeOnAnother) {
  const Chain chain = Chain::create("hip+mempool");
  const Stream home = chain.create_stream();
  const Stream away = chain.create_stream();
  const lamina_block_t block = chain.allocate_block({.size = 64}, home.get());
  Stall stall(away.get());
  hip.fill(reinterpret_cast<void*>(block.device_address), 1, 64, away.native());
  chain.free_block(block, away.get());
  const Buffer next = chain.allocate({.size = 64}, home.get());
  next.fill(2, home.get());
  stall.release();
  // Without a wait between them, this runs the later fill first.
  home.synchronize();
  away.synchronize();
  EXPECT_TRUE(holds(next, 2));
}

TEST_F(MemoryPools, AWaitForAnEventFromBeforeAFreeDoesNotWinTheBlock) {
  const Chain chain = Chain::create("hip+mempool");
  const Stream home = chain.create_stream();
  const Stream waiter = chain.create_stream();
  Buffer buffer = chain.allocate({.size = 64}, home.get());
  sim::hipEvent_t earlier = nullptr;
  sim::succeed(LAMINA_SIM_HIP(hip, hipEventCreate)(&earlier));
  sim::succeed(LAMINA_SIM_HIP(hip, hipEventRecord)(earlier, home.native()));
  Stall stall(home.get());
  buffer.fill(1, home.get());
  buffer.reset();

  sim::succeed(LAMINA_SIM_HIP(hip, hipStreamWaitEvent)(waiter.native(), earlier, 0));
  const Buffer next = chain.allocate({.size = 64}, waiter.get());
  next.fill(2, waiter.get());
  waiter.synchronize();
  stall.release();
  home.synchronize();
  EXPECT_TRUE(holds(next, 2));
  sim::succeed(LAMINA_SIM_HIP(hip, hipEventDestroy)(earlier));
}

TEST_F(MemoryPools, TrimReachesItsTargetWhenASmallRequestHasALargeBlock) {
  const Chain chain = Chain::create("hip+mempool");
  chain.allocate({.size = 64 * kMiB});
  const Buffer small = chain.allocate({.size = kMiB});
  chain.allocate({.size = 32 * kMiB});
  ASSERT_EQ(hip.used_bytes(), 96 * kMiB);
  chain.trim(70 * kMiB);
  EXPECT_EQ(hip.used_bytes(), 64 * kMiB);
}

TEST_F(MemoryPools, ALayerOnTopHidesTheWaitForABlocksPreviousFree) {
  hip.configure({.faults = sim::kFreeWaitsForPreviousFree});
  for (const char* spec : {"hip+mempool+caching", "hip+mempool+arena"}) {
    const Chain chain = Chain::create(spec);
    const Stream stream = chain.create_stream();
    const Stall stall(stream.get());
    for (int i = 0; i < 3; ++i) chain.allocate({.size = kMiB}, stream.get());
    EXPECT_FALSE(stall.expired()) << spec;
  }
}

TEST_F(MemoryPools, ARequestThatThePoolRefusesGetsPlainMemory) {
  act_as(sim::kRocm63);
  const Buffer buffer = Chain::create("hip+mempool").allocate({.size = kDeviceBytes / 4 * 3});
  EXPECT_GE(hip.calls("hipMallocFromPoolAsync"), 1);
  EXPECT_EQ(hip.used_bytes(), buffer.size());
}

TEST_F(MemoryPools, AFreeThatItsOwnStreamCannotTakeIsDelayedWithoutBlocking) {
  const Chain chain = Chain::create("hip+mempool");
  const Stream stream = chain.create_stream();
  const lamina_block_t block = chain.allocate_block({.size = 64});
  Stall stall(stream.get());
  chain.free_block(block, stream.get());
  EXPECT_NE(chain.allocate({.size = 64}).info().device_address, block.device_address);
  EXPECT_EQ(hip.calls("hipFreeAsync"), 1);
  EXPECT_FALSE(stall.expired());
  stall.release();
  stream.synchronize();
  const Buffer next = chain.allocate({.size = 64});
  EXPECT_EQ(hip.calls("hipFreeAsync"), 2);
}

TEST_F(MemoryPools, FreesOnAnUnregisteredStreamShareOneWaitForTheDevice) {
  const Chain chain = Chain::create("hip+mempool");
  void* native = hip.create_stream();
  for (int round = 0; round < 100; ++round) {
    const BorrowedStream stream(chain.get(), native);
    chain.free_block(chain.allocate_block({.size = 4 * kMiB}, stream.get()), stream.get());
  }
  EXPECT_LE(hip.calls("hipDeviceSynchronize"), 400 / 64 + 1);
  EXPECT_LE(chain.statistics().device.peak_held_bytes, 68 * kMiB);
  hip.destroy_stream(native);
}

TEST_F(MemoryPools, ABoundedPoolReservesAtMostOneStepMore) {
  constexpr uint64_t kBound = 200 * kMiB;
  for (const int version : {sim::kRocm63, sim::kRocm642, sim::kRocm721, sim::kRocm10}) {
    SCOPED_TRACE(version);
    const auto peak_of = [&](const std::string& spec) {
      act_as(version);
      const Chain chain = Chain::create(spec);
      const Stream stream = chain.create_stream();
      const Buffer kept = chain.allocate({.size = 100 * kMiB}, stream.get());
      uint64_t peak = 0;
      // Each request is too large for the blocks before it.
      for (uint64_t size = 10 * kMiB; size <= 80 * kMiB; size += 10 * kMiB) {
        const Buffer buffer = chain.allocate({.size = size}, stream.get());
        peak = std::max(peak, hip.used_bytes());
      }
      return peak;
    };
    EXPECT_LE(peak_of(concat("hip+mempool:maximum_capacity=", kBound)), kBound + 32 * kMiB);
    if (version != sim::kRocm10) {
      EXPECT_GT(peak_of("hip+mempool"), kBound + 32 * kMiB);
    }
  }
}

TEST_F(MemoryPools, ARequestBeyondTheBoundRunsOutAndGetsNoPlainMemory) {
  const Chain chain = Chain::create("hip+mempool:maximum_capacity=100mib");
  Buffer first = chain.allocate({.size = 60 * kMiB});
  expect_error(LAMINA_OUT_OF_MEMORY, "", [&] { chain.allocate({.size = 50 * kMiB}); });
  EXPECT_EQ(hip.calls("hipMalloc"), 0);
  first.reset();
  const Buffer all = chain.allocate({.size = 100 * kMiB});
  EXPECT_EQ(hip.used_bytes(), 100 * kMiB);
}

TEST_F(MemoryPools, ABoundMustLeaveRoomForTheMinimum) {
  for (const char* options : {"maximum_capacity=0", "minimum_capacity=2mib,maximum_capacity=1mib",
                              "other_minimum_capacity=2mib,other_maximum_capacity=1mib"}) {
    expect_error(LAMINA_INVALID_ARGUMENT, "maximum_capacity' must be",
                 [&] { Chain::create(concat("hip+mempool:", options)); });
  }
}

}  // namespace
}  // namespace lamina::test
