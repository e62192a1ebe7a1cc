#include <lamina/guards.hpp>
#include <lamina/plugin.hpp>
#include <lamina_test/background.hpp>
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

TEST_F(Fences, AnIdleStreamNeedsNoDeviceWait) {
  const lamina_fence_t fence = api().fence_mark(first_.get());
  EXPECT_EQ(api().fence_order(fence, second_.get()), LAMINA_OK);
  EXPECT_EQ(api().fence_precedes(fence, LAMINA_HOST_STREAM), 1U);
  EXPECT_EQ(chain_.info().device_waits, 0U);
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

TEST_F(Fences, ClosingWaitsForPinsAndRegisteringAgainWaitsForThat) {
  void* native = make_native();
  Stream stream = chain_.register_stream(native);
  lamina_stream_t* object = stream.get();
  std::optional<StreamPin> pin(object);
  Background closing([&] { stream = {}; });
  while (StreamPin(object)) std::this_thread::yield();
  Stream again;
  Background registering([&] { again = chain_.register_stream(native); });
  EXPECT_FALSE(closing.finished() || registering.finished());
  pin.reset();
  closing.join();
  registering.join();
  EXPECT_TRUE(StreamPin(again.get()));
  again = {};
  destroy_native(native);
}

TEST_F(Fences, AStreamThatIsBorrowedWhileItClosesKeepsItsObject) {
  void* native = make_native();
  Stream stream = chain_.register_stream(native);
  lamina_stream_t* object = stream.get();
  std::optional<StreamPin> pin(object);
  Background closing([&] { stream = {}; });
  while (StreamPin(object)) std::this_thread::yield();
  const BorrowedStream borrowed(chain_.get(), native);
  pin.reset();
  closing.join();
  EXPECT_EQ(borrowed.get(), object);
  EXPECT_EQ(api().fence_precedes(api().fence_mark(object), LAMINA_HOST_STREAM), 0U);
  EXPECT_NE(chain_.create_stream().get(), object);
  destroy_native(native);
}

TEST_F(Fences, AFixedSetOfUnregisteredStreamsCausesWaitsOnlyOnce) {
  std::vector<void*> natives(3000);
  for (void*& native : natives) native = make_native();
  const auto use_each = [&] {
    std::vector<lamina_stream_t*> objects;
    objects.reserve(natives.size());
    for (void* native : natives) objects.push_back(BorrowedStream(chain_.get(), native).get());
    return objects;
  };
  use_each();
  const uint64_t waits = chain_.info().host_waits;
  EXPECT_EQ(waits, natives.size() / 8);
  const std::vector<lamina_stream_t*> objects = use_each();
  chain_.synchronize();
  EXPECT_EQ(use_each(), objects);
  EXPECT_EQ(chain_.info().host_waits, waits + 1);
  for (void* native : natives) destroy_native(native);
}

TEST(UnregisteredStreams, WithoutEndNeedBoundedBookkeeping) {
  CountingAllocator bookkeeping;
  const Chain chain = Chain::create("host", {.host_allocator = bookkeeping.get()});
  const auto natives = chain.capability<lamina_streams_table_t>();
  const auto bytes_after = [&](int streams) {
    for (void* native = nullptr; streams-- > 0; natives->destroy_stream(natives.context, native)) {
      check(natives->create_stream(natives.context, &native));
      const BorrowedStream borrowed(chain.get(), native);
    }
    return bookkeeping.live_bytes();
  };
  const uint64_t settled = bytes_after(17'000);
  EXPECT_EQ(bytes_after(2000), settled);
}

TEST_F(Fences, BuffersThatOutliveTheirStreamsShareMemory) {
  for (const char* layer : {"arena:mode=pages", "arena:mode=slabs"}) {
    const Chain arena = chain_.driver().extend(layer);
    std::vector<Buffer> results(2000);
    for (Buffer& result : results)
      result = arena.allocate({.size = 256}, arena.create_stream().get());
    EXPECT_LE(arena.statistics().device.held_bytes, 2 * kMiB) << layer;
  }
}

TEST_F(Fences, ABufferDoesNotWaitForTheStreamThatTookItsStreamsObject) {
  lamina_stream_t* object = first_.get();
  Buffer buffer = chain_.allocate({.size = 64}, object);
  buffer.fill(1, object);
  first_ = {};
  const Stream later = chain_.create_stream();
  ASSERT_EQ(later.get(), object);
  Stall stall(later.get());
  uint8_t byte = 0;
  buffer.read(0, &byte, 1);
  EXPECT_FALSE(stall.expired());

  // A use on the later stream is a new one, which a read must wait for.
  buffer.fill(2, later.get());
  Background reading([&] { buffer.read(0, &byte, 1); });
  stall.release();
  reading.join();
  EXPECT_EQ(byte, 2);
}

TEST_F(Fences, AnotherDriversStreamIsRefused) {
  const Chain other = Chain::create("host");
  const lamina_request_t request{.size = 1};
  lamina_block_t block{};
  EXPECT_THAT(outcome(api().block_allocate(other.get(), &request, first_.get(), &block)),
              says("another chain's driver"));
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

}  // namespace
}  // namespace lamina::test
