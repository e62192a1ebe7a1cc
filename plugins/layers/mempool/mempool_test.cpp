// `mempool` and the driver's pools, on the HIP simulator.
#include <gmock/gmock.h>

#include <lamina/host.hpp>
#include <lamina_sim/control.hpp>
#include <lamina_sim/hip.hpp>
#include <lamina_test/counting_allocator.hpp>
#include <lamina_test/stall.hpp>
#include <thread>

namespace lamina {
namespace {

using testing::HasSubstr;
using testing::IsEmpty;

class Mempool : public testing::Test {
 protected:
  static constexpr uint64_t kDeviceBytes = kGiB;

  void TearDown() override { EXPECT_THAT(simulator.leaks(), IsEmpty()); }

  uint64_t pool_calls() const { return simulator.calls("hipMallocFromPoolAsync"); }
  static uint64_t held(const Chain& link) { return link.statistics().device.held_bytes; }
  static uint8_t first_byte(const Buffer& buffer) {
    uint8_t byte = 0;
    buffer.read(0, &byte, 1);
    return byte;
  }

  sim::Simulator simulator{{.device_bytes = kDeviceBytes}};
};

TEST_F(Mempool, ReusesAFreedBlockAndCountsAHit) {
  const Chain chain = Chain::create("hip+mempool");
  const Stream stream = chain.create_stream();
  for (int round = 0; round < 3; ++round) chain.allocate({.size = 4 * kMiB}, stream.get());
  EXPECT_EQ(pool_calls(), 3U);
  EXPECT_EQ(simulator.calls("hipMalloc"), 0U);
  for (const Chain& link : {chain, chain.driver()}) {
    const lamina_counters_t counters = link.statistics().device;
    EXPECT_EQ(counters.hits, 2U);
    EXPECT_EQ(counters.misses, 1U);
    EXPECT_EQ(counters.live_bytes, 0U);
    EXPECT_EQ(counters.held_bytes, simulator.used_bytes());
  }
}

TEST_F(Mempool, PoolStatisticsAddToTheOthersWithOneTruePeak) {
  const Chain chain = Chain::create("hip+mempool");
  const Buffer plain = chain.allocate({.size = 2 * kMiB, .flags = LAMINA_REQUEST_DEDICATED});
  chain.allocate({.size = 8 * kMiB});
  chain.trim();
  const Buffer other =
      chain.allocate({.size = 4 * kMiB, .memory_type = LAMINA_MEMORY_DEVICE_VISIBLE});
  for (const Chain& link : {chain, chain.driver()}) {
    const lamina_statistics_t statistics = link.statistics();
    EXPECT_EQ(statistics.device.held_bytes, 6 * kMiB);
    EXPECT_EQ(statistics.device.peak_held_bytes, 10 * kMiB);
    EXPECT_EQ(statistics.host.peak_held_bytes, 0U);
  }
}

TEST_F(Mempool, WhatAPoolCannotServeGoesUpstream) {
  const Chain chain = Chain::create("hip+mempool");
  for (const uint32_t type :
       {LAMINA_MEMORY_HOST_LOCAL, LAMINA_MEMORY_DEVICE_VISIBLE | LAMINA_MEMORY_HOST_VISIBLE,
        LAMINA_MEMORY_DEVICE_LOCAL | LAMINA_MEMORY_HOST_VISIBLE}) {
    EXPECT_NE(chain.allocate({.size = 64, .memory_type = type}).info().host_address, nullptr);
  }
  chain.allocate({.size = 64, .usage = LAMINA_USAGE_DEFAULT | LAMINA_USAGE_SHARING_EXPORT});
  chain.allocate({.size = 64, .flags = 0x8000});
  chain.allocate({.size = 0});
  check(api().capture_begin(chain.get()));
  chain.allocate({.size = 64});
  check(api().capture_end(chain.get()));
  EXPECT_EQ(pool_calls(), 0U);
}

TEST_F(Mempool, ARequestKeepsTheSourceThatItNames) {
  const Chain inner = Chain::create("hip+mempool");
  const Chain outer = inner.extend("mempool:minimum_capacity=4mib");
  outer.allocate({.size = 4 * kMiB});
  outer.trim();
  EXPECT_EQ(held(outer), 4 * kMiB);
  EXPECT_EQ(held(inner), 0U);
}

TEST_F(Mempool, HonoursAnyAlignment) {
  const Chain chain = Chain::create("hip+mempool");
  for (const uint64_t alignment : {uint64_t{512}, 64 * kKiB, 4 * kMiB}) {
    const Buffer buffer = chain.allocate({.size = 100, .alignment = alignment});
    EXPECT_EQ(buffer.info().device_address % alignment, 0U);
    buffer.fill(1);
  }
  EXPECT_EQ(pool_calls(), 3U);
}

TEST_F(Mempool, TrimKeepsEachPoolsMinimumCapacity) {
  const Chain chain =
      Chain::create("hip+mempool:minimum_capacity=20mib,other_minimum_capacity=16mib");
  const Stream stream = chain.create_stream();
  std::vector<Buffer> buffers;
  for (const uint32_t type : {LAMINA_MEMORY_DEVICE_LOCAL, LAMINA_MEMORY_DEVICE_VISIBLE}) {
    for (int count = 0; count < 6; ++count) {
      buffers.push_back(chain.allocate({.size = 4 * kMiB, .memory_type = type}, stream.get()));
    }
  }
  // Only half, since HIP releases idle blocks by itself once they outweigh those in use.
  for (size_t index = 0; index < buffers.size(); index += 2) buffers[index].reset();
  chain.trim(44 * kMiB);
  EXPECT_EQ(simulator.used_bytes(), 44 * kMiB);
  chain.trim();
  EXPECT_EQ(simulator.used_bytes(), 36 * kMiB);
  EXPECT_EQ(held(chain), 36 * kMiB);
}

TEST_F(Mempool, ASynchronisationReleasesWhatIsOverTheThreshold) {
  for (const auto& [options, kept] : {std::pair{"", 4 * kMiB}, {":release_threshold=0", 0}}) {
    const Chain chain = Chain::create(concat("hip+mempool", options));
    const Stream stream = chain.create_stream();
    const Buffer in_use = chain.allocate({.size = 8 * kMiB}, stream.get());
    chain.allocate({.size = 4 * kMiB}, stream.get());
    chain.synchronize();
    EXPECT_EQ(held(chain.driver()), 8 * kMiB + kept);
    EXPECT_EQ(simulator.used_bytes(), 8 * kMiB + kept);
  }
}

TEST_F(Mempool, NeverBlocksBehindAStalledStreamAndGivesEverythingBack) {
  for (const char* layers : {"", "+caching+debug", "+debug+caching", "+caching+debug+caching"}) {
    SCOPED_TRACE(layers);
    const Chain chain = Chain::create(concat("hip+mempool", layers));
    const Stream stream = chain.create_stream();
    test::Stall stall(stream.get());
    for (uint64_t count = 0; count < 200; ++count) {
      chain.allocate({.size = 1000 * (1 + count % 100)}, stream.get()).fill(1, stream.get());
    }
    EXPECT_FALSE(stall.expired());
    stall.release();
    chain.trim();
    EXPECT_EQ(simulator.used_bytes(), 0U);
  }
}

// The pool would hand the block straight back to the stream that allocated it.
TEST_F(Mempool, ABlockFreedOnAnotherStreamIsNotReusedEarly) {
  const Chain chain = Chain::create("hip+mempool");
  const Stream first = chain.create_stream();
  const Stream second = chain.create_stream();
  const auto transfer = chain.capability<lamina_transfer_table_t>();
  for (lamina_stream_t* home : {first.get(), LAMINA_HOST_STREAM}) {
    const Buffer copy = chain.allocate({.size = kMiB});
    const lamina_span_t target = copy.info().span;
    const lamina_block_t block = chain.allocate_block({.size = kMiB}, home);
    check(transfer->fill(transfer.context, &block.span, 1, 1, home));
    first.synchronize();

    test::Stall stall(second.get());
    check(transfer->copy(transfer.context, &block.span, &target, second.get()));
    chain.free_block(block, second.get());
    const Buffer next = chain.allocate({.size = kMiB}, home);
    next.fill(2, home);
    std::this_thread::sleep_for(std::chrono::milliseconds(10));
    EXPECT_FALSE(stall.expired());
    stall.release();
    chain.synchronize();
    EXPECT_EQ(first_byte(copy), 1);
  }
  chain.trim();
  EXPECT_EQ(simulator.used_bytes(), 0U);
}

TEST_F(Mempool, ABlockOutlivesItsStream) {
  const Chain chain = Chain::create("hip+mempool");
  const lamina_block_t block = chain.allocate_block({.size = kMiB}, chain.create_stream().get());
  const Stream other = chain.create_stream();
  test::Stall stall(other.get());
  chain.free_block(block, other.get());
  EXPECT_FALSE(stall.expired());
}

TEST_F(Mempool, NeverPassesOnAHandleThatMayBeDead) {
  const Chain chain = Chain::create("hip+mempool");
  for (int round = 0; round < 100; ++round) {
    void* native = nullptr;
    LAMINA_SIM_HIP(simulator, hipStreamCreateWithFlags)(&native, sim::hipStreamNonBlocking);
    lamina_stream_t* stream = nullptr;
    check(api().stream_borrow(chain.get(), native, &stream));
    const lamina_block_t block = chain.allocate_block({.size = 2 * kMiB}, stream);
    LAMINA_SIM_HIP(simulator, hipStreamDestroy)(native);
    chain.free_block(block, stream);
    api().stream_return(stream);
    // The loader waits for the device once 64 MiB of frees hang on unregistered streams.
    ASSERT_LE(held(chain), 68 * kMiB);
  }
}

TEST_F(Mempool, APoolLastsUntilItsLastBlockIsFreed) {
  const Chain cache = Chain::create("hip+caching");
  cache.extend("mempool").allocate({.size = 2 * kMiB});
  EXPECT_EQ(held(cache.driver()), 2 * kMiB);
  cache.trim();
  cache.synchronize();
  EXPECT_EQ(held(cache.driver()), 0U);
  EXPECT_EQ(simulator.calls("hipMemPoolDestroy"), 2U);
}

TEST_F(Mempool, ALimitBeneathSeesEveryByte) {
  const Chain chain = Chain::create("hip+limit:4mib+mempool");
  const Buffer first = chain.allocate({.size = 3 * kMiB});
  lamina_block_t block{};
  const lamina_request_t request = {.size = 2 * kMiB};
  EXPECT_EQ(api().block_allocate(chain.get(), &request, nullptr, &block), LAMINA_OUT_OF_MEMORY);
}

TEST_F(Mempool, FallsBackToPlainMemoryWhenThePoolFails) {
  simulator.configure({.device_bytes = kDeviceBytes, .version = sim::kRocm63});
  const Chain chain = Chain::create("hip+mempool");
  const Buffer large = chain.allocate({.size = 768 * kMiB});
  EXPECT_EQ(simulator.calls("hipMalloc"), 1U);
  EXPECT_EQ(LAMINA_SIM_HIP(simulator, hipGetLastError)(), sim::hipSuccess);
}

TEST_F(Mempool, NeverProbesCapacityThroughAPool) {
  simulator.configure({.device_bytes = kDeviceBytes, .version = sim::kRocm72});
  const Chain chain = Chain::create("hip+mempool");
  const Buffer half = chain.allocate({.size = 512 * kMiB});
  EXPECT_THROW(chain.allocate({.size = 600 * kMiB}), Error);
  EXPECT_EQ(pool_calls(), 1U);
  EXPECT_EQ(simulator.free_bytes(), 512 * kMiB);
}

TEST_F(Mempool, IdleBytesInAPoolNeverCauseAFailure) {
  const Chain chain = Chain::create("hip+mempool");
  const Stream stream = chain.create_stream();
  chain.allocate({.size = 600 * kMiB}, stream.get());
  EXPECT_NO_THROW(chain.allocate({.size = 700 * kMiB}, stream.get()));
}

TEST_F(Mempool, SaysSoWhereThereAreNoPools) {
  simulator.configure({.version = sim::kRocm60});
  for (const char* spec : {"hip+mempool", "host+mempool"}) {
    const Chain chain = Chain::create(spec);
    EXPECT_THAT(chain.info().fallbacks, HasSubstr("no pools"));
    const Buffer buffer = chain.allocate({.size = 100});
    EXPECT_EQ(held(chain), 100U);
  }
  EXPECT_EQ(pool_calls(), 0U);
}

TEST_F(Mempool, KeepsNeitherPoolIfTheSecondCannotBeMade) {
  simulator.fail_call("hipMemPoolCreate", 2);
  const Chain chain = Chain::create("hip+mempool");
  EXPECT_THAT(chain.info().fallbacks, HasSubstr("hipMemPoolCreate"));
  EXPECT_EQ(simulator.calls("hipMemPoolDestroy"), 1U);
  EXPECT_NO_THROW(chain.allocate({.size = 100}));
}

TEST_F(Mempool, RefusesABadOptionEvenWithoutPools) {
  EXPECT_THAT([] { Chain::create("host+mempool:other_minimum_capacity=-1"); },
              testing::ThrowsMessage<Error>(HasSubstr("other_minimum_capacity")));
}

TEST_F(Mempool, ThreadsLeaveTheBooksEven) {
  test::CountingAllocator bookkeeping;
  {
    const Chain chain = Chain::create("hip+mempool", {.host_allocator = bookkeeping.get()});
    std::vector<std::jthread> threads(4);
    for (std::jthread& thread : threads) {
      thread = std::jthread([&] {
        const Stream stream = chain.create_stream();
        for (uint64_t count = 1; count <= 100; ++count) {
          lamina_stream_t* home = count % 2 == 0 ? stream.get() : LAMINA_HOST_STREAM;
          chain.free_block(chain.allocate_block({.size = 1000 * count}, home), stream.get());
          if (count % 40 == 0) chain.trim();
        }
      });
    }
    threads.clear();
    chain.trim();
    EXPECT_EQ(chain.statistics().device.frees, 400U);
    EXPECT_EQ(held(chain), 0U);
  }
  EXPECT_EQ(bookkeeping.live_bytes(), 0U);
}

}  // namespace
}  // namespace lamina
