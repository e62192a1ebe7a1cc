#include "fixture.hpp"
#include "snapshot.hpp"

namespace lamina::pytorch {
namespace {

struct InRegion {
  explicit InRegion(const char* name) { Regions::enter(name); }
  InRegion(const InRegion&) = delete;
  InRegion& operator=(const InRegion&) = delete;
  ~InRegion() { Regions::enter(""); }
};

TEST_P(Adapter, OnlyWhatItsThreadAllocatesInARegionSleeps) {
  void* outside = nullptr;
  void* inside = nullptr;
  void* scalar = nullptr;
  {
    const InRegion weights("weights");
    inside = device.allocate(16 * kMiB, stream);
    scalar = device.allocate(8, stream);
    std::thread([&] { outside = device.allocate(4096, stream); }).join();
  }
  hip().fill(inside, 1, 16 * kMiB, of(stream));
  const uint64_t awake = reserved();
  uint64_t described = 0;
  for (const SegmentInfo& segment : describe_segments(device)) described += segment.total_size;
  EXPECT_EQ(described, awake);

  EXPECT_EQ(device.sleep("other", 0).sleeping_bytes, 0U);
  EXPECT_EQ(device.sleep("weights", 0).sleeping_bytes, 16 * kMiB);
  EXPECT_EQ(reserved(), awake - 16 * kMiB);
  // The simulator aborts on memory that is not there.
  for (void* block : {outside, scalar}) hip().fill(block, 2, 8, of(stream));
  {
    const InRegion weights("weights");
    EXPECT_THAT([&] { device.allocate(4096, stream); },
                ThrowsMessage<c10::Error>(HasSubstr("'weights' is asleep")));
  }
  device.wake("weights", 0);
  EXPECT_TRUE(hip().holds(inside, 1, 4096, of(stream)));
  for (void* block : {outside, inside, scalar}) device.free(block);
  device.empty_cache();
  EXPECT_EQ(reserved(), 0U);
}

TEST_P(Adapter, AGraphsPoolSleepsWithItsRegion) {
  void* output = device.allocate(4096, stream);
  const uint64_t before = reserved();
  const InRegion graphs("graphs");
  begin_capture(stream);
  void* temporary = device.allocate(32 * kMiB, stream);
  hip().fill(temporary, 1, 32 * kMiB, of(stream));
  hip().copy(output, temporary, 4096, of(stream));
  device.free(temporary);
  EXPECT_THAT([&] { device.sleep("graphs", 0); }, ThrowsMessage<Error>(HasSubstr("capture")));
  const auto graph = end_capture();

  device.sleep("graphs", LAMINA_SLEEP_DISCARD);
  EXPECT_EQ(reserved(), before);
  device.wake("graphs", 0);
  hip().launch(graph, of(stream));
  EXPECT_TRUE(hip().holds(output, 1, 4096, of(stream)));
  device.pools().release(kPool);
  EXPECT_EQ(device.sleep("graphs", 0).sleeping_bytes, 0U);
}

TEST_P(Adapter, AMemPoolJoinsTheRegionOfItsFirstUseAndLendsNothing) {
  device.pools().retain(kPool, {});
  device.pools().set_lending(kPool, true);
  const InRegion cache("cache");
  device.pools().begin(
      kPool, [](StreamHandle) { return true; }, stream.handle);
  device.allocate(16 * kMiB, stream);
  device.pools().end(kPool);
  EXPECT_THAT(device.pools().lenders(), testing::IsEmpty());
  EXPECT_EQ(device.sleep("cache", LAMINA_SLEEP_DISCARD).sleeping_bytes, 16 * kMiB);
}

TEST_P(Adapter, ATensorThatIsSharedStaysAwake) {
  const InRegion weights("weights");
  void* shared = device.allocate(6 * kMiB, stream);
  device.allocate(16 * kMiB, stream);
  device.keep_awake(shared);
  const lamina_region_info_t after = device.sleep("weights", LAMINA_SLEEP_DISCARD);
  EXPECT_EQ(after.resident_bytes, 6 * kMiB);
  EXPECT_EQ(after.sleeping_bytes, 16 * kMiB);
  hip().fill(shared, 1, 6 * kMiB, of(stream));
}

TEST_P(Adapter, AWorkspaceOutlivesTheGraphsThatMayUseIt) {
  const auto is_live = [&](void* block) { return device.with_allocation(block, [](auto&) {}); };
  void* earlier = device.allocate(kMiB, stream);
  begin_capture(stream);
  void* pooled = device.allocate(kMiB, stream);
  end_capture();
  device.retire_workspaces({earlier, pooled});
  device.retire_workspaces({});
  EXPECT_TRUE(is_live(earlier) && is_live(pooled));

  void* later = device.allocate(kMiB, stream);
  device.retire_workspaces({later});
  EXPECT_FALSE(is_live(pooled));
  device.empty_cache();
  EXPECT_FALSE(is_live(later));
  EXPECT_TRUE(is_live(earlier));
  device.pools().release(kPool);
  device.empty_cache();
  EXPECT_EQ(reserved(), 0U);
}

}  // namespace
}  // namespace lamina::pytorch
