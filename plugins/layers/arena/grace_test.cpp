// A program may use a freed block on a stream that the arena never hears of.
#include <lamina_test/background.hpp>
#include <lamina_test/layer_test.hpp>

namespace lamina::test {
namespace {

constexpr uint64_t kSize = 8 * kMiB;

class Grace : public LayerTest, public testing::WithParamInterface<const char*> {
 protected:
  void stack_with(const std::string& options) { stack(concat("arena:mode=", GetParam(), options)); }
  bool has_device_marks() const {
    return driver_.capability<lamina_streams_table_t>()->record_device_event != nullptr;
  }

  // Frees a block while the unseen stream has yet to write to it, and then writes to a new one on
  // another stream. Returns whether the new one keeps its bytes.
  bool survives_an_unseen_write() {
    const auto transfer = driver_.capability<lamina_transfer_table_t>();
    const lamina_block_t freed = get(kSize, owner_.get());
    Stall stall(unseen_.get());
    check(transfer->fill(transfer.context, &freed.span, 1, 1, unseen_.get()));
    put(freed, owner_.get());
    owner_.synchronize();

    const uint64_t waits = chain_.info().device_waits;
    const Buffer later = chain_.allocate({.size = kSize}, other_.get());
    later.fill(2, other_.get());
    // Unless the arena has put it behind the unseen write, this one comes first.
    if (chain_.info().device_waits == waits) other_.synchronize();
    EXPECT_FALSE(stall.expired());
    stall.release();
    chain_.synchronize();
    std::vector<uint8_t> bytes(kSize);
    later.read(0, bytes.data(), kSize);
    return std::count(bytes.begin(), bytes.end(), 2) == std::ssize(bytes);
  }

  Stream owner_ = driver_.create_stream();
  Stream other_ = driver_.create_stream();
  Stream unseen_ = driver_.create_stream();
};
INSTANTIATE_TEST_SUITE_P(Modes, Grace, testing::Values("pages", "slabs"),
                         [](const auto& mode) { return mode.param; });

TEST_P(Grace, WithoutItAnUnseenWriteLandsInAnotherStreamsBlock) {
  stack_with("");
  EXPECT_FALSE(survives_an_unseen_write());
}

TEST_P(Grace, KeepsAnUnseenWriteOutOfOtherStreamsBlocks) {
  for (const char* options : {",grace=true", ",grace=true,overlap=true", ",grace=trim"}) {
    stack_with(options);
    EXPECT_TRUE(survives_an_unseen_write()) << options;
  }
}

TEST_P(Grace, AHostCanTurnItOnInAChainThatItIsGiven) {
  stack_with("+limit:1gib");
  const auto grace = chain_.capability<lamina_grace_table_t>();
  check(grace->enable(grace.context, LAMINA_GRACE_DEVICE_MARKS));
  EXPECT_TRUE(survives_an_unseen_write());
}

TEST_P(Grace, LayersThatWouldCutItShortHideIt) {
  for (const char* layer : {"+caching", "+mempool"}) {
    stack_with(layer);
    EXPECT_FALSE(chain_.capability<lamina_grace_table_t>()) << layer;
  }
}

TEST_P(Grace, TheOwnStreamReusesAtOnce) {
  stack_with(",grace=true");
  const Stall stall(unseen_.get());
  const lamina_block_t first = cycle({.size = kSize}, owner_.get());
  EXPECT_EQ(place(cycle({.size = kSize}, owner_.get())), place(first));
  EXPECT_EQ(chain_.info().device_waits + chain_.info().host_waits, 0U);
}

TEST_P(Grace, MemoryChangesStreamsBehindAMarkIfTheDriverHasThem) {
  stack_with(",grace=true");
  cycle({.size = kSize}, owner_.get());
  cycle({.size = kSize}, other_.get());
  EXPECT_EQ(spy_.peak_bytes, has_device_marks() ? kSize : 2 * kSize);
  EXPECT_EQ(chain_.info().host_waits, 0U);
}

TEST_P(Grace, WithRoomToSpareTheHostNeverWaitsForAStreamThatItCannotSee) {
  stack_with(",grace=true");
  const auto streams = driver_.capability<lamina_streams_table_t>();
  void* hidden = nullptr;
  check(streams->create_stream(streams.context, &hidden));
  Barrier collective;
  const auto pass = [](void* barrier) { static_cast<Barrier*>(barrier)->pass(); };
  check(streams->launch_host_function(streams.context, hidden, pass, &collective));
  // A wait would hang here.
  for (uint64_t size = 32; size < 256; size += 32) cycle({.size = size * kMiB}, owner_.get());
  EXPECT_EQ(chain_.info().host_waits, 0U);
  collective.open();
  check(streams->synchronize_stream(streams.context, hidden));
  streams->destroy_stream(streams.context, hidden);
}

TEST_P(Grace, WithoutMarksItEndsWhenMemoryRunsOut) {
  stack(concat("limit:", kSize, "+arena:grace=trim,mode=", GetParam()));
  cycle({.size = kSize}, owner_.get());
  cycle({.size = kSize}, other_.get());
  EXPECT_GT(chain_.info().host_waits, 0U);
}

}  // namespace
}  // namespace lamina::test
