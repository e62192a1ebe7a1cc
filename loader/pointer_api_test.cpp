#include <algorithm>
#include <lamina_test/failure.hpp>
#include <lamina_test/stall.hpp>
#include <random>

namespace lamina::test {
namespace {

// LAMINA_CHAIN is host+arena.
class PointerApi : public testing::Test {
 protected:
  PointerApi() {
    chain_ = Chain::default_for(0);
    natives_ = chain_.capability<lamina_streams_table_t>();
  }
  void TearDown() override {
    chain_.trim();
    EXPECT_EQ(chain_.driver().statistics().device.held_bytes, 0U);
  }
  uint64_t live() const { return chain_.statistics().device.live_bytes; }

  Chain chain_;
  Capability<lamina_streams_table_t> natives_;
};

TEST_F(PointerApi, NullComesWithItsReason) {
  const auto reason = [](size_t size, int device, void* stream = nullptr) {
    EXPECT_EQ(lamina_malloc(size, device, stream), nullptr);
    return std::string(lamina_last_error());
  };
  EXPECT_THAT(reason(0, 0), says("0 bytes"));
  EXPECT_THAT(reason(SIZE_MAX, 0), says("too large"));
  EXPECT_THAT(reason(size_t{1} << 50, 0), says("out of memory", "arena holds"));
  EXPECT_THAT(reason(1, -1), says("no device -1"));
  EXPECT_THAT(reason(1, 3), says("LAMINA_CHAIN", "no device 3"));
  EXPECT_THAT(reason(1, 0, this), says("no live stream"));

  setenv("LAMINA_CHAIN", "hip:device=0", 1);
  EXPECT_THAT(reason(1, 2), says("names device 0", "leave `device=` out"));
  setenv("LAMINA_CHAIN", "host+arena", 1);
}

TEST_F(PointerApi, BadFreesAreReportedAndHarmless) {
  auto* pointer = static_cast<char*>(lamina_malloc(1000, 0, nullptr));
  lamina_free(nullptr, 0, 0, nullptr);
  lamina_free(pointer + 256, 0, 0, nullptr);
  EXPECT_THAT(lamina_last_error(), says("no live block"));
  lamina_free(pointer, 0, 7, nullptr);
  EXPECT_EQ(live(), 1000U);

  lamina_free(pointer, 999, 0, nullptr);
  EXPECT_THAT(lamina_last_error(), says("another size"));
  EXPECT_EQ(live(), 0U);
  lamina_free(pointer, 1000, 0, nullptr);
  EXPECT_THAT(lamina_last_error(), says("nothing was freed"));
  EXPECT_EQ(live(), 0U);
}

TEST_F(PointerApi, FindsEachOfManyBlocks) {
  std::vector<void*> pointers(50'000);
  for (void*& pointer : pointers) pointer = lamina_malloc(300, 0, nullptr);
  EXPECT_EQ(live(), 300 * pointers.size());
  std::shuffle(pointers.begin(), pointers.end(), std::mt19937(1));
  for (void* pointer : pointers) lamina_free(pointer, 0, 0, nullptr);
  EXPECT_EQ(live(), 0U);
}

TEST_F(PointerApi, AFreeOnAnotherStreamWaitsForIt) {
  const Stream other = chain_.create_stream();
  Stall stall(other.get());
  void* pointer = lamina_malloc(1000, 0, nullptr);
  lamina_free(pointer, 0, 0, other.native());
  void* next = lamina_malloc(1000, 0, nullptr);
  EXPECT_NE(next, pointer);
  lamina_free(next, 0, 0, nullptr);
  EXPECT_EQ(live(), 1000U);
  EXPECT_FALSE(stall.expired());
}

TEST_F(PointerApi, FreesOnDeadHandlesDoNotPileUp) {
  int dead_stream = 0;
  for (int count = 0; count < 1000; ++count) {
    lamina_free(lamina_malloc(4 * kMiB, 0, nullptr), 0, 0, &dead_stream);
    ASSERT_LE(live(), 64 * kMiB);
  }
}

TEST_F(PointerApi, ABlockOutlivesItsStreamsRegistration) {
  void* native = nullptr;
  check(natives_->create_stream(natives_.context, &native));
  EXPECT_EQ(lamina_unregister_stream(0, native), LAMINA_NOT_FOUND);
  ASSERT_EQ(lamina_register_stream(0, native), 0);
  void* pointer = lamina_malloc(1000, 0, native);
  EXPECT_EQ(lamina_unregister_stream(0, native), 0);
  natives_->destroy_stream(natives_.context, native);
  lamina_free(pointer, 1000, 0, native);
  EXPECT_EQ(live(), 0U);
}

TEST_F(PointerApi, AClosedStreamsHandleMayNameANewStream) {
  Stream closed = chain_.create_stream();
  void* handle = closed.native();
  void* pointer = lamina_malloc(1000, 0, handle);
  closed = {};
  // Whatever stream has that handle now may be working on the block.
  lamina_free(pointer, 0, 0, handle);
  EXPECT_EQ(live(), 1000U);
}

TEST_F(PointerApi, TheLegacyHandleIsTheNullStream) {
  setenv("LAMINA_CHAIN", "hip+arena", 1);
  void* legacy = reinterpret_cast<void*>(1);
  const int registered = lamina_register_stream(1, legacy);
  setenv("LAMINA_CHAIN", "host+arena", 1);
  ASSERT_EQ(registered, 0);
  EXPECT_EQ(lamina_unregister_stream(1, legacy), 0);
  void* pointer = lamina_malloc(1000, 1, legacy);
  lamina_free(pointer, 0, 1, legacy);
  EXPECT_EQ(lamina_malloc(1000, 1, nullptr), pointer);
}

}  // namespace
}  // namespace lamina::test
