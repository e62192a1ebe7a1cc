// What only this layer promises. The conformance suite has what every layer that spills must do.
#include <unistd.h>

#include <future>
#include <lamina/frameworks.hpp>
#include <lamina/guards.hpp>

#include "common/available_memory.hpp"
#include "fixture.hpp"

namespace lamina::test {
namespace {

class Spill : public SpillTest {
 protected:
  // Makes a chunk of 2 MiB that stays, with room for one more block of 1 MiB.
  lamina_block_t anchor(const std::string& layers) {
    stack(layers);
    return get(kMiB);
  }

  // Makes small allocations, as a job does after the pressure has ended.
  bool gives_back_soon(const Stream& stream) {
    const auto deadline = std::chrono::steady_clock::now() + std::chrono::seconds(20);
    while (pinned_bytes() != 0 && std::chrono::steady_clock::now() < deadline) {
      stream.synchronize();
      cycle({.size = 1000}, stream.get());
    }
    return pinned_bytes() == 0;
  }
};

// A stream that the loader is never told of, which is busy for as long as this lives.
class UnknownBusyStream {
 public:
  explicit UnknownBusyStream(Capability<lamina_streams_table_t> streams) : streams_(streams) {
    check(streams_->create_stream(streams_.context, &native_));
    const auto hold = [](void* ended) {
      static_cast<std::future<void>*>(ended)->wait_for(std::chrono::seconds(20));
    };
    check(streams_->launch_host_function(streams_.context, native_, hold, &ended_));
  }
  ~UnknownBusyStream() {
    end_.set_value();
    streams_->synchronize_stream(streams_.context, native_);
    streams_->destroy_stream(streams_.context, native_);
  }

 private:
  Capability<lamina_streams_table_t> streams_;
  void* native_ = nullptr;
  std::promise<void> end_;
  std::future<void> ended_ = end_.get_future();
};

TEST_F(Spill, RefusesABadCap) {
  EXPECT_THAT(refusal("spill:max=lots"), HasSubstr("option 'max'"));
  EXPECT_THAT(refusal("spill:most=1gib"), HasSubstr("max=SIZE"));
}

TEST_F(Spill, TheDefaultCapIsHalfOfWhatIsAvailable) {
  stack("limit:0+spill");
  const uint64_t available = available_host_memory();
  // Other processes change the figure meanwhile.
  EXPECT_THAT(spilled().max_bytes,
              testing::AllOf(testing::Gt(available / 4), testing::Lt(available / 4 * 3)));
  EXPECT_EQ(try_cycle(available / 4 * 3), LAMINA_OUT_OF_MEMORY);
  EXPECT_EQ(spy_.peak_bytes, 0U);
}

TEST_F(Spill, IsAnnouncedOnce) {
  stack("limit:1mib+spill:max=1gib");
  testing::internal::CaptureStderr();
  cycle({.size = kMiB});
  EXPECT_EQ(testing::internal::GetCapturedStderr(), "");
  testing::internal::CaptureStderr();
  for (int round = 0; round < 3; ++round) cycle({.size = 2 * kMiB});
  const std::string said = testing::internal::GetCapturedStderr();
  EXPECT_THAT(said, testing::AllOf(HasSubstr("spill to host memory"), HasSubstr("1 GiB")));
  EXPECT_EQ(std::count(said.begin(), said.end(), '\n'), 1);
}

TEST_F(Spill, IsNotAnnouncedIfQuiet) {
  stack("limit:0+spill:quiet=true");
  testing::internal::CaptureStderr();
  EXPECT_TRUE(is_spilled(cycle({.size = kMiB})));
  EXPECT_EQ(testing::internal::GetCapturedStderr(), "");
}

TEST_F(Spill, SmallBlocksShareAChunkAndMergeAgain) {
  const lamina_block_t kept = anchor("limit:0+spill:max=2mib");
  std::vector<lamina_block_t> blocks(64);
  for (lamina_block_t& block : blocks) block = get(16 * kKiB);
  EXPECT_EQ(try_cycle(1), LAMINA_OUT_OF_MEMORY);
  std::shuffle(blocks.begin(), blocks.end(), std::mt19937(1));
  for (const lamina_block_t& block : blocks) put(block);
  EXPECT_EQ(try_cycle(kMiB), LAMINA_OK);
  EXPECT_EQ(spy_.allocations.size(), 1U);
  put(kept);
}

TEST_F(Spill, KeepsAnyAlignment) {
  stack("limit:0+spill");
  const lamina_block_t odd = get(1);
  for (const uint64_t alignment : {4 * kKiB, kMiB, 4 * kMiB}) {
    const lamina_block_t block = cycle({.size = 1000, .alignment = alignment});
    EXPECT_TRUE(is_spilled(block));
    EXPECT_EQ(position(block) % alignment, 0U) << alignment;
  }
  put(odd);
}

TEST_F(Spill, AFreedBlockServesItsOwnStreamAtOnceAndAnotherLater) {
  SKIP_WITHOUT(lamina_streams_table_t);
  const lamina_block_t kept = anchor("limit:0+spill");
  const Stream busy = chain_.create_stream();
  const Stream other = chain_.create_stream();
  const lamina_block_t first = get(kMiB, busy.get());
  Stall stall(busy.get());
  put(first, busy.get());
  EXPECT_EQ(place(cycle({.size = kMiB}, busy.get())), place(first));
  const lamina_block_t elsewhere = get(2 * kMiB - 1, other.get());
  const lamina_block_t meanwhile = get(kMiB, other.get());
  EXPECT_NE(place(meanwhile), place(first));
  EXPECT_FALSE(stall.expired());
  stall.release();
  busy.synchronize();
  put(elsewhere, other.get());
  put(meanwhile, other.get());
  EXPECT_EQ(place(cycle({.size = kMiB}, other.get())), place(first));
  put(kept);
}

TEST_F(Spill, AtTheCapItWaitsForWhatAnotherStreamHasFreed) {
  SKIP_WITHOUT(lamina_streams_table_t);
  const lamina_block_t kept = anchor("limit:0+spill:max=2mib");
  const Stream busy = chain_.create_stream();
  const lamina_block_t first = get(kMiB, busy.get());
  const Stall stall(busy.get(), std::chrono::milliseconds(20));
  put(first, busy.get());
  EXPECT_EQ(place(cycle({.size = kMiB})), place(first));
  EXPECT_TRUE(stall.expired());
  put(kept);
}

TEST_F(Spill, InAGracePeriodAFreedBlockAwaitsTheWholeDevice) {
  SKIP_WITHOUT(lamina_streams_table_t);
  const lamina_block_t kept = anchor("limit:0+arena+spill:max=2mib");
  ASSERT_TRUE(enable_grace(chain_, LAMINA_GRACE_DEVICE_MARKS));
  const Stream home = chain_.create_stream();
  const Stream unseen = chain_.create_stream();
  const lamina_block_t first = get(kMiB, home.get());
  const Stall stall(unseen.get(), std::chrono::milliseconds(50));
  put(first, home.get());
  home.synchronize();
  EXPECT_EQ(place(cycle({.size = kMiB})), place(first));
  EXPECT_TRUE(stall.expired());
  put(kept);
}

TEST_F(Spill, HostMemoryGoesBackOnlyOnceNoStreamHasWork) {
  SKIP_WITHOUT(lamina_streams_table_t);
  stack("limit:4mib+arena+spill");
  const Stream own = chain_.create_stream();
  const Stream collective = chain_.create_stream();
  for (const Stream* busy : {&collective, &own}) {
    const lamina_block_t block = get(8 * kMiB, own.get());
    Stall stall(busy->get());
    put(block, own.get());
    EXPECT_GT(pinned_bytes(), 0U);
    EXPECT_FALSE(stall.expired());
    stall.release();
    EXPECT_TRUE(gives_back_soon(own));
  }
}

TEST_F(Spill, InAGracePeriodHostMemoryAlsoStaysForStreamsThatLaminaDoesNotKnow) {
  SKIP_WITHOUT(lamina_streams_table_t);
  const auto streams = driver_.capability<lamina_streams_table_t>();
  stack("limit:4mib+arena+spill");
  ASSERT_TRUE(enable_grace(chain_, LAMINA_GRACE_DEVICE_MARKS));
  const Stream own = chain_.create_stream();
  const lamina_block_t block = get(8 * kMiB, own.get());
  {
    const UnknownBusyStream collective(streams);
    put(block, own.get());
    cycle({.size = 1000}, own.get());
    EXPECT_GT(pinned_bytes(), 0U);
  }
  // Without marks on the whole device, only a trim can tell that such a stream is idle.
  if (streams->record_device_event == nullptr) chain_.trim();
  EXPECT_TRUE(gives_back_soon(own));
}

TEST_F(Spill, WithRoomOnTheHostItGrowsInsteadOfWaitingToGiveBack) {
  SKIP_WITHOUT(lamina_streams_table_t);
  stack("limit:0+spill");
  const Stream collective = chain_.create_stream();
  const Stall stall(collective.get());
  for (uint64_t size = 2 * kMiB; size <= 8 * kMiB; size += 2 * kMiB) cycle({.size = size});
  EXPECT_FALSE(stall.expired());
  EXPECT_THAT(spy_.frees, testing::IsEmpty());
}

TEST_F(Spill, NothingGoesBackDuringCapture) {
  const lamina_block_t block = anchor("limit:0+spill");
  {
    const CaptureScope capture(chain_.get());
    put(block);
    EXPECT_THAT(spy_.frees, testing::IsEmpty());
  }
  chain_.trim();
  EXPECT_EQ(pinned_bytes(), 0U);
}

TEST_F(Spill, ChunksThatTheJobHasOutgrownGoBack) {
  stack("limit:0+spill");
  for (uint64_t size = 2 * kMiB; size <= 32 * kMiB; size += 2 * kMiB) {
    cycle({.size = size});
    EXPECT_LE(spilled().peak_held_bytes, size + size / 2);
  }
}

TEST_F(Spill, AtTheCapIdleChunksMakeWayForALargerOne) {
  stack("limit:0+spill:max=9mib");
  for (int round = 0; round < 3; ++round) cycle({.size = 2 * kMiB});
  ASSERT_EQ(pinned_bytes(), 2 * kMiB);
  EXPECT_EQ(try_cycle(8 * kMiB), LAMINA_OK);
}

TEST_F(Spill, BeneathALayerThatKeepsBlocksHostMemoryGoesBackAtOnce) {
  stack("limit:0+spill+arena");
  for (int round = 0; round < 4; ++round) {
    EXPECT_TRUE(is_spilled(cycle({.size = kMiB})));
    EXPECT_EQ(pinned_bytes(), 0U);
  }
}

TEST_F(Spill, TellsWhichAddressesAreSpilled) {
  stack("limit:1mib+spill");
  const auto spill = chain_.capability<lamina_spill_table_t>();
  const lamina_block_t on_device = get(kMiB);
  const lamina_block_t kept = get(1000);
  const lamina_block_t block = get(1000);
  const uint32_t has_addresses = block.device_address != 0 ? 1 : 0;
  EXPECT_EQ(spill->is_spilled(spill.context, on_device.device_address), 0U);
  EXPECT_EQ(spill->is_spilled(spill.context, block.device_address), has_addresses);
  EXPECT_EQ(spill->is_spilled(spill.context, block.device_address + 999), has_addresses);
  EXPECT_EQ(spill->is_spilled(spill.context, block.device_address + 1000), 0U);
  put(block);
  EXPECT_EQ(spill->is_spilled(spill.context, block.device_address), 0U);
  put(kept);
  put(on_device);
}

TEST_F(Spill, ASpilledBlockSaysWhyItCannotBeShared) {
  SKIP_WITHOUT(lamina_sharing_table_t);
  stack("limit:4mib+spill");
  const Buffer exportable =
      chain_.allocate({.size = kMiB, .usage = LAMINA_USAGE_DEFAULT | LAMINA_USAGE_SHARING_EXPORT});
  const Buffer large = chain_.allocate({.size = 5 * kMiB});
  lamina_external_t external{};
  lamina_span_t span = large.subspan(100).info().span;
  EXPECT_EQ(api().span_export(chain_.get(), &span, LAMINA_EXTERNAL_SHARED, &external),
            LAMINA_UNSUPPORTED);
  EXPECT_THAT(api().last_error(), HasSubstr("was spilled"));
  span = exportable.info().span;
  ASSERT_EQ(api().span_export(chain_.get(), &span, LAMINA_EXTERNAL_SHARED, &external), LAMINA_OK);
  if (external.type == LAMINA_EXTERNAL_FD) close(external.fd);
}

TEST_F(Spill, ASecondFreeIsRefused) {
  const lamina_block_t kept = anchor("limit:0+spill");
  const lamina_block_t block = cycle({.size = 1000});
  EXPECT_EQ(api().block_free(chain_.get(), &block, nullptr), LAMINA_INVALID_ARGUMENT);
  EXPECT_EQ(spilled().live_bytes, kMiB);
  put(kept);
}

TEST_F(Spill, AHostThatRefusesGivesTheOrdinaryError) {
  stack("limit:0+spill");
  spy_.on_call = [] { return LAMINA_OUT_OF_MEMORY; };
  EXPECT_EQ(try_cycle(kMiB), LAMINA_OUT_OF_MEMORY);
  EXPECT_EQ(spilled().held_bytes, 0U);
  spy_.on_call = nullptr;
  EXPECT_EQ(try_cycle(kMiB), LAMINA_OK);
}

TEST_F(Spill, SaysWhyItCannotWorkOverAGraphsPool) {
  stack("limit:0+arena:hold=true+spill");
  EXPECT_THAT(chain_.info().fallbacks, HasSubstr("graph's pool"));
  EXPECT_EQ(try_cycle(kMiB), LAMINA_OUT_OF_MEMORY);
}

TEST_F(Spill, ThreadsSpillTogether) {
  stack("limit:8kib+spill");
  churn(300);
  EXPECT_GT(spilled().allocations, 0U);
  EXPECT_EQ(counters().live_bytes, 0U);
  EXPECT_EQ(counters().allocations, counters().frees);
}

TEST_F(Spill, SurvivesWithoutBookkeeping) { survive_without_bookkeeping("limit:16kib+spill"); }

TEST_F(Spill, ALeakedBlockGoesWithTheChain) {
  anchor("limit:0+spill");
  chain_.reset();
  EXPECT_EQ(pinned_bytes(), 0U);
}

}  // namespace
}  // namespace lamina::test
