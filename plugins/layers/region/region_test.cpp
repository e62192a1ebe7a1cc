// What the conformance cases cannot see: several regions, host copies, aliases and failures.
#include <cstring>
#include <lamina/region.hpp>
#include <lamina_test/failure.hpp>
#include <lamina_test/layer_test.hpp>

namespace lamina::test {
namespace {

constexpr std::array kArenas = {"arena:mode=pages", "arena:mode=slabs"};

Buffer filled(const Chain& chain, uint64_t size, uint8_t byte) {
  Buffer buffer = chain.allocate({.size = size});
  buffer.fill(byte);
  return buffer;
}

bool holds(const Buffer& buffer, uint8_t byte) {
  std::vector<uint8_t> bytes(buffer.size());
  buffer.read(0, bytes.data(), bytes.size());
  return bytes[0] == byte && std::memcmp(bytes.data(), bytes.data() + 1, bytes.size() - 1) == 0;
}

class Regions : public LayerTest {
 protected:
  void SetUp() override { SKIP_WITHOUT(lamina_virtual_memory_table_t); }

  Region region() const { return Region(chain_); }
  uint64_t footprint() const { return driver_.statistics().device.held_bytes; }
  uint64_t pinned() const { return driver_.statistics().host.held_bytes; }
};

using AnyDriver = LayerTest;

TEST_F(AnyDriver, WithoutPagesItAllocatesAndSaysWhyItCannotSleep) {
  spy_.hidden = {LAMINA_CAPABILITY_VIRTUAL_MEMORY};
  stack("region:weights");
  EXPECT_THAT(chain_.info().fallbacks, HasSubstr("cannot sleep"));
  cycle({.size = 1000});
  EXPECT_THAT(outcome(guard([&] { Region(chain_).sleep(); })),
              says("unsupported", "'weights'", "no virtual memory"));
  EXPECT_THAT(outcome(guard([&] { Region::create(base_, "a"); })), says("no virtual memory"));
}

TEST_F(AnyDriver, BadNamesAndFlagsAreRefused) {
  for (const std::string& name : {std::string(), std::string("a\"b"), std::string("a\0b", 3)}) {
    EXPECT_THAT(outcome(guard([&] { Region::create(base_, name); })), says("region's name"));
  }
  EXPECT_THAT(outcome(guard([&] { Region{base_}; })), says("no `region` layer"));
  stack("region");
  EXPECT_THAT(outcome(guard([&] { Region(chain_).sleep(2); })), says("invalid argument"));
}

TEST_F(Regions, SleepAndWakeSeparately) {
  for (const char* arena : kArenas) {
    stack(arena);
    const Region first = Region::create(chain_, "a, b+c", arena);
    const Region second = Region::create(chain_, "second", arena);
    EXPECT_STREQ(first.state().name, "a, b+c");
    const std::array buffers = {filled(first, 100, 1), filled(second, 100, 2),
                                filled(chain_, 100, 3)};
    const uint64_t awake = footprint();
    first.sleep();
    EXPECT_EQ(footprint(), awake - 2 * kMiB);
    EXPECT_TRUE(holds(buffers[1], 2) && holds(buffers[2], 3));
    second.sleep(LAMINA_SLEEP_DISCARD);
    EXPECT_EQ(pinned(), 2 * kMiB);
    first.wake();
    EXPECT_TRUE(holds(buffers[0], 1));
    EXPECT_EQ(second.state().asleep, 1U);
  }
}

TEST_F(Regions, WithoutContentsNeighbouringPagesWakeInOneCall) {
  stack("region+arena:mode=pages");
  std::vector<lamina_block_t> blocks(8);
  std::set<uint64_t> ranges;
  for (lamina_block_t& block : blocks) {
    block = get(40 * kMiB);
    ranges.insert(block.span.handle);
  }
  region().sleep(LAMINA_SLEEP_DISCARD);
  spy_.maps = 0;
  region().wake();
  EXPECT_EQ(spy_.maps, ranges.size());
  for (const lamina_block_t& block : blocks) put(block);
}

TEST_F(Regions, HoldExactlyWhatAnArenaWould) {
  for (const char* arena : kArenas) {
    const auto peak_of = [&](const std::string& layers) {
      stack(layers);
      spy_.peak_bytes = 0;
      std::mt19937 random(1);
      std::array<lamina_block_t, 24> blocks{};
      for (int call = 0; call < 300; ++call) {
        lamina_block_t& block = blocks[random() % blocks.size()];
        put(block);
        block = get(1 + random() % (uint64_t{1} << (10 + random() % 16)));
      }
      for (const lamina_block_t& block : blocks) put(block);
      chain_.reset();
      return spy_.peak_bytes;
    };
    EXPECT_EQ(peak_of(concat("region+", arena)), peak_of(arena)) << arena;
  }
}

TEST_F(Regions, APageComesBackAtEachOfItsAddresses) {
  stack("region");
  const auto mapper = chain_.capability<lamina_virtual_memory_table_t>();
  const auto transfer = chain_.capability<lamina_transfer_table_t>();
  const lamina_block_t page = chain_.allocate_block(page_request());
  const lamina_block_t unmapped = chain_.allocate_block(page_request());
  const uint64_t size = page.span.size;
  lamina_block_t range{};
  check(mapper->reserve(mapper.context, 0, 4 * size, &range));
  const std::array places = {slice(range.span, 0, size), slice(range.span, size, size),
                             slice(range.span, 3 * size, size)};
  for (const lamina_span_t& place : places) {
    check(mapper->map(mapper.context, &place, &page.span, 1));
  }
  check(transfer->write(transfer.context, "x", std::array{slice(places[0], 9, 1)}.data()));

  region().sleep();
  EXPECT_EQ(spy_.mappings, 0U);
  EXPECT_EQ(footprint(), 0U);
  EXPECT_EQ(pinned(), size);
  check(mapper->unmap(mapper.context, places.data()));
  EXPECT_THAT(outcome(mapper->map(mapper.context, places.data(), &page.span, 1)), says("asleep"));
  region().wake();
  for (const lamina_span_t& place : std::span(places).subspan(1)) {
    char byte = 0;
    check(transfer->read(transfer.context, std::array{slice(place, 9, 1)}.data(), &byte));
    EXPECT_EQ(byte, 'x');
    check(mapper->unmap(mapper.context, &place));
  }

  EXPECT_THAT(outcome(mapper->unmap(mapper.context, places.data())), says("one mapped page"));
  EXPECT_THAT(outcome(mapper->map(mapper.context, places.data(), &range.span, 1)),
              says("came through it"));
  put(page);
  put(unmapped);
  check(mapper->release(mapper.context, &range.span));
}

TEST_F(Regions, AKeptCopyServesTheNextSleepAndIsSizedExactly) {
  stack("region");
  const Buffer first = filled(chain_, 2 * kMiB, 1);
  Buffer second = filled(chain_, 4 * kMiB, 2);
  const auto pinnings = [&] { return driver_.statistics().host.allocations; };
  for (const uint8_t byte : {3, 4}) {
    first.fill(byte);
    region().sleep();
    region().wake(LAMINA_WAKE_KEEP_COPY);
    chain_.trim();
    EXPECT_TRUE(holds(first, byte) && holds(second, 2));
    EXPECT_EQ(pinnings(), 1U);
  }
  second.reset();
  region().sleep();
  EXPECT_EQ(pinned(), 2 * kMiB);
  region().wake(LAMINA_WAKE_KEEP_COPY);
  EXPECT_TRUE(holds(first, 4));
  region().wake();
  EXPECT_EQ(pinned(), 0U);
}

TEST_F(Regions, TheCopyOfAFreedPageStaysUntilATrimSinceFreeingItWaitsForAllStreams) {
  stack("region");
  const lamina_block_t block = get(2 * kMiB);
  region().sleep();
  region().wake(LAMINA_WAKE_KEEP_COPY);
  put(block);
  EXPECT_EQ(footprint(), 0U);
  EXPECT_EQ(pinned(), 2 * kMiB);
  chain_.trim();
  EXPECT_EQ(pinned(), 0U);
}

TEST_F(Regions, ContentsOfSeveralBatchesSurvive) {
  stack("region+arena:mode=pages");
  constexpr uint64_t kStep = 3 * kMiB;
  const Buffer buffer = chain_.allocate({.size = 140 * kMiB});
  for (uint64_t at = 0; at < buffer.size(); at += kStep) buffer.write(at, &at, sizeof(at));
  region().sleep();
  region().wake();
  for (uint64_t at = 0, seen = 0; at < buffer.size(); at += kStep) {
    buffer.read(at, &seen, sizeof(seen));
    EXPECT_EQ(seen, at);
  }
}

TEST_F(Regions, MoreThanTheHostHasIsRefusedBeforeAnyIsPinned) {
  if (driver_name() != "host") GTEST_SKIP() << "only `host` promises more than the machine has";
  stack("region");
  const auto device = chain_.capability<lamina_device_table_t>();
  uint64_t free = 0;
  uint64_t total = 0;
  check(device->query_memory(device.context, &free, &total));
  const std::array buffers = {chain_.allocate({.size = total / 2}),
                              chain_.allocate({.size = total / 2 + kGiB})};
  EXPECT_THAT(outcome(guard([&] { region().sleep(); })), says("out of memory", "stays awake"));
  EXPECT_EQ(driver_.statistics().host.allocations, 0U);
  region().sleep(LAMINA_SLEEP_DISCARD);
  EXPECT_EQ(footprint(), 0U);
}

TEST_F(Regions, AWakeReclaimsWhatOtherChainsHaveIdle) {
  stack("limit:24mib+arena");
  const Region sleeper = Region::create(chain_, "cache");
  const Buffer buffer = filled(sleeper, 16 * kMiB, 1);
  sleeper.sleep();
  const lamina_block_t other = get(20 * kMiB);
  EXPECT_THAT(outcome(guard([&] { sleeper.wake(); })),
              says("out of memory", "'cache' needs 16 MiB", "limit"));
  put(other);
  sleeper.wake();
  EXPECT_TRUE(holds(buffer, 1));
}

TEST_F(Regions, AFailedMapLeavesNothingBehindAndLosesNothing) {
  stack("region");
  const Buffer buffer = filled(chain_, 100, 1);
  for (lamina_status_t* status : {&spy_.map_status, &spy_.reserve_status}) {
    *status = LAMINA_DEVICE_ERROR;
    EXPECT_EQ(try_cycle(100), LAMINA_DEVICE_ERROR);
    EXPECT_EQ(footprint(), 2 * kMiB);
    *status = LAMINA_OK;
  }
  region().sleep();
  for (const lamina_status_t status : {LAMINA_DEVICE_ERROR, LAMINA_OUT_OF_MEMORY}) {
    spy_.map_status = status;
    EXPECT_EQ(guard([&] { region().wake(); }), status);
    EXPECT_EQ(footprint(), 0U);
  }
  spy_.map_status = LAMINA_OK;
  region().wake();
  EXPECT_TRUE(holds(buffer, 1));
}

TEST_F(Regions, ALackOfBookkeepingLosesNothing) {
  survive_without_bookkeeping("region");
  bookkeeping_.refuse_call(0);
  stack("region");
  const Buffer buffer = filled(chain_, 100, 1);
  for (uint64_t nth = 1, refusals = UINT64_MAX; refusals != bookkeeping_.refusals(); ++nth) {
    refusals = bookkeeping_.refusals();
    bookkeeping_.refuse_call(nth);
    const lamina_status_t status = guard([&] { region().sleep(), region().wake(); });
    bookkeeping_.refuse_call(0);
    EXPECT_THAT(status, testing::AnyOf(LAMINA_OK, LAMINA_OUT_OF_HOST_MEMORY));
    region().wake();
    ASSERT_TRUE(holds(buffer, 1)) << nth;
  }
}

TEST_F(Regions, AnInnerRegionTakesTheOuterWithIt) {
  stack("region:inner+arena");
  const Region outer = Region::create(chain_, "outer");
  const Buffer buffer = filled(outer, 100, 1);
  region().sleep();
  EXPECT_EQ(footprint(), 0U);
  EXPECT_THAT(outcome(guard([&] { holds(buffer, 1); })), says("'inner' is asleep"));
  region().wake();
  EXPECT_TRUE(holds(buffer, 1));
}

TEST_F(Regions, LeakedBlocksGoBackWithTheChain) {
  for (const bool asleep : {false, true}) {
    stack("region+arena:mode=pages");
    get(100);
    if (asleep) region().sleep();
    chain_.reset();
    EXPECT_EQ(footprint() + pinned(), 0U);
  }
}

TEST_F(Regions, OtherThreadsMayFreeAndQueryMeanwhile) {
  stack("region+arena");
  churn(100);
  const Buffer kept = filled(chain_, 100, 1);
  std::vector<lamina_block_t> blocks(8);
  for (lamina_block_t& block : blocks) block = get(2 * kMiB);
  const std::jthread other([&] {
    for (const lamina_block_t& block : blocks) {
      put(block);
      chain_.trim();
      EXPECT_LE(region().state().sleeping_bytes, 18 * kMiB);
    }
  });
  for (int round = 0; round < 4; ++round) {
    region().sleep();
    region().wake();
  }
  EXPECT_TRUE(holds(kept, 1));
}

}  // namespace
}  // namespace lamina::test
