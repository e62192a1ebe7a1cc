#include <lamina/plugin.hpp>
#include <lamina_test/counting_allocator.hpp>
#include <lamina_test/failure.hpp>
#include <lamina_test/stall.hpp>
#include <map>
#include <set>
#include <thread>

namespace lamina::test {
namespace {

class Fences : public testing::Test {
 protected:
  void* make_native() {
    void* native = nullptr;
    check(natives_->create_stream(natives_.context, &native));
    return native;
  }
  void destroy_native(void* native) { natives_->destroy_stream(natives_.context, native); }

  Chain chain_ = Chain::create("host+caching");
  Capability<lamina_streams_table_t> natives_ = chain_.capability<lamina_streams_table_t>();
  Stream first_ = chain_.create_stream();
  Stream second_ = chain_.create_stream();
};

TEST_F(Fences, OneDeviceWaitCoversEveryEarlierFence) {
  const Stall stall(first_.get());
  const lamina_fence_t early = api().fence_mark(first_.get());
  EXPECT_EQ(api().fence_precedes(early, first_.get()), 1U);
  EXPECT_EQ(api().fence_precedes(early, second_.get()), 0U);
  EXPECT_EQ(api().fence_order(early, second_.get()), LAMINA_OK);
  EXPECT_EQ(api().fence_order(early, second_.get()), LAMINA_OK);
  EXPECT_EQ(chain_.info().device_waits, 1U);
  EXPECT_EQ(api().fence_precedes(api().fence_mark(first_.get()), second_.get()), 0U);
  EXPECT_EQ(api().fence_order(early, LAMINA_HOST_STREAM), LAMINA_NOT_READY);
  EXPECT_EQ(chain_.info().host_waits, 0U);
}

TEST_F(Fences, AnOldOnePassesWhileNewerOnesKeepComing) {
  Stall early_work(first_.get());
  const lamina_fence_t early = api().fence_mark(first_.get());
  EXPECT_EQ(api().fence_order(early, LAMINA_HOST_STREAM), LAMINA_NOT_READY);
  const Stall late_work(first_.get());
  for (int count = 0; count < 100; ++count) {
    EXPECT_EQ(api().fence_order(api().fence_mark(first_.get()), nullptr), LAMINA_NOT_READY);
  }
  early_work.release();
  EXPECT_EQ(api().fence_wait(early), LAMINA_OK);
  EXPECT_FALSE(late_work.expired());
}

TEST_F(Fences, NothingIsAskedOrAwaitedDuringCapture) {
  const lamina_fence_t fence = api().fence_mark(first_.get());
  ASSERT_EQ(api().capture_begin(chain_.get()), LAMINA_OK);
  ASSERT_EQ(api().capture_begin(chain_.get()), LAMINA_OK);
  ASSERT_EQ(api().capture_end(chain_.get()), LAMINA_OK);
  EXPECT_EQ(api().fence_order(fence, second_.get()), LAMINA_NOT_READY);
  EXPECT_THAT(outcome(api().fence_wait(fence)), says("during graph capture"));
  EXPECT_THAT(outcome(api().stream_close(first_.get())), says("end the capture first"));
  EXPECT_THAT(outcome(api().chain_synchronize(chain_.get())), says("end the capture first"));
  ASSERT_EQ(api().capture_end(chain_.get()), LAMINA_OK);
  EXPECT_THAT(outcome(api().capture_end(chain_.get())), says("no capture has begun"));
  EXPECT_EQ(api().fence_order(fence, LAMINA_HOST_STREAM), LAMINA_OK);
}

TEST_F(Fences, StreamObjectsAreReusedOnlyWhenTheirFencesHavePassed) {
  std::map<lamina_stream_t*, lamina_fence_t> last_fences;
  for (int count = 0; count < 1000; ++count) {
    void* native = make_native();
    lamina_stream_t* stream = nullptr;
    ASSERT_EQ(api().stream_borrow(chain_.get(), native, &stream), LAMINA_OK);
    EXPECT_EQ(api().stream_pin(stream), 0U);
    EXPECT_EQ(api().fence_precedes(last_fences[stream], LAMINA_HOST_STREAM), 1U);
    last_fences[stream] = api().fence_mark(stream);
    EXPECT_EQ(api().fence_precedes(last_fences[stream], LAMINA_HOST_STREAM), 0U);
    api().stream_return(stream);
    destroy_native(native);
  }
  EXPECT_LE(last_fences.size(), 80U);

  std::set<lamina_stream_t*> created;
  for (int count = 0; count < 1000; ++count) created.insert(chain_.create_stream().get());
  EXPECT_EQ(created.size(), 1U);
}

TEST_F(Fences, RegistrationsAreCounted) {
  void* native = make_native();
  Stream once = chain_.register_stream(native);
  lamina_stream_t* stream = once.get();
  {
    const Stream twice = chain_.register_stream(native);
    EXPECT_EQ(twice.get(), stream);
  }
  ASSERT_EQ(api().stream_pin(stream), 1U);
  api().stream_unpin(stream);
  once = {};
  EXPECT_EQ(api().stream_pin(stream), 0U);
  EXPECT_THAT(outcome(api().stream_close(stream)), says("not registered"));
  destroy_native(native);
}

TEST_F(Fences, AnotherDriversStreamIsRefused) {
  const Chain other = Chain::create("host");
  const lamina_request_t request{.size = 1};
  lamina_block_t block{};
  EXPECT_THAT(outcome(api().block_allocate(other.get(), &request, first_.get(), &block)),
              says("another chain's driver"));
}

TEST_F(Fences, AStalledStreamHoldsUpOnlyItsOwnDelayedFrees) {
  const Stream third = chain_.create_stream();
  Stall stall(second_.get());
  const auto free_after = [&](std::vector<lamina_stream_t*> others) {
    const lamina_block_t block = chain_.allocate_block({.size = 1000}, first_.get());
    check(api().block_free_after(chain_.get(), &block, first_.get(), others.data(),
                                 static_cast<uint32_t>(others.size())));
  };
  free_after({second_.get(), third.get()});
  free_after({third.get()});
  EXPECT_EQ(chain_.statistics().device.live_bytes, 1000U);
  stall.release();
  second_.synchronize();
  chain_.free_block(chain_.allocate_block({.size = 1}));
  EXPECT_EQ(chain_.statistics().device.live_bytes, 0U);
}

TEST_F(Fences, ALongLivedBufferDoesNotKeepEveryStreamThatUsedIt) {
  const Buffer weights = chain_.allocate({.size = 1000});
  std::set<lamina_stream_t*> objects;
  for (int count = 0; count < 100; ++count) {
    const Stream stream = chain_.create_stream();
    weights.use_on(stream.get());
    objects.insert(stream.get());
  }
  EXPECT_LE(objects.size(), 2U);
}

TEST_F(Fences, FreesBehindAClosedStreamWaitForNothing) {
  Buffer buffer = chain_.allocate({.size = 64 * kMiB}, first_.get());
  buffer.use_on(second_.get());
  second_ = {};
  const uint64_t waits = chain_.info().host_waits;
  buffer.reset();
  EXPECT_EQ(chain_.info().host_waits, waits);
}

TEST_F(Fences, IdleBuffersUsedOnAnUnregisteredStreamDoNotPileUp) {
  const Chain arena = chain_.driver().extend("arena");
  void* native = make_native();
  lamina_stream_t* stream = nullptr;
  check(api().stream_borrow(chain_.get(), native, &stream));
  const std::string data(kMiB, 'x');
  for (int count = 0; count < 100; ++count) arena.allocate({.size = 8 * kMiB}).use_on(stream);
  EXPECT_LE(arena.statistics().device.peak_held_bytes, 80 * kMiB);
  arena.trim();
  for (int count = 0; count < 100; ++count) arena.allocate({.size = kMiB}, stream, data.data());
  EXPECT_LE(arena.statistics().device.held_bytes, 80 * kMiB);
  api().stream_return(stream);
  destroy_native(native);
}

TEST_F(Fences, APluginCanWaitForTheDevice) {
  static const lamina_allocator_t* link = nullptr;
  struct Waiter {
    explicit Waiter(const lamina_create_info_t& info) { link = info.self; }
  };
  static constexpr lamina_plugin_t kWaiter = describe<Waiter>(LAMINA_PLUGIN_LAYER, "waiter", "");
  api().plugin_register(&kWaiter);
  const Chain waiter = chain_.extend("waiter");
  const lamina_fence_t fence = api().fence_mark(first_.get());
  check(api().capture_begin(chain_.get()));
  EXPECT_THAT(outcome(api().device_wait(link)), says("not ready", "during graph capture"));
  check(api().capture_end(chain_.get()));
  EXPECT_EQ(api().fence_precedes(fence, LAMINA_HOST_STREAM), 0U);
  EXPECT_EQ(api().device_wait(link), LAMINA_OK);
  EXPECT_EQ(api().fence_precedes(fence, LAMINA_HOST_STREAM), 1U);
}

TEST(Capture, BlocksMadeWhileItWaitsToBeginNeedNoMemoryToBeFreed) {
  using namespace std::chrono_literals;
  CountingAllocator books;
  const Chain chain = Chain::create("host", {.host_allocator = books.get()});
  const Stream stream = chain.create_stream();
  std::array<lamina_block_t, 8> blocks{};
  {
    Stall stall(stream.get());
    const std::jthread waiting([&] { api().fence_wait(api().fence_mark(stream.get())); });
    std::this_thread::sleep_for(50ms);
    const std::jthread beginning([&] { check(api().capture_begin(chain.get())); });
    std::this_thread::sleep_for(50ms);
    for (lamina_block_t& block : blocks) block = chain.allocate_block({.size = 1});
    stall.release();
  }
  books.refuse_all(true);
  for (const lamina_block_t& block : blocks) {
    EXPECT_EQ(outcome(api().block_free(chain.get(), &block, LAMINA_HOST_STREAM)), "ok");
  }
  check(api().capture_end(chain.get()));
  EXPECT_EQ(chain.statistics().device.live_bytes, 0U);
}

}  // namespace
}  // namespace lamina::test
