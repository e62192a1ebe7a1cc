#include <cstring>
#include <lamina_test/layer_test.hpp>
#include <numeric>

namespace lamina::test {
namespace {

class Caching : public LayerTest {
 protected:
  // Leaves one idle block of each size, the first the oldest.
  std::vector<lamina_block_t> stock(std::initializer_list<uint64_t> sizes) {
    std::vector<lamina_block_t> blocks;
    for (const uint64_t size : sizes) blocks.push_back(get(size));
    for (const lamina_block_t& block : blocks) put(block);
    return blocks;
  }
  std::vector<uint64_t> evicted_sizes() const {
    std::vector<uint64_t> sizes;
    sizes.reserve(spy_.frees.size());
    for (const SpyLog::Call& call : spy_.frees) sizes.push_back(call.block.span.size);
    return sizes;
  }
  bool keeps(const lamina_request_t& request) {
    const size_t frees = spy_.frees.size();
    cycle(request);
    return spy_.frees.size() == frees;
  }
};

using testing::ElementsAre;

TEST_F(Caching, ReusesTheNewestBlockFirst) {
  stack("caching");
  const auto blocks = stock({4096, 4096, 4096});
  EXPECT_EQ(place(cycle({.size = 4096})), place(blocks[2]));
  EXPECT_EQ(spy_.allocations.size(), 3U);
}

TEST_F(Caching, EvictsTheOldestBlockForANewcomer) {
  stack("caching:device_local=*;*;2");
  stock({1000, 2000, 3000, 4000});
  EXPECT_THAT(evicted_sizes(), ElementsAre(1000, 2000));
}

TEST_F(Caching, KeepsSixtyFourBlocksByDefault) {
  stack("caching");
  for (uint64_t size = 1; size <= 70; ++size) cycle({.size = size * 256});
  EXPECT_EQ(walk().size(), 64U);
}

TEST_F(Caching, EvictsBeforeANewAllocation) {
  stack("caching:device_local=*;10000");
  stock({3000, 5000});
  cycle({.size = 4000});
  EXPECT_THAT(evicted_sizes(), ElementsAre(3000));
  EXPECT_EQ(spy_.peak_bytes, 9000U);
}

TEST_F(Caching, EnforcesTheLargestBlock) {
  stack("caching:device_local=4kib");
  EXPECT_TRUE(keeps({.size = 4096}));
  EXPECT_FALSE(keeps({.size = 4097}));
}

TEST_F(Caching, PoolsOnOneHeapAreSizeTiersInAnyOrder) {
  for (const char* pools : {"device_local=4kib;*;1,device_local=1mib;*;2",
                            "device_local=1mib;*;2,device_local=4kib;*;1"}) {
    stack(concat("caching:", pools));
    stock({1000, 2000, 10000, 20000, 30000});
    EXPECT_EQ(counters().held_bytes, 2000U + 20000 + 30000) << pools;
  }
}

TEST_F(Caching, CapacityCountsIdleBytesOnly) {
  stack("caching:device_local=*;8000");
  const lamina_block_t live = get(7000);
  stock({5000, 3000});
  EXPECT_THAT(evicted_sizes(), ElementsAre());
  EXPECT_FALSE(keeps({.size = 8001}));
  EXPECT_THAT(evicted_sizes(), ElementsAre(8001));
  put(live);
  EXPECT_EQ(counters().held_bytes, 7000U);
}

TEST_F(Caching, ZeroEntriesKeepNothing) {
  stack("caching:device_local=*;*;0");
  EXPECT_FALSE(keeps({.size = 1000}));
}

TEST_F(Caching, AFailedAllocationEmptiesTheCacheAndTriesAgain) {
  stack("limit:10000+caching");
  stock({4000, 5000});
  EXPECT_EQ(try_cycle(9000), LAMINA_OK);
  EXPECT_EQ(try_cycle(10001), LAMINA_OUT_OF_MEMORY);
  EXPECT_EQ(counters().held_bytes, 0U);
}

TEST_F(Caching, NearSizesMatchWithinAnEighth) {
  stack("caching");
  const auto blocks = stock({8500, 9000});
  const lamina_block_t closest = get(8000);
  EXPECT_EQ(place(closest), place(blocks[0]));
  EXPECT_EQ(closest.span.size, 8000U);
  EXPECT_EQ(place(cycle({.size = 8000})), place(blocks[1]));
  EXPECT_NE(place(cycle({.size = 7999})), place(blocks[1]));
  EXPECT_NE(place(cycle({.size = 9001})), place(blocks[1]));
  put(closest);
}

TEST_F(Caching, HitsAndEvictionsFollowAPlainModel) {
  stack("caching:device_local=*;*;24");
  std::vector<uint64_t> idle;  // oldest first
  std::mt19937 random;
  for (int call = 0; call < 2000; ++call) {
    const uint64_t size = (64 + random() % 64) << (random() % 8);
    auto closest = idle.end();
    for (auto held = idle.begin(); held != idle.end(); ++held) {
      const bool fits = *held >= size && *held <= size + size / 8;
      if (fits && (closest == idle.end() || *held <= *closest)) closest = held;
    }
    if (closest != idle.end()) {
      std::rotate(closest, closest + 1, idle.end());
    } else {
      if (idle.size() == 24) idle.erase(idle.begin());
      idle.push_back(size);
    }
    cycle({.size = size});
    ASSERT_EQ(spy_.bytes, std::accumulate(idle.begin(), idle.end(), uint64_t{0})) << call;
  }
}

TEST_F(Caching, MatchesAlignment) {
  stack("caching");
  stock({1000, 1000, 1000, 1000});
  EXPECT_EQ(position(cycle({.size = 1000, .alignment = 64 * kKiB})) % (64 * kKiB), 0U);
}

TEST_F(Caching, AReadOnlyBuffersBlockServesAWritableOne) {
  stack("caching");
  chain_.allocate({.size = 1000, .access = LAMINA_ACCESS_READ});
  EXPECT_NO_THROW(chain_.allocate({.size = 1000}).fill(1));
  EXPECT_EQ(counters().hits, 1U);
}

TEST_F(Caching, BlocksReturnToTheirOwnHeapsPool) {
  stack("caching");
  const lamina_request_t host{.size = 1000, .memory_type = LAMINA_MEMORY_HOST_LOCAL};
  const lamina_request_t device{.size = 1000};
  const lamina_block_t host_block = cycle(host);
  const lamina_block_t device_block = cycle(device);
  ASSERT_EQ(spy_.allocations.size(), 2U);
  EXPECT_EQ(place(cycle(host)), place(host_block));
  EXPECT_EQ(place(cycle(device)), place(device_block));
}

TEST_F(Caching, AHeapWithoutAPoolIsPassedBy) {
  stack("caching:*");
  EXPECT_TRUE(keeps({.size = 1000}));
  EXPECT_FALSE(keeps({.size = 1000, .memory_type = LAMINA_MEMORY_HOST_LOCAL}));
}

TEST_F(Caching, MatchesTheSource) {
  SKIP_WITHOUT(lamina_pools_table_t);
  const auto pools = driver_.capability<lamina_pools_table_t>();
  const lamina_pool_options_t options{.struct_size = sizeof(options)};
  lamina_source_t* source = nullptr;
  check(pools->create_pool(pools.context, &options, &source));
  stack("caching");
  const lamina_block_t pooled = cycle({.size = 1000, .source = source});
  EXPECT_NE(place(cycle({.size = 1000})), place(pooled));
  EXPECT_EQ(place(cycle({.size = 1000, .source = source})), place(pooled));
  pools->release_pool(pools.context, source);
}

TEST_F(Caching, SharedAndFlaggedRequestsArePassedBy) {
  stack("caching");
  stock({1000});
  for (const uint32_t usage : {LAMINA_USAGE_SHARING_EXPORT, LAMINA_USAGE_SHARING_IMMUTABLE,
                               LAMINA_USAGE_SHARING_REPLICATE}) {
    const lamina_request_t request{.size = 1000, .usage = LAMINA_USAGE_DEFAULT | usage};
    if (api().chain_query_compatibility(chain_.get(), &request, nullptr) == 0) continue;
    EXPECT_FALSE(keeps(request)) << usage;
  }
  EXPECT_FALSE(keeps({.size = 1000, .flags = 0x4000}));
  EXPECT_EQ(spy_.allocations.back().request.flags, 0x4000U);
  EXPECT_EQ(counters().hits, 0U);
}

TEST_F(Caching, ImportsAreNeitherKeptNorCounted) {
  stack("caching");
  alignas(4096) static std::array<std::byte, 4096> memory;
  Buffer buffer = import(memory);
  if (!buffer) GTEST_SKIP() << "the driver imports nothing";
  EXPECT_TRUE(walk().empty());
  buffer.reset();
  EXPECT_EQ(spy_.frees.size(), 1U);
  EXPECT_EQ(chain_.statistics().host.allocations, 0U);
}

TEST_F(Caching, TwoCachesReturnExactlyWhatTheyWereGiven) {
  stack("caching+caching:device_local=*;*;1");
  for (int round = 0; round < 3; ++round) stock({1000, 2000, 1900});
  chain_.trim();
  EXPECT_EQ(spy_.bytes, 0U);
  for (const SpyLog::Call& freed : spy_.frees) {
    EXPECT_EQ(std::count_if(spy_.allocations.begin(), spy_.allocations.end(),
                            [&](const SpyLog::Call& made) {
                              return std::memcmp(&made.block, &freed.block, sizeof(freed.block)) ==
                                     0;
                            }),
              1);
  }
}

TEST_F(Caching, StatisticsAndTheWalkTellIdleFromLive) {
  stack("caching");
  stock({1000, 2000});
  const lamina_block_t live = get(1900);
  const lamina_counters_t seen = counters();
  EXPECT_THAT((std::array{seen.live_bytes, seen.held_bytes, seen.peak_live_bytes, seen.hits,
                          seen.misses, seen.frees}),
              ElementsAre(1900, 3000, 3000, 1, 2, 2));
  const auto extents = walk();
  ASSERT_EQ(extents.size(), 2U);
  EXPECT_EQ(extents[0].state, LAMINA_EXTENT_FREE);
  EXPECT_EQ(extents[1].state, LAMINA_EXTENT_LIVE);
  EXPECT_EQ(extents[1].span.size, 2000U);
  put(live);
}

TEST_F(Caching, TrimStopsAtItsTargetOldestFirstAcrossPools) {
  stack("caching:device_local=2000,device_local");
  stock({3000, 1000, 4000, 2000});
  chain_.trim(6000);
  EXPECT_THAT(evicted_sizes(), ElementsAre(3000, 1000));
}

TEST_F(Caching, ATrimEndsThoughOthersKeepFreeing) {
  stack("caching");
  trim_while_others_free();
}

TEST_F(Caching, AFreedBlockCanBePlacedAgainOverAHoldingArena) {
  stack("arena:mode=slabs,hold=true+caching");
  place_a_freed_block_again();
}

TEST_F(Caching, ALiveBufferOutlastsTheChainsHandle) {
  stack("caching");
  const Buffer buffer = chain_.allocate({.size = 1000});
  chain_.reset();
  EXPECT_NO_THROW(buffer.fill(1));
  EXPECT_TRUE(spy_.frees.empty());
}

TEST_F(Caching, DestructionLeavesALeakedBlockAlone) {
  stack("caching");
  get(1000);
  stock({2000});
  chain_.reset();
  EXPECT_THAT(evicted_sizes(), ElementsAre(2000));
  base_.free_block(spy_.allocations[0].block);
}

TEST_F(Caching, RefusesASecondFreeOfAnIdleBlock) {
  stack("caching");
  const lamina_block_t block = cycle({.size = 1000});
  EXPECT_EQ(api().block_free(chain_.get(), &block, nullptr), LAMINA_INVALID_ARGUMENT);
  EXPECT_EQ(counters().frees, 1U);
}

TEST_F(Caching, StaysAsynchronousBehindAStalledStream) {
  SKIP_WITHOUT(lamina_streams_table_t);
  stack("caching");
  const Stream stream = driver_.create_stream();
  const lamina_block_t block = get(1000, stream.get());
  const Stall stall(stream.get());
  put(block, stream.get());
  EXPECT_EQ(place(cycle({.size = 1000}, stream.get())), place(block));
  EXPECT_NE(place(cycle({.size = 1000})), place(block)) << "the host got a busy block";
  EXPECT_EQ(chain_.info().device_waits + chain_.info().host_waits, 0U);
  EXPECT_FALSE(stall.expired());
}

TEST_F(Caching, AnotherStreamWaitsOnTheDeviceForABusyBlock) {
  SKIP_WITHOUT(lamina_streams_table_t);
  stack("caching");
  const Stream first = driver_.create_stream();
  const Stream second = driver_.create_stream();
  const lamina_block_t block = get(1000, first.get());
  Stall stall(first.get());
  put(block, first.get());
  EXPECT_EQ(place(cycle({.size = 1000}, second.get())), place(block));
  std::this_thread::sleep_for(std::chrono::milliseconds(10));
  EXPECT_EQ(api().fence_order(api().fence_mark(second.get()), nullptr), LAMINA_NOT_READY);
  EXPECT_EQ(chain_.info().host_waits, 0U);
}

TEST_F(Caching, PrefersAFinishedBlockToAWait) {
  SKIP_WITHOUT(lamina_streams_table_t);
  stack("caching");
  const Stream busy = driver_.create_stream();
  const Stream idle = driver_.create_stream();
  const Stream asking = driver_.create_stream();
  const std::array blocks = {get(1000), get(1000), get(1000)};
  const Stall stall(busy.get());
  put(blocks[0], busy.get());
  put(blocks[1], idle.get());
  put(blocks[2], busy.get());
  EXPECT_EQ(place(cycle({.size = 1000}, asking.get())), place(blocks[1]));
  EXPECT_EQ(chain_.info().device_waits, 0U);
}

TEST_F(Caching, EvictsOnTheStreamThatLastUsedTheBlock) {
  SKIP_WITHOUT(lamina_streams_table_t);
  stack("caching:device_local=*;*;1");
  const Stream stream = driver_.create_stream();
  cycle({.size = 1000}, stream.get());
  cycle({.size = 2000}, stream.get());
  stream.synchronize();
  cycle({.size = 3000}, stream.get());
  ASSERT_EQ(spy_.frees.size(), 2U);
  EXPECT_EQ(spy_.frees[0].stream, stream.get());
  EXPECT_EQ(spy_.frees[1].stream, LAMINA_HOST_STREAM);
}

TEST_F(Caching, AnUnregisteredStreamsBlockServesOthersOnlyAfterADeviceWait) {
  SKIP_WITHOUT(lamina_streams_table_t);
  stack("caching");
  UnregisteredStream stream(driver_);
  const lamina_block_t block = cycle({.size = 1000}, stream.get());
  EXPECT_EQ(place(get(1000, stream.get())), place(block));
  stream.destroy_native();
  put(block, stream.get());
  const lamina_block_t other = get(1000);
  EXPECT_NE(place(other), place(block));
  chain_.synchronize();
  EXPECT_EQ(place(cycle({.size = 1000})), place(block));
  put(other);
}

TEST_F(Caching, EvictsNothingDuringCapture) {
  stack("caching:device_local=*;*;1");
  check(api().capture_begin(chain_.get()));
  stock({1000, 2000, 3000});
  cycle({.size = 4000});
  EXPECT_TRUE(spy_.frees.empty());
  check(api().capture_end(chain_.get()));
  cycle({.size = 4000});
  EXPECT_EQ(counters().held_bytes, 4000U);
}

TEST_F(Caching, HoldsNoLockAcrossAnUpstreamCall) {
  stack("caching:device_local=4kib;*;1");
  int calls = 0;
  spy_.on_call = [&] {
    counters();  // takes the lock
    ++calls;
    return LAMINA_OK;
  };
  stock({1000, 2000, 8000});
  chain_.trim();
  spy_.on_call = nullptr;
  EXPECT_EQ(calls, 6);
}

TEST_F(Caching, KeepsItsLimitsUnderThreads) {
  stack("caching:device_local=*;16000;8");
  churn(500);
  EXPECT_EQ(counters().live_bytes, 0U);
  EXPECT_GT(counters().hits, 0U);
  EXPECT_EQ(counters().held_bytes, spy_.bytes);
  EXPECT_LE(spy_.bytes, 16000U);
  EXPECT_LE(walk().size(), 8U);
}

TEST_F(Caching, SurvivesRefusedBookkeeping) { survive_without_bookkeeping("caching:*=*;*;4"); }

TEST_F(Caching, AcceptsIreesSpellings) {
  for (const char* pools :
       {"device_local=32mib;1gib;8,host_local", "device_local;dispatch_storage=*;8gib",
        "device_local=1gib;1gib;8,host_local=*;*;32", "*", "*;transfer", ";transfer", "=1mib",
        "device_local;transfer|dispatch_storage", " Device_Local = 1MiB ; ; 4", "0x30",
        "device_local,", "device_local=", "optimal"}) {
    ASSERT_EQ(refusal(concat("caching:", pools)), "accepted") << pools;
    EXPECT_TRUE(keeps({.size = 1000})) << pools;
  }
}

TEST_F(Caching, ExplainsABadPool) {
  const auto expect = [&](const std::string& pools, const char* cause) {
    EXPECT_THAT(refusal("caching:" + pools), HasSubstr(cause)) << pools;
  };
  expect("device_locl", "device_locl");
  expect("device_local;storage", "storage");
  expect("0x7e", "no heap");
  expect("device_local;transfer;more", "too many fields");
  expect("device_local=1mib;1gib;8;9", "too many limits");
  expect("device_local=123fb", "123fb");
  expect("device_local=*;-1", "-1");
  expect("device_local=99999999tb", "99999999tb");
  expect("device_local=*;*;8k", "no count");
  expect("device_local=*;*;99999999999999999999", "no count");
  std::string pools = "*=1";
  for (int size = 2; size <= 16; ++size) pools += concat(",*=", size);
  expect(pools, "accepted");
  expect(pools + ",*=17", "at most 16");
}

TEST_F(Caching, NotesAPoolThatNoRequestCanReach) {
  stack("caching:*,device_local");
  EXPECT_THAT(chain_.info().fallbacks, HasSubstr("'device_local' is unused"));
}

}  // namespace
}  // namespace lamina::test
