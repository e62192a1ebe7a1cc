// R2: what a chain promises by offering LAMINA_CAPABILITY_REGION. region.h has the contract.
#include <lamina/guards.hpp>
#include <lamina/region.hpp>
#include <lamina/sharing.hpp>
#include <lamina_test/eventually.hpp>
#include <lamina_test/stall.hpp>

#include "conformance.hpp"

namespace lamina::cts {
namespace {

// The last crosses pages.
constexpr std::array<uint64_t, 3> kSleeperSizes = {1, 70'001, 4 * kMiB + 3};

class R2Region : public WithTransfer {
 protected:
  void SetUp() override {
    WithTransfer::SetUp();
    if (IsSkipped()) return;
    if (!chain.capability<lamina_region_table_t>()) {
      GTEST_SKIP() << "the chain does not offer " LAMINA_CAPABILITY_REGION;
    }
    if (guard([&] { region().wake(); }) == LAMINA_OK) return;
    ASSERT_TRUE(refused(try_sleep(), LAMINA_UNSUPPORTED));
    GTEST_SKIP() << api().last_error();
  }

  Region region() const { return Region(chain); }
  lamina_status_t try_sleep() const {
    return guard([&] { region().sleep(); });
  }
  lamina_status_t try_wake() const {
    return guard([&] { region().wake(); });
  }
  uint64_t device_bytes() const { return floor().device_tally().live_bytes; }

  std::vector<Buffer> patterned() const {
    std::vector<Buffer> buffers;
    buffers.reserve(kSleeperSizes.size());
    for (const uint64_t size : kSleeperSizes) {
      buffers.push_back(chain.allocate({.size = size}, LAMINA_HOST_STREAM, pattern(size).data()));
    }
    return buffers;
  }
  // By the spans that the buffers have had from the start.
  void expect_patterns(const std::vector<Buffer>& buffers) const {
    for (const Buffer& buffer : buffers) {
      EXPECT_TRUE(same_bytes(read(buffer.info().span), pattern(buffer.size())));
    }
  }
};

TEST_F(R2Region, GivesAllItsMemoryBackAndRestoresIt) {
  const std::vector<Buffer> buffers = patterned();
  for (int round = 0; round < 2; ++round) {
    region().sleep();
    EXPECT_EQ(device_bytes(), 0U);
    const lamina_region_info_t asleep = region().state();
    EXPECT_EQ(asleep.asleep, 1U);
    EXPECT_EQ(asleep.resident_bytes, 0U);
    EXPECT_GT(asleep.sleeping_bytes, kSleeperSizes.back());
    EXPECT_EQ(asleep.copy_bytes, floor().host_tally().live_bytes);
    // This takes the memory that the region had, if the device hands it out again.
    driver().allocate({.size = asleep.sleeping_bytes}).fill(0xEE);

    region().wake();
    expect_patterns(buffers);
    EXPECT_EQ(region().state().asleep, 0U);
    EXPECT_EQ(region().state().resident_bytes, asleep.sleeping_bytes);
    EXPECT_EQ(floor().host_tally().live_bytes, 0U);
  }
}

TEST_F(R2Region, IsUsableAfterItsContentsWereDropped) {
  const std::vector<Buffer> buffers = patterned();
  region().sleep(LAMINA_SLEEP_DISCARD);
  EXPECT_EQ(device_bytes(), 0U);
  region().wake();
  for (const Buffer& buffer : buffers) {
    buffer.write(0, pattern(buffer.size()).data(), buffer.size());
  }
  expect_patterns(buffers);
  churn(chain, LAMINA_HOST_STREAM, 1, 20);
}

TEST_F(R2Region, SavesWhatQueuedWorkWrites) {
  const Stream stream = any_stream();
  const Buffer buffer = chain.allocate({.size = 4096}, stream.get());
  buffer.fill(1);
  std::optional<test::Stall> stall;
  guard([&] { stall.emplace(stream.get(), std::chrono::milliseconds(15)); });
  buffer.fill(2, stream.get());
  region().sleep();
  region().wake();
  EXPECT_TRUE(holds(buffer.info().span, 2));
}

TEST_F(R2Region, ASecondSleepOrWakeChangesNothing) {
  const std::vector<Buffer> buffers = patterned();
  region().sleep();
  region().sleep(LAMINA_SLEEP_DISCARD);
  region().wake();
  region().wake();
  expect_patterns(buffers);
}

TEST_F(R2Region, TouchingOrAllocatingWhileAsleepIsAnError) {
  const Buffer buffer = chain.allocate({.size = 4096});
  const Buffer outside = driver().allocate({.size = 4096});
  const lamina_span_t span = buffer.info().span;
  region().sleep();
  Bytes bytes(4096);
  lamina_mapping_t mapping{};
  const std::vector<std::function<void()>> uses = {
      [&] { buffer.read(0, bytes.data(), 1); },
      [&] { buffer.write(4095, bytes.data(), 1); },
      [&] { buffer.fill(1); },
      [&] { buffer.copy_to(outside); },
      [&] { outside.copy_to(buffer); },
      [&] {
        check(
            api().buffer_map(buffer.get(), LAMINA_MAP_SCOPED, LAMINA_ACCESS_READ, 0, 1, &mapping));
      },
      [&] { read(span); },
      [&] { fill(span, 1); },
      [&] { copy(span, outside.info().span, LAMINA_HOST_STREAM); },
      [&] { chain.allocate({.size = 100}); },
      [&] { chain.allocate_block({.size = 100}); },
  };
  for (size_t index = 0; index < uses.size(); ++index) {
    EXPECT_TRUE(refused(guard(uses[index]), LAMINA_FAILED_PRECONDITION)) << "use " << index;
  }
  region().wake();
}

TEST_F(R2Region, BlocksMayBeFreedWhileAsleep) {
  const std::vector<Buffer> kept = patterned();
  const lamina_block_t large = chain.allocate_block({.size = 12 * kMiB});
  const lamina_block_t small = chain.allocate_block({.size = 100});
  region().sleep();
  const uint64_t before = region().state().sleeping_bytes;
  free_each({large, small});
  chain.trim();
  EXPECT_LT(region().state().sleeping_bytes, before);
  region().wake();
  expect_patterns(kept);
}

TEST_F(R2Region, MayBeReleasedWhileAsleep) {
  std::vector<Buffer> buffers = patterned();
  region().sleep();
  buffers.clear();
  EXPECT_TRUE(gives_everything_back());
}

TEST_F(R2Region, NeitherSleepsNorWakesDuringCapture) {
  const std::vector<Buffer> buffers = patterned();
  {
    const CaptureScope capture(chain.get());
    EXPECT_TRUE(refused(try_sleep(), LAMINA_FAILED_PRECONDITION));
  }
  expect_patterns(buffers);
  region().sleep();
  {
    const CaptureScope capture(chain.get());
    EXPECT_TRUE(refused(try_wake(), LAMINA_FAILED_PRECONDITION));
  }
  region().wake();
  expect_patterns(buffers);
}

TEST_F(R2Region, StaysAwakeIfTheHostHasNoRoom) {
  const std::vector<Buffer> buffers = patterned();
  floor().allow_only(0);
  EXPECT_TRUE(refused(try_sleep(), LAMINA_OUT_OF_MEMORY));
  EXPECT_EQ(region().state().asleep, 0U);
  expect_patterns(buffers);
}

TEST_F(R2Region, AWakeThatRunsOutHalfwayLosesNothing) {
  const std::vector<Buffer> buffers = patterned();
  region().sleep();
  uint64_t allowed = 0;
  for (; allowed < 64; ++allowed) {
    floor().allow_only(allowed);
    const lamina_status_t status = try_wake();
    if (status == LAMINA_OK) break;
    ASSERT_TRUE(refused(status, LAMINA_OUT_OF_MEMORY));
    ASSERT_EQ(region().state().asleep, 1U);
    ASSERT_EQ(device_bytes(), 0U);
  }
  EXPECT_GT(allowed, 1U);
  expect_patterns(buffers);
}

TEST_F(R2Region, ExportedMemoryStaysShared) {
  const std::vector<Buffer> buffers = patterned();
  const Buffer exportable = chain.allocate({.size = 4096, .usage = LAMINA_USAGE_SHARING_EXPORT});
  const Buffer ordinary = chain.allocate({.size = 2 * kMiB});
  std::vector<std::pair<Buffer, Buffer>> shared;
  for (const Buffer* buffer : {&exportable, &ordinary}) {
    // A driver may be unable to export it, or to import in the same process.
    guard([&] {
      shared.emplace_back(*buffer, Shared::of(chain, buffer->info().span).import_into(driver()));
    });
  }
  region().sleep();
  EXPECT_GT(region().state().sleeping_bytes, 0U);
  EXPECT_EQ(region().state().resident_bytes, device_bytes());
  EXPECT_GT(device_bytes(), 0U);
  for (const auto& [own, imported] : shared) imported.fill(3);
  region().wake();
  for (const auto& [own, imported] : shared) {
    EXPECT_TRUE(holds(own.info().span, 3));
    own.fill(4);
    EXPECT_TRUE(holds(imported.info().span, 4));
  }
  expect_patterns(buffers);
}

TEST_F(R2Region, TheDeviceItselfGetsTheMemoryBack) {
  if (!subject().exclusive) GTEST_SKIP() << "give --exclusive if nothing else uses the device";
  const auto device = driver().capability<lamina_device_table_t>();
  if (!device) GTEST_SKIP() << "the driver does not offer " LAMINA_CAPABILITY_DEVICE;
  const auto free_bytes = [&] {
    uint64_t free = 0;
    uint64_t total = 0;
    check(device->query_memory(device.context, &free, &total));
    return free;
  };
  const Buffer buffer = chain.allocate({.size = 12 * kMiB});
  buffer.fill(5);
  // A runtime takes memory for a stream's queue when work first reaches it.
  region().sleep();
  region().wake();
  const uint64_t awake = free_bytes();
  region().sleep();
  // A runtime may keep freed memory until its own thread has retired the commands that used it.
  EXPECT_TRUE(test::eventually([&] { return free_bytes() >= awake + buffer.size(); }))
      << "the free count went from " << awake << " to " << free_bytes();
  region().wake();
  EXPECT_TRUE(holds(buffer.info().span, 5));
}

}  // namespace
}  // namespace lamina::cts
