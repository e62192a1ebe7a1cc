#include <lamina_test/layer_test.hpp>

namespace lamina::test {
namespace {

class Pages : public LayerTest {
 protected:
  void SetUp() override { stack("arena:mode=pages"); }
};

TEST_F(Pages, IdleOnesMoveToWhereTheyAreNeeded) {
  std::vector<lamina_block_t> blocks(8);
  for (lamina_block_t& block : blocks) block = get(8 * kMiB);
  for (size_t index = 0; index < blocks.size(); index += 2) put(std::exchange(blocks[index], {}));
  blocks.push_back(get(32 * kMiB));
  EXPECT_EQ(spy_.peak_bytes, 64 * kMiB);
  for (const lamina_block_t& block : blocks) put(block);
}

TEST_F(Pages, ALayoutThatRecursMapsNothing) {
  const auto step = [&] {
    const lamina_block_t hole = get(8 * kMiB);
    const lamina_block_t pin = get(2 * kMiB);
    put(hole);
    cycle({.size = 10 * kMiB});
    put(pin);
  };
  step();
  spy_.map_status = LAMINA_DEVICE_ERROR;
  for (int count = 0; count < 10; ++count) step();
  EXPECT_EQ(spy_.peak_bytes, 12 * kMiB);
}

TEST_F(Pages, AMappingInUseIsPassedByInsteadOfAwaited) {
  const Stream stream = driver_.create_stream();
  Stall stall(stream.get());
  Buffer first = chain_.allocate({.size = 2 * kMiB}, stream.get());
  const Buffer pin = chain_.allocate({.size = 2 * kMiB}, stream.get());
  const uint64_t address = first.info().device_address;
  first.fill(1, stream.get());
  first.reset();
  // Takes the first page elsewhere, while the fill is still queued at its old address.
  const Buffer moved = chain_.allocate({.size = 4 * kMiB}, stream.get());
  const Buffer next = chain_.allocate({.size = 2 * kMiB}, stream.get());
  EXPECT_NE(next.info().device_address, address);
  EXPECT_EQ(chain_.info().host_waits, 0U);
  EXPECT_FALSE(stall.expired());
}

TEST_F(Pages, WithOverlapAStreamStillWaitsRatherThanRunOut) {
  stack("limit:8mib+arena:mode=pages,overlap=true");
  const Stream first = driver_.create_stream();
  const Stream second = driver_.create_stream();
  const Stall stall(first.get());
  cycle({.size = 8 * kMiB}, first.get());
  cycle({.size = 8 * kMiB}, second.get());
  EXPECT_EQ(chain_.info().device_waits, 1U);
  EXPECT_EQ(chain_.info().host_waits, 0U);
}

TEST_F(Pages, AFailedMappingLeavesTheBookkeepingWhole) {
  cycle({.size = 4 * kMiB});
  spy_.map_status = LAMINA_DEVICE_ERROR;
  EXPECT_EQ(try_cycle(10 * kMiB), LAMINA_DEVICE_ERROR);
  spy_.map_status = LAMINA_OK;
  EXPECT_EQ(try_cycle(10 * kMiB), LAMINA_OK);
  chain_.trim();
  EXPECT_EQ(spy_.bytes, 0U);
}

TEST_F(Pages, ASmallJobHoldsLittle) {
  std::vector<lamina_block_t> blocks;
  for (const uint64_t size : {3 * kMiB, kKiB, 5 * kMiB, kMiB / 2, 3 * kMiB / 2}) {
    blocks.push_back(get(size));
  }
  EXPECT_EQ(spy_.peak_bytes, 12 * kMiB);
  for (const lamina_block_t& block : blocks) put(block);
}

TEST_F(Pages, FineOnesAreShedWhenTheJobOutgrowsThem) {
  cycle({.size = 100 * kMiB});
  cycle({.size = 400 * kMiB});
  EXPECT_LT(spy_.peak_bytes, 408 * kMiB) << "less than one coarse page more";
}

TEST_F(Pages, GrowingBuffersSettleWithLittleWaste) {
  std::vector<lamina_block_t> buffers(64);
  for (uint64_t token = 512; token < 1024; ++token) {
    const uint64_t maps = spy_.maps;
    for (lamina_block_t& buffer : buffers) put(std::exchange(buffer, get(token * 32 * kKiB)));
    if (token > 900) {
      ASSERT_LT(spy_.maps - maps, 32U) << token;
    }
  }
  const uint64_t live = counters().peak_live_bytes;
  EXPECT_LT(spy_.peak_bytes, live + live / 20);
  for (const lamina_block_t& buffer : buffers) put(buffer);
}

TEST_F(Pages, AddressesStayBoundedWhileTheStreamIsNeverIdle) {
  const Stream stream = driver_.create_stream();
  std::mt19937 random(2);
  std::array<lamina_block_t, 16> blocks{};
  uint64_t highest = 0;
  for (int turn = 0; turn < 3000; ++turn) {
    // Short enough to expire, so that the arena's waits end.
    const Stall stall(stream.get(), std::chrono::milliseconds(1));
    lamina_block_t& block = blocks[random() % blocks.size()];
    put(block, stream.get());
    block = get((1 + random() % 64) * kMiB, stream.get());
    highest = std::max(highest, block.span.offset + block.span.size);
  }
  EXPECT_LT(highest, 4 * kGiB) << "about 95 GiB were allocated, with at most 1 GiB live";
  for (const lamina_block_t& block : blocks) put(block, stream.get());
}

TEST_F(Pages, WithoutVirtualMemoryItCutsSlabsAndSaysSo) {
  EXPECT_STREQ(chain_.info().fallbacks, "");
  spy_.hidden.insert(LAMINA_CAPABILITY_VIRTUAL_MEMORY);
  stack("arena:mode=pages");
  EXPECT_THAT(chain_.info().fallbacks, HasSubstr("no virtual memory"));
  cycle({.size = 1});
  EXPECT_EQ(spy_.allocations.back().request.flags, 0U);
}

TEST_F(Pages, BadOptionsAreRefused) {
  EXPECT_THAT(refusal("arena:page=3mib"), HasSubstr("a power of two from 2mib"));
  EXPECT_THAT(refusal("arena:hold=true,split=1gib"), HasSubstr("leave `split` out"));
}

TEST_F(Pages, BackedHolesServeBeforeItRunsOut) {
  stack("limit:1gib+arena:mode=pages");
  std::vector<lamina_block_t> kept = {get(256 * kMiB)};
  std::vector<lamina_block_t> temporaries;
  for (int pair = 0; pair < 47; ++pair) {
    kept.push_back(get(kMiB));
    temporaries.push_back(get(15 * kMiB));
  }
  for (const lamina_block_t& block : temporaries) put(block);
  // This takes the idle pages, and leaves holes in those that the small blocks pin.
  kept.push_back(get(temporaries.size() * 8 * kMiB));
  while (try_cycle(2 * kMiB) == LAMINA_OK) kept.push_back(get(2 * kMiB));
  EXPECT_GT(counters().live_bytes, 900 * kMiB);
  for (const lamina_block_t& block : kept) put(block);
}

TEST_F(Pages, MappingsStayBoundedWhilePagesChangeStreams) {
  stack("arena:mode=pages,page=2mib");
  constexpr uint64_t kPages = 512;
  std::mt19937 random(1);
  std::vector<Stream> streams(24);
  std::vector<Buffer> survivors;
  for (Stream& stream : streams) {
    stream = driver_.create_stream();
    // A survivor keeps the stream's addresses, and so their mappings, from being handed on.
    survivors.push_back(chain_.allocate({.size = 2 * kMiB}, stream.get()));
    std::vector<lamina_block_t> blocks(kPages);
    for (lamina_block_t& block : blocks) block = get(2 * kMiB, stream.get());
    std::shuffle(blocks.begin(), blocks.end(), random);
    for (const lamina_block_t& block : blocks) put(block, stream.get());
    ASSERT_LE(spy_.mappings, 4 * (spy_.bytes / (2 * kMiB)) + 8192);
  }
}

TEST_F(Pages, ALackOfAddressSpaceIsNamed) {
  spy_.reserve_status = LAMINA_OUT_OF_MEMORY;
  EXPECT_EQ(try_cycle(kMiB), LAMINA_OUT_OF_HOST_MEMORY);
  EXPECT_THAT(api().last_error(), HasSubstr("out of address space"));
}

TEST_F(Pages, AGraphPoolIsAsSmallWhenTheSmallestGraphComesFirst) {
  stack("arena:mode=pages,hold=true");
  for (uint64_t batch = 256; batch <= 8192; batch += 256) {
    const std::array blocks = {get(batch * 8192), get(batch * 57344), get(batch * 28672)};
    for (const lamina_block_t& block : blocks) put(block);
  }
  const uint64_t live = counters().peak_live_bytes;
  EXPECT_LE(spy_.peak_bytes, live + live / 50);
  EXPECT_EQ(spy_.mappings, spy_.allocations.size()) << "each page has one address, and keeps it";
}

}  // namespace
}  // namespace lamina::test
