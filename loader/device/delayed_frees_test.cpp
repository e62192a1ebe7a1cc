#include <deque>
#include <lamina/guards.hpp>
#include <lamina_test/background.hpp>
#include <lamina_test/counting_allocator.hpp>
#include <lamina_test/failure.hpp>
#include <lamina_test/hooks.hpp>
#include <lamina_test/stall.hpp>

namespace lamina::test {
namespace {

using testing::ElementsAre;
using testing::IsEmpty;

class DelayedFrees : public testing::Test {
 public:
  lamina_status_t complete(void* /*cookie*/, lamina_stream_t* stream) {
    completed_on_.push_back(stream);
    return LAMINA_OK;
  }

 protected:
  // As the layer of `layer_` would.
  lamina_status_t delay(lamina_stream_t* awaited, lamina_stream_t* home, uint64_t size = 1) {
    const lamina_delayed_free_t free{api().fence_mark(awaited), home, size,
                                     slot<&DelayedFrees::complete>, this};
    return api().delay_free(hooks_.newest_layer, &free);
  }
  std::vector<lamina_stream_t*> collect(lamina_stream_t* waiter) {
    check(api().collect_frees(hooks_.newest_layer, waiter));
    return std::exchange(completed_on_, {});
  }

  static void free_after(const Chain& chain, std::vector<lamina_stream_t*> others) {
    const lamina_block_t block = chain.allocate_block({.size = 1000});
    check(api().block_free_after(chain.get(), &block, LAMINA_HOST_STREAM, others.data(),
                                 static_cast<uint32_t>(others.size())));
  }
  uint64_t live() const { return base_.statistics().device.live_bytes; }
  void allocate_once() const { base_.free_block(base_.allocate_block({.size = 1})); }

  Hooks hooks_;
  CountingAllocator bookkeeping_;
  std::vector<lamina_stream_t*> completed_on_;
  Chain base_ = Chain::create("host+caching", {.host_allocator = bookkeeping_.get()});
  Chain layer_ = base_.extend("hook");
  Stream first_ = base_.create_stream();
  Stream second_ = base_.create_stream();
};

TEST_F(DelayedFrees, AStalledStreamHoldsUpOnlyItsOwn) {
  Stall long_stall(first_.get());
  Stall short_stall(second_.get());
  free_after(base_, {second_.get(), first_.get()});
  free_after(base_, {second_.get()});
  short_stall.release();
  second_.synchronize();
  allocate_once();
  EXPECT_EQ(live(), 1000U);
  long_stall.release();
  first_.synchronize();
  allocate_once();
  EXPECT_EQ(live(), 0U);
}

TEST_F(DelayedFrees, AnyChainOnTheDriverCompletesThem) {
  const std::vector<std::function<void()>> ways = {
      [&] { base_.synchronize(); }, [&] { first_.synchronize(), base_.trim(); },
      [&] { first_.synchronize(), allocate_once(); }, [&] { layer_.reset(); }};
  for (const auto& complete : ways) {
    Stall stall(first_.get());
    free_after(layer_, {first_.get()});
    EXPECT_EQ(live(), 1000U);
    stall.release();
    complete();
    EXPECT_EQ(live(), 0U);
  }
}

TEST_F(DelayedFrees, PollingGetsPastManyBusyStreams) {
  std::deque<Stream> streams;
  std::deque<Stall> stalls;
  for (int count = 0; count < 30; ++count) {
    stalls.emplace_back(streams.emplace_back(base_.create_stream()).get());
    free_after(base_, {streams.back().get()});
  }
  for (size_t done = 1; done <= streams.size(); ++done) {
    stalls[streams.size() - done].release();
    streams[streams.size() - done].synchronize();
    for (int count = 0; count < 5; ++count) allocate_once();
    ASSERT_EQ(live(), 1000 * (streams.size() - done));
  }
}

TEST_F(DelayedFrees, MayWaitForAnotherDriverWhichThenStaysAlive) {
  CountingAllocator other_bookkeeping;
  {
    const Chain other = Chain::create("host", {.host_allocator = other_bookkeeping.get()});
    const Stream foreign = other.create_stream();
    Stall stall(foreign.get());
    free_after(base_, {foreign.get()});
    const CaptureScope capture(other.get());
    base_.trim();
    EXPECT_EQ(live(), 1000U);
  }
  EXPECT_NE(other_bookkeeping.live_bytes(), 0U);
  allocate_once();
  EXPECT_EQ(live(), 0U);
  EXPECT_EQ(other_bookkeeping.live_bytes(), 0U);
}

TEST_F(DelayedFrees, ALinkThatGoesAbandonsWhatCannotBeAwaited) {
  const Chain other = Chain::create("host");
  const Stream foreign = other.create_stream();
  const Chain arena = base_.extend("arena");
  Chain top = arena.extend("hook");
  {
    const Stall stall(foreign.get());
    free_after(top, {foreign.get()});
    const CaptureScope capture(other.get());
    top.reset();
  }
  foreign.synchronize();
  arena.synchronize();
  EXPECT_EQ(arena.statistics().device.live_bytes, 1000U);
}

TEST_F(DelayedFrees, APluginsGoesHomeBehindADeviceWaitOrToTheHostOncePassed) {
  Stall stall(first_.get());
  check(delay(first_.get(), second_.get()));
  check(delay(first_.get(), LAMINA_HOST_STREAM));
  EXPECT_THAT(collect(LAMINA_HOST_STREAM), IsEmpty());
  EXPECT_THAT(collect(second_.get()), ElementsAre(second_.get()));
  EXPECT_EQ(base_.info().device_waits, 1U);
  stall.release();
  first_.synchronize();
  EXPECT_THAT(collect(second_.get()), ElementsAre(LAMINA_HOST_STREAM));
}

TEST_F(DelayedFrees, APluginsAreCompletedOnRequestAndBeforeTrimAndDestroy) {
  const std::vector<std::function<void()>> ways = {
      [&] { check(api().await_frees(hooks_.newest_layer)); }, [&] { layer_.trim(); },
      [&] { base_.synchronize(); }, [&] { layer_.reset(); }};
  for (const auto& complete : ways) {
    check(delay(first_.get(), second_.get()));
    EXPECT_THAT(completed_on_, IsEmpty());
    complete();
    EXPECT_THAT(std::exchange(completed_on_, {}), ElementsAre(LAMINA_HOST_STREAM));
  }
}

TEST_F(DelayedFrees, WithoutMemoryToQueueOneItWaits) {
  Stall stall(first_.get());
  bookkeeping_.refuse_all(true);
  Background freeing([&] { EXPECT_EQ(delay(first_.get(), second_.get()), LAMINA_OK); });
  EXPECT_FALSE(freeing.finished());
  stall.release();
  freeing.join();
  EXPECT_THAT(completed_on_, ElementsAre(LAMINA_HOST_STREAM));
}

TEST_F(DelayedFrees, ABadOneIsRefused) {
  lamina_delayed_free_t free{};
  EXPECT_THAT(outcome(api().delay_free(hooks_.newest_layer, &free)), says("needs `complete`"));
  free = {.complete = slot<&DelayedFrees::complete>, .context = this, .reserved = {0, 1}};
  EXPECT_THAT(outcome(api().delay_free(hooks_.newest_layer, &free)), says("reserved words"));
}

TEST_F(DelayedFrees, FreesOnAnUnregisteredStreamDoNotPileUpInAnyLayer) {
  const auto natives = base_.capability<lamina_streams_table_t>();
  void* native = nullptr;
  check(natives->create_stream(natives.context, &native));
  for (const char* layer : {"arena:mode=pages", "arena:mode=slabs", "caching"}) {
    const Chain chain = base_.driver().extend(layer);
    const BorrowedStream consumer(chain.get(), native);
    for (int turn = 0; turn < 2000; ++turn) {
      chain.free_block(chain.allocate_block({.size = kMiB / 2}, first_.get()), consumer.get());
    }
    EXPECT_LE(chain.statistics().device.peak_held_bytes, 72 * kMiB) << layer;
  }
  natives->destroy_stream(natives.context, native);
}

}  // namespace
}  // namespace lamina::test
