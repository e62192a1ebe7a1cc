// The start of a capture, and what may still be ordered during one (R7).
#include <lamina/guards.hpp>
#include <lamina_test/background.hpp>
#include <lamina_test/counting_allocator.hpp>
#include <lamina_test/failure.hpp>
#include <lamina_test/hooks.hpp>
#include <lamina_test/stall.hpp>

namespace lamina::test {
namespace {

TEST(Capture, WaitsToBeginWhileAPluginExcludesIt) {
  const Hooks hooks;
  const Chain chain = Chain::create("host+hook");
  std::optional<OutsideCapture> outside(hooks.newest_layer);
  ASSERT_TRUE(*outside);
  Background beginning([&] { check(api().capture_begin(chain.get())); });
  EXPECT_FALSE(beginning.finished());
  EXPECT_TRUE(OutsideCapture(hooks.newest_layer));
  outside.reset();
  beginning.join();
  EXPECT_FALSE(OutsideCapture(hooks.newest_layer));
  check(api().capture_end(chain.get()));
}

TEST(Capture, BlocksMadeWhileItWaitsToBeginNeedNoMemoryToBeFreed) {
  const Hooks hooks;
  CountingAllocator bookkeeping;
  const Chain chain = Chain::create("host+hook", {.host_allocator = bookkeeping.get()});
  std::optional<OutsideCapture> outside(hooks.newest_layer);
  Background beginning([&] { check(api().capture_begin(chain.get())); });
  std::array<lamina_block_t, 8> blocks{};
  for (lamina_block_t& block : blocks) block = chain.allocate_block({.size = 1});
  outside.reset();
  beginning.join();

  bookkeeping.refuse_all(true);
  for (const lamina_block_t& block : blocks) {
    EXPECT_EQ(outcome(api().block_free(chain.get(), &block, LAMINA_HOST_STREAM)), "ok");
  }
  check(api().capture_end(chain.get()));
  EXPECT_EQ(chain.statistics().device.live_bytes, 0U);
}

TEST(Capture, AFillOrCopyOnAnotherStreamStillWaitsForTheAllocatingOne) {
  for (const bool copies : {false, true}) {
    const Chain chain = Chain::create("host+arena");
    const Stream own = chain.create_stream();
    const Stream other = chain.create_stream();
    const Buffer twos = chain.allocate({.size = 4096});
    twos.fill(2);
    Buffer first = chain.allocate({.size = 4096}, own.get());
    const Buffer saved = chain.allocate({.size = 4096}, own.get());
    first.fill(1, own.get());
    own.synchronize();
    Stall stall(own.get());
    first.copy_to(saved, own.get());
    const uint64_t address = first.info().device_address;
    first.reset();
    const Buffer second = chain.allocate({.size = 4096}, own.get());
    ASSERT_EQ(second.info().device_address, address);
    {
      const CaptureScope capture(chain.get());
      copies ? twos.copy_to(second, other.get()) : second.fill(2, other.get());
    }
    const Background overtaking([&] { other.synchronize(); });
    EXPECT_FALSE(overtaking.finished());
    stall.release();
    std::array<uint8_t, 2> bytes{};
    saved.read(0, &bytes[0], 1);
    second.read(0, &bytes[1], 1);
    EXPECT_THAT(bytes, testing::ElementsAre(1, 2));
  }
}

TEST(Capture, AFillThatCannotBeOrderedIsRefused) {
  const Chain chain = Chain::create("host");
  const auto natives = chain.capability<lamina_streams_table_t>();
  const Stream other = chain.create_stream();
  void* native = nullptr;
  check(natives->create_stream(natives.context, &native));
  const Buffer buffer = chain.allocate({.size = 64}, BorrowedStream(chain.get(), native).get());
  CaptureScope capture(chain.get());
  EXPECT_THAT(outcome(api().buffer_fill(buffer.get(), 0, 64, 0, 1, other.get())),
              says("failed precondition", "end the capture first"));
  capture.end();
  EXPECT_EQ(api().buffer_fill(buffer.get(), 0, 64, 0, 1, other.get()), LAMINA_OK);
  natives->destroy_stream(natives.context, native);
}

}  // namespace
}  // namespace lamina::test
