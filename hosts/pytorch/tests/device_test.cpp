#include <set>

#include "fixture.hpp"
#include "snapshot.hpp"

namespace lamina::pytorch {
namespace {

TEST_P(Adapter, FiguresFollowBlocks) {
  void* block = device.allocate(1000, stream);
  EXPECT_EQ(device.statistics().allocated_bytes[0].current, 1024);
  EXPECT_GT(reserved(), 0U);
  EXPECT_TRUE(device.free(block));
  EXPECT_FALSE(device.free(block));
  device.empty_cache();
  EXPECT_EQ(reserved(), 0U);
  EXPECT_EQ(device.statistics().requested_bytes[0].peak, 1000);
}

TEST_P(Adapter, ARecordedStreamOfAnyDeviceDelaysReuse) {
  for (const DeviceIndex index : {DeviceIndex{0}, DeviceIndex{1}}) {
    Device& other = index == 0 ? device : open(index);
    hip().set_device(index);
    const NativeStream user = new_stream();
    hip().set_device(0);
    sim::Hold hold(hip(), of(user));
    void* block = device.allocate(4 * kMiB, stream);
    device.record_stream(block, other, user);
    device.free(block);
    void* next = device.allocate(4 * kMiB, stream);
    EXPECT_NE(next, block);
    device.free(next);
    hold.release();
    device.empty_cache();
    EXPECT_EQ(reserved(), 0U);
    EXPECT_EQ(other.chain().driver().statistics().device.held_bytes, 0U);
  }
}

TEST_P(Adapter, AGraphKeepsItsTemporariesUntilItIsReleased) {
  begin_capture(stream);
  void* temporary = device.allocate(32 * kMiB, stream);
  hip().fill(temporary, 1, 32 * kMiB, of(stream));
  device.free(temporary);
  device.empty_cache();
  const auto graph = end_capture();
  device.empty_cache();

  void* later = device.allocate(32 * kMiB, stream);
  hip().fill(later, 2, 32 * kMiB, of(stream));
  hip().launch(graph, of(stream));
  EXPECT_TRUE(hip().holds(later, 2, 4096, of(stream)));
  device.free(later);

  // The simulator aborts if the memory goes while this replay is still queued.
  hip().launch(graph, of(new_stream()));
  device.pools().release(kPool);
  device.empty_cache();
  EXPECT_EQ(reserved(), 0U);
  EXPECT_FALSE(device.pools().has(kPool));
}

TEST_P(Adapter, ACheckpointBringsBlocksBack) {
  begin_capture(stream);
  void* first = device.allocate(1000, stream);
  const std::set kept{device.allocate(1000, stream), device.allocate(3 * kMiB, stream)};
  device.free(first);
  end_capture();
  const auto checkpoint = device.checkpoint(kPool);
  for (void* block : kept) device.free(block);
  begin_capture(stream);
  void* stale = device.allocate(3 * kMiB, stream);
  end_capture();

  std::vector<void*> freed;
  device.restore(*checkpoint, freed);
  EXPECT_EQ(freed, std::vector{stale});
  begin_capture(stream);
  for (const size_t size : {1000UL, 1000UL, 3 * kMiB}) {
    EXPECT_FALSE(kept.contains(device.allocate(size, stream)));
  }
  end_capture();
  for (void* block : kept) EXPECT_TRUE(device.free(block));
}

TEST_P(Adapter, ACaptureThatIsNeverEndedDoesNotStopTrimming) {
  begin_capture(stream);
  stop_capturing();
  device.free(device.allocate(32 * kMiB, stream));
  device.empty_cache();
  EXPECT_EQ(reserved(), 0U);
}

TEST_P(Adapter, AMemPoolsIdleMemoryServesBeforeRunningOut) {
  device.set_fraction(100.0 * kMiB / (192 * kGiB));
  device.pools().begin(
      kPool, [](StreamHandle) { return true; }, stream.handle);
  device.free(device.allocate(60 * kMiB, stream));
  device.allocate(70 * kMiB, stream);
  EXPECT_EQ(failures, 0);
  try {
    device.allocate(60 * kMiB, stream);
    ADD_FAILURE() << "the fraction was passed";
  } catch (const c10::OutOfMemoryError& error) {
    EXPECT_THAT(error.msg(), AllOf(StartsWith("CUDA out of memory."), HasSubstr("arena holds")));
  }
  EXPECT_EQ(failures, 1);
}

TEST_P(Adapter, AMemPoolsIdleMemoryServesOtherUsersOfTheChain) {
  device.set_fraction(100.0 * kMiB / (192 * kGiB));
  device.pools().begin(
      kPool, [](StreamHandle) { return true; }, stream.handle);
  device.free(device.allocate(60 * kMiB, stream));
  device.pools().end(kPool);
  EXPECT_EQ(device.chain().allocate({.size = 70 * kMiB}).size(), 70 * kMiB);
  EXPECT_EQ(device.statistics().num_alloc_retries, 1);
}

TEST_P(Adapter, AUsersAllocatorGetsNothingBackWhileItsPoolLives) {
  fill_a_supplied_pool(30 * kMiB);
  device.empty_cache();
  EXPECT_EQ(supplied, 1);
  device.pools().release(kPool);
  device.empty_cache();
  EXPECT_EQ(supplied, 0);
}

TEST_P(Adapter, APoolLendsWhatItHasIfAskedAndNoGraphUsesIt) {
  device.set_fraction(10.0 * kMiB / (192 * kGiB));
  void* idle = fill_a_supplied_pool(30 * kMiB);
  EXPECT_THROW(device.allocate(30 * kMiB, stream), c10::OutOfMemoryError);

  device.pools().set_lending(kPool, true);
  EXPECT_EQ(device.allocate(30 * kMiB, stream), idle);
  EXPECT_THROW(device.allocate(30 * kMiB, stream), c10::OutOfMemoryError);
  EXPECT_EQ(supplied, 1);
  device.free(idle);

  begin_capture(stream);
  end_capture();
  EXPECT_THROW(device.allocate(30 * kMiB, stream), c10::OutOfMemoryError);
}

TEST_P(Adapter, APoolLendsTheRestOfASegmentThatIsInUse) {
  device.pools().retain(kPool, {});
  device.pools().begin(
      kPool, [](StreamHandle) { return true; }, stream.handle);
  device.pools().set_lending(kPool, true);
  device.free(device.allocate(200 * kMiB, stream));
  auto* survivor = static_cast<char*>(device.allocate(20 * kMiB, stream));
  device.pools().end(kPool);
  device.set_fraction(static_cast<double>(reserved() + 16 * kMiB) / (192 * kGiB));
  EXPECT_EQ(device.allocate(150 * kMiB, stream), survivor + 20 * kMiB);
}

TEST_P(Adapter, SnapshotsAddUpAndCoverThePast) {
  history.configure({.enabled = true, .most_entries = 100}, true);
  begin_capture(stream);
  device.allocate(5 * kMiB, stream);
  end_capture();
  device.allocate(1, stream);
  void* gone = device.allocate(200 * kMiB, stream);
  device.allocate(3 * kMiB, stream);
  device.free(gone);
  for (const bool trimmed : {false, true}) {
    if (trimmed) device.empty_cache();
    const std::vector<SegmentInfo> segments = describe_segments(device);
    std::vector<TraceEntry> trace = history.entries(0);
    account_for_unmapped(segments, trace);

    uint64_t total = 0;
    uint64_t pooled = 0;
    uint64_t covered = 0;
    const auto cover = [&](uint64_t start, uint64_t size) {
      const auto begin = reinterpret_cast<uint64_t>(gone);
      const auto clamp = [&](uint64_t at) { return std::clamp(at, begin, begin + 200 * kMiB); };
      covered += clamp(start + size) - clamp(start);
    };
    for (const SegmentInfo& segment : segments) {
      for (const BlockInfo& block : segment.blocks) total += block.size;
      if (segment.owner_private_pool_id == kPool) pooled += segment.allocated_size;
      cover(segment.address, segment.total_size);
    }
    for (const TraceEntry& entry : trace) {
      if (entry.action_ == TraceEntry::SEGMENT_UNMAP) cover(entry.addr_, entry.size_);
    }
    EXPECT_EQ(total, reserved());
    EXPECT_EQ(pooled, 5 * kMiB);
    EXPECT_EQ(covered, 200 * kMiB);
  }
}

TEST_P(Adapter, BlocksAreAlignedBesideOtherUsersOfTheChain) {
  for (int round = 0; round < 4; ++round) {
    lamina_stream_t* null_stream = BorrowedStream(device.chain().get(), nullptr).get();
    device.chain().allocate_block({.size = 256}, null_stream);
    EXPECT_EQ(reinterpret_cast<uintptr_t>(device.allocate(100, {})) % 512, 0U);
  }
}

TEST_P(Adapter, WithNoSplitEachBlockStartsASegment) {
  device.pools().retain(kPool, {});
  device.pools().set_no_split(kPool);
  device.pools().begin(
      kPool, [](StreamHandle) { return true; }, stream.handle);
  device.free(device.allocate(8 * kMiB, stream));
  std::set<uint64_t> blocks;
  for (const size_t size : {4 * kKiB, 4 * kKiB, 3 * kMiB, 3 * kMiB}) {
    blocks.insert(reinterpret_cast<uintptr_t>(device.allocate(size, stream)));
  }
  device.pools().end(kPool);
  for (const SegmentInfo& segment : describe_segments(device)) {
    if (segment.owner_private_pool_id == kPool) blocks.erase(segment.address);
  }
  EXPECT_THAT(blocks, testing::IsEmpty());
}

TEST_P(Adapter, AGraphPoolIsOnPagesIfTheChainIs) {
  for (size_t size = 8 * kMiB; size <= 96 * kMiB; size += 8 * kMiB) {
    begin_capture(stream);
    device.free(device.allocate(size, stream));
    end_capture();
  }
  EXPECT_EQ(reserved() == 96 * kMiB, GetParam() == std::string_view(kPages)) << reserved();
}

TEST_P(Adapter, ACaptureStaysDeclaredWhileItsPoolIsSwitched) {
  device.free(device.allocate(32 * kMiB, stream));
  begin_capture(stream);
  device.pools().end(kPool);
  device.empty_cache();
  EXPECT_EQ(reserved(), 32 * kMiB);
  device.pools().begin(kPool, &is_capturing, stream.handle);
  end_capture();
  device.empty_cache();
  EXPECT_EQ(reserved(), 0U);
}

TEST_P(Adapter, EmptyingOnePoolLeavesTheRestOfTheCache) {
  device.pools().retain(kPool, {});
  device.pools().begin(
      kPool, [](StreamHandle) { return true; }, stream.handle);
  device.free(device.allocate(16 * kMiB, stream));
  device.pools().end(kPool);
  for (int use = 0; use < 2; ++use) device.pools().release(kPool);
  std::array<void*, 3> cached{};
  for (void*& block : cached) block = device.allocate(16 * kMiB, stream);
  for (void* block : cached) device.free(block);
  device.empty_pool(kPool);
  EXPECT_EQ(reserved(), 48 * kMiB);
}

INSTANTIATE_TEST_SUITE_P(PagesAndSlabs, Adapter, testing::Values(kPages, "hip+limit+arena"));

}  // namespace

bool is_capturing(StreamHandle stream) { return stream != nullptr && stream == captured_stream; }

}  // namespace lamina::pytorch
