#include <link.h>

#include <lamina_test/background.hpp>
#include <lamina_test/narrow.hpp>

#include "fixture.hpp"

namespace lamina::test {
namespace {

TEST_F(Debug, FillsNewAndFreedMemoryOfEveryHeap) {
  start();
  for (const lamina_heap_t& heap : chain_.heaps()) {
    const lamina_block_t block =
        chain_.allocate_block({.size = 1001, .alignment = 4096, .memory_type = heap.memory_type});
    EXPECT_EQ(position(block) % 4096, 0U);
    EXPECT_THAT(bytes_of(block), Each(0xCD)) << heap.name;
    poke(block, 0);
    poke(block, 1000);
    put(block);
    EXPECT_THAT(bytes_of(block), Each(0xDD)) << heap.name;
  }
}

TEST_F(Debug, FindsAnOverrunAndSaysWhoAllocatedTheBlock) {
  start();
  cycle({.size = 10});
  const lamina_block_t block = allocate_here(chain_, 1001);
  poke(block, 1001);
  put(block);
  EXPECT_THAT(take(), ElementsAre(Seen{LAMINA_FINDING_OVERRUN, 2, 1001}));
  EXPECT_THAT(message_, AllOf(HasSubstr("offset 1001"), HasSubstr("block #2 (1001 bytes"),
                              HasSubstr("lamina::test::allocate_here")));
}

TEST_F(Debug, AFrameHasTheAddressThatAddr2lineTakes) {
  start();
  const lamina_block_t block = allocate_here(chain_, 10);
  poke(block, 10);
  put(block);
  ASSERT_EQ(take().size(), 1U);
  const size_t digits = message_.find("+0x", message_.find("allocate_here")) + 1;
  // The program's link map comes first.
  const uintptr_t linked_at = reinterpret_cast<uintptr_t>(&allocate_here) - _r_debug.r_map->l_addr;
  EXPECT_LT(std::stoull(message_.substr(digits), nullptr, 16) - linked_at, 4096U) << message_;
}

TEST_F(Debug, CheckFindsDamageToLiveBlocksOnce) {
  start("debug:guard=1000");
  const lamina_block_t block = get(100);
  poke(block, -1000);
  poke(block, 1099);
  EXPECT_THAT(check_now(), ElementsAre(Seen{LAMINA_FINDING_UNDERRUN, 1, -1000},
                                       Seen{LAMINA_FINDING_OVERRUN, 1, 1099}));
  put(block);
}

TEST_F(Debug, FindsAWriteAfterFreeByCheckEvictionTrimAndDestruction) {
  start("debug:quarantine=3mib");
  const auto plant = [&] { poke(cycle({.size = 2 * kMiB}), 2 * kMiB - 1); };
  const auto found = [](uint64_t serial) {
    return ElementsAre(Seen{LAMINA_FINDING_WRITE_AFTER_FREE, serial, 2 * kMiB - 1});
  };
  plant();
  EXPECT_THAT(check_now(), found(1));
  plant();
  plant();
  EXPECT_THAT(take(), found(2));
  chain_.trim();
  EXPECT_THAT(take(), found(3));
  plant();
  chain_.reset();
  EXPECT_THAT(take(), found(4));
}

TEST_F(Debug, ABlockTooLargeForTheQuarantineLeavesTheOthersThere) {
  start("debug:quarantine=100kib");
  const lamina_block_t small = cycle({.size = 1000});
  cycle({.size = 100 * kKiB});
  ASSERT_EQ(spy_.frees.size(), 1U);
  EXPECT_EQ(place(spy_.frees[0].block), place(spy_.allocations[1].block));
  poke(small, 5);
  EXPECT_THAT(check_now(), ElementsAre(Seen{LAMINA_FINDING_WRITE_AFTER_FREE, 1, 5}));
}

TEST_F(Debug, FindsADoubleFreeEvenAfterTheAddressIsReused) {
  start("caching+debug:quarantine=0,fill=false,guard=0,frames=0");
  const lamina_block_t stale = cycle({.size = 1000});
  const lamina_block_t live = get(1000);
  ASSERT_EQ(place(live), place(stale));
  EXPECT_EQ(try_put(stale), LAMINA_INVALID_ARGUMENT);
  EXPECT_THAT(take(), ElementsAre(Seen{LAMINA_FINDING_DOUBLE_FREE, 1, 0}));
  for (int call = 0; call < 5000; ++call) cycle({.size = 1000});
  EXPECT_EQ(try_put(stale), LAMINA_INVALID_ARGUMENT);
  EXPECT_THAT(take(), ElementsAre(Seen{LAMINA_FINDING_DOUBLE_FREE, 1, 0}));
  EXPECT_THAT(message_, HasSubstr("long ago"));
  EXPECT_EQ(spy_.fills, 0U);
  put(live);
}

TEST_F(Debug, FindsForeignInteriorAndWrongSizeFrees) {
  start();
  const lamina_block_t block = get(1000);
  const lamina_block_t foreign = driver_.allocate_block({.size = 1000});
  EXPECT_EQ(try_put(foreign), LAMINA_INVALID_ARGUMENT);
  EXPECT_EQ(try_put(slice(block, 256, 744)), LAMINA_INVALID_ARGUMENT);
  EXPECT_EQ(counters().live_bytes, 1000U);
  EXPECT_EQ(try_put(slice(block, 0, 999)), LAMINA_INVALID_ARGUMENT);
  EXPECT_THAT(message_, HasSubstr("999 bytes were freed of block #1 (1000 bytes"));
  EXPECT_EQ(counters().live_bytes, 0U);
  EXPECT_THAT(take(), ElementsAre(Seen{LAMINA_FINDING_FOREIGN_FREE, 0, 0},
                                  Seen{LAMINA_FINDING_FOREIGN_FREE, 1, 256},
                                  Seen{LAMINA_FINDING_WRONG_SIZE, 1, 0}));
  driver_.free_block(foreign);
}

TEST_F(Debug, ExplainsBadFreesByAddress) {
  start();
  const lamina_block_t freed = cycle({.size = 1000});
  if (freed.device_address == 0) GTEST_SKIP() << "the driver has no addresses";
  const lamina_block_t live = get(1000);
  findings_->report_bad_free(findings_.context, freed.device_address, 0);
  findings_->report_bad_free(findings_.context, live.device_address, 999);
  findings_->report_bad_free(findings_.context, live.device_address + 8, 0);
  findings_->report_bad_free(findings_.context, 64, 0);
  EXPECT_THAT(take(), ElementsAre(Seen{LAMINA_FINDING_DOUBLE_FREE, 1, 0},
                                  Seen{LAMINA_FINDING_WRONG_SIZE, 2, 0},
                                  Seen{LAMINA_FINDING_FOREIGN_FREE, 2, 8},
                                  Seen{LAMINA_FINDING_FOREIGN_FREE, 0, 0}));
  put(live);
}

TEST_F(Debug, ReportsLeaksOnRequestAndAtDestruction) {
  start();
  cycle({.size = 10});
  const lamina_block_t block = allocate_here(chain_, 777);
  findings_->report_leaks(findings_.context);
  EXPECT_THAT(take(), ElementsAre(Seen{LAMINA_FINDING_LEAK, 2, 0}));
  EXPECT_THAT(message_, AllOf(HasSubstr("777 bytes"), HasSubstr("allocate_here")));
  poke(block, 777);
  chain_.reset();
  EXPECT_THAT(take(),
              ElementsAre(Seen{LAMINA_FINDING_LEAK, 2, 0}, Seen{LAMINA_FINDING_OVERRUN, 2, 777}));
}

TEST_F(Debug, ChecksInStreamOrderWithoutBlocking) {
  SKIP_WITHOUT(lamina_streams_table_t);
  start("caching+debug:quarantine=2000");
  const Stream slow = driver_.create_stream();
  const Stream quick = driver_.create_stream();
  cycle({.size = 100}, slow.get());  // a GPU may load its fill kernel at first use
  slow.synchronize();
  const lamina_block_t other = get(1000);

  Stall stall(slow.get());
  const lamina_block_t block = get(1000, slow.get());
  poke(block, 1000, slow.get());
  put(block, slow.get());
  for (int call = 0; call < 3; ++call) cycle({.size = 1000}, slow.get());
  poke(other, -1);
  put(other, quick.get());
  quick.synchronize();
  cycle({.size = 100});
  EXPECT_THAT(take(), ElementsAre(Seen{LAMINA_FINDING_UNDERRUN, 2, -1}));
  EXPECT_FALSE(stall.expired());

  stall.release();
  slow.synchronize();
  cycle({.size = 100});
  EXPECT_THAT(take(), ElementsAre(Seen{LAMINA_FINDING_OVERRUN, 3, 1000}));
}

TEST_F(Debug, NeverBlocksOverPoolsAndCaches) {
  SKIP_WITHOUT(lamina_pools_table_t);
  const std::string cache = "+caching:*=*;*;2";
  const std::string debug = "+debug:quarantine=8kib";
  for (const std::string& layers : {cache + debug, debug + cache, concat(cache, debug, cache)}) {
    start("mempool" + layers);
    const Stream stream = driver_.create_stream();
    const auto work = [&] {
      for (uint64_t size = 1000; size <= 20000; size += 1000) cycle({.size = size}, stream.get());
    };
    work();
    stream.synchronize();
    Stall stall(stream.get());
    work();
    EXPECT_FALSE(stall.expired()) << layers;
    stall.release();
    chain_.trim();
    EXPECT_EQ(spy_.bytes, 0U) << layers;
  }
}

TEST_F(Debug, BoundsWhatAnUnregisteredStreamLeavesBehind) {
  SKIP_WITHOUT(lamina_streams_table_t);
  start("debug:quarantine=100kib,backlog=200kib");
  const UnregisteredStream stream(driver_);
  for (int call = 0; call < 40; ++call) cycle({.size = 20 * kKiB}, stream.get());
  EXPECT_LE(spy_.peak_bytes, (100 + 200 + 21) * kKiB);
}

TEST_F(Debug, NeverTouchesAnUnregisteredStreamInAFree) {
  SKIP_WITHOUT(lamina_streams_table_t);
  start();
  UnregisteredStream stream(driver_);
  const lamina_block_t first = cycle({.size = 1000}, stream.get());
  const lamina_block_t second = get(1000, stream.get());
  poke(first, 5, stream.get());
  poke(second, 1000, stream.get());
  stream.destroy_native();
  const uint64_t fills = spy_.fills;
  put(second, stream.get());
  EXPECT_EQ(spy_.fills, fills);
  EXPECT_THAT(check_now(), ElementsAre(Seen{LAMINA_FINDING_WRITE_AFTER_FREE, 1, 5},
                                       Seen{LAMINA_FINDING_OVERRUN, 2, 1000}));
}

TEST_F(Debug, LeavesTheDeviceAloneDuringCapture) {
  start("debug:quarantine=0,backlog=0");
  const lamina_block_t before = get(1000);
  const uint64_t fills = spy_.fills;
  check(api().capture_begin(chain_.get()));
  cycle({.size = 1000});
  put(before);
  EXPECT_EQ(findings_->check(findings_.context), LAMINA_FAILED_PRECONDITION);
  EXPECT_EQ(spy_.fills, fills);
  EXPECT_EQ(spy_.reads + spy_.frees.size(), 0U);
  check(api().capture_end(chain_.get()));
  cycle({.size = 1000});
  EXPECT_EQ(spy_.bytes, 0U);
}

TEST_F(Debug, PassesFlaggedRequestsOnUnchanged) {
  start();
  for (const uint32_t flags : {0x4000U, LAMINA_REQUEST_DEDICATED}) {
    cycle({.size = 1000, .flags = flags});
    EXPECT_EQ(spy_.allocations.back().request.size, 1000U);
    EXPECT_EQ(spy_.allocations.back().request.flags, flags);
    EXPECT_EQ(spy_.bytes, 0U);
  }
  alignas(4096) static std::array<std::byte, 4096> memory;
  import(memory);
  EXPECT_EQ(std::count(memory.begin(), memory.end(), std::byte{0}), 4096);
  EXPECT_EQ(spy_.fills, 1U) << "only the dedicated block is filled";
}

TEST_F(Debug, StatisticsAndTheWalkCountPaddingAndQuarantine) {
  start();
  cycle({.size = 1000});
  const lamina_block_t live = get(2000);
  EXPECT_EQ(counters().live_bytes, 2000U);
  EXPECT_EQ(counters().held_bytes, spy_.bytes);
  const auto extents = walk();
  ASSERT_EQ(extents.size(), 2U);
  EXPECT_EQ(extents[0].state, LAMINA_EXTENT_FREE);
  EXPECT_EQ(extents[1].device_address, spy_.allocations[1].block.device_address);
  EXPECT_EQ(extents[0].span.size + extents[1].span.size, spy_.bytes);
  chain_.trim();
  EXPECT_EQ(spy_.bytes, extents[1].span.size);
  put(live);
}

TEST_F(Debug, ATrimEndsThoughOthersKeepFreeing) {
  start();
  trim_while_others_free();
}

TEST_F(Debug, AFreedBlockCanBePlacedAgainOverAHoldingArena) {
  start("arena:mode=slabs,hold=true+debug");
  place_a_freed_block_again();
}

TEST_F(Debug, ABlockWithNoRoomForGuardsGoesWithout) {
  constexpr uint64_t kLargest = 2 * kMiB;
  Narrow<kLargest>::register_as_narrow();
  for (const char* layers : {"narrow+debug", "narrow+debug:guard_page=true"}) {
    start(layers);
    const lamina_block_t block = get(kLargest);
    EXPECT_EQ(spy_.allocations.back().request.size, kLargest) << layers;
    put(block);
    poke(block, 7);
    EXPECT_THAT(check_now(), ElementsAre(Seen{LAMINA_FINDING_WRITE_AFTER_FREE, 1, 7})) << layers;
  }
}

TEST_F(Debug, AFailedFillLeavesNothingBehind) {
  for (const char* layer : {"debug", "debug:guard_page=true"}) {
    start(layer);
    const lamina_block_t block = get(1000);
    spy_.transfer_status = LAMINA_DEVICE_ERROR;
    EXPECT_EQ(try_cycle(1000), LAMINA_DEVICE_ERROR);
    EXPECT_EQ(try_put(block), LAMINA_DEVICE_ERROR);
    spy_.transfer_status = LAMINA_OK;
    chain_.trim();
    EXPECT_EQ(spy_.bytes, 0U);
  }
}

TEST_F(Debug, AFreeSucceedsWhenTheDriverHasNoMemoryToFillOrRead) {
  start();
  for (const lamina_status_t shortage : {LAMINA_OUT_OF_HOST_MEMORY, LAMINA_OUT_OF_MEMORY}) {
    const lamina_block_t block = get(1000);
    spy_.transfer_status = shortage;
    EXPECT_EQ(try_put(block), LAMINA_OK);
    spy_.transfer_status = LAMINA_OK;
  }
  EXPECT_THAT(check_now(), IsEmpty());
}

TEST_F(Debug, WorksWithoutAnyCapability) {
  spy_.hidden = {LAMINA_CAPABILITY_TRANSFER, LAMINA_CAPABILITY_VIRTUAL_MEMORY,
                 LAMINA_CAPABILITY_STREAMS};
  start("debug:guard_page=true");
  EXPECT_THAT(chain_.info().fallbacks,
              AllOf(HasSubstr("no transfers"), HasSubstr("no virtual memory")));
  EXPECT_EQ(try_put(cycle({.size = 1000})), LAMINA_INVALID_ARGUMENT);
  EXPECT_THAT(check_now(), ElementsAre(Seen{LAMINA_FINDING_DOUBLE_FREE, 1, 0}));
}

TEST_F(Debug, NoCaptureBeginsWhileAGuardPageIsBeingTakenDown) {
  SKIP_WITHOUT(lamina_virtual_memory_table_t);
  start("debug:guard_page=true,quarantine=0");
  // First in the unwinding of an allocation whose fill fails, and then in an ordinary free.
  for (const lamina_status_t fill_status : {LAMINA_DEVICE_ERROR, LAMINA_OK}) {
    spy_.transfer_status = fill_status;
    int calls = 0;
    std::optional<Background> beginning;
    spy_.on_call = [&] {
      if (++calls != 2) return LAMINA_OK;  // the second is the page's free
      beginning.emplace([&] { check(api().capture_begin(chain_.get())); });
      EXPECT_FALSE(beginning->finished());
      return LAMINA_OK;
    };
    EXPECT_EQ(try_cycle(100), fill_status);
    ASSERT_TRUE(beginning.has_value());
    beginning.reset();
    check(api().capture_end(chain_.get()));
  }
  spy_.on_call = nullptr;
}

TEST_F(Debug, AGuardPageFollowsEachBlock) {
  SKIP_WITHOUT(lamina_virtual_memory_table_t);
  start("debug:guard_page=true");
  const uint64_t page = page_request().size;
  const lamina_block_t block = chain_.allocate_block({.size = 1020, .alignment = 1024});
  EXPECT_EQ(spy_.allocations[0].request.flags, LAMINA_REQUEST_PAGE);
  EXPECT_EQ((position(block) + 1024) % page, 0U);
  EXPECT_THAT(bytes_of(block), Each(0xCD));
  poke(block, 1023);
  put(block);
  EXPECT_THAT(take(), ElementsAre(Seen{LAMINA_FINDING_OVERRUN, 1, 1023}));
  EXPECT_EQ(walk()[0].span.size, page);

  spy_.map_status = LAMINA_DEVICE_ERROR;
  EXPECT_EQ(try_cycle(1000), LAMINA_DEVICE_ERROR);
  EXPECT_EQ(spy_.bytes, page);
}

TEST_F(Debug, WorksTwiceOverAndAroundCachesUnderThreads) {
  testing::internal::CaptureStderr();
  start("debug:quarantine=8kib+caching:*=*;*;4+debug:quarantine=16kib,backlog=64kib+caching");
  std::jthread checker([&] {
    for (int round = 0; round < 20; ++round) {
      EXPECT_EQ(findings_->check(findings_.context), LAMINA_OK);
      chain_.trim();
    }
  });
  churn(150);
  checker.join();
  chain_.trim();
  EXPECT_EQ(spy_.bytes, 0U);
  EXPECT_EQ(testing::internal::GetCapturedStderr(), "");
}

TEST_F(Debug, SurvivesRefusedBookkeeping) { survive_without_bookkeeping("debug:quarantine=8kib"); }

TEST_F(Debug, ExplainsBadOptions) {
  EXPECT_THAT(refusal("debug:guard=2gib"), HasSubstr("at most 1gib"));
  EXPECT_THAT(refusal("debug:frames=33"), HasSubstr("0 to 32"));
}

}  // namespace
}  // namespace lamina::test
