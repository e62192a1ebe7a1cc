// The allocator's bookkeeping on the simulator, with the test in PyTorch's place.
#include <gmock/gmock.h>

#include <filesystem>
#include <fstream>
#include <lamina_sim/native.hpp>
#include <set>

#include "sharing.hpp"
#include "snapshot.hpp"

namespace lamina::pytorch {
namespace {

using testing::HasSubstr;
using testing::StartsWith;
using testing::ThrowsMessage;

constexpr MempoolId_t kPool{0, 1};
constexpr const char* kPages = "hip+limit+arena:mode=pages";

StreamHandle captured_stream = nullptr;

class Adapter : public testing::TestWithParam<const char*> {
 protected:
  static void SetUpTestSuite() { use_api(lamina_get_api(LAMINA_ABI_VERSION)); }

  // As in PyTorch, devices and streams are never destroyed. The list is for the leak checker.
  template <class T>
  static T& for_good(T* object) {
    static auto& kept = *new std::vector<void*>;
    kept.push_back(object);
    return *object;
  }
  Device& open(DeviceIndex index) {
    const Chain chain = Chain::create(GetParam(), {.device = static_cast<uint32_t>(index)});
    return for_good(new Device(index, chain, history, [this](auto...) { ++failures; }));
  }
  NativeStream new_stream() { return {reinterpret_cast<StreamHandle>(hip().create_stream())}; }
  static sim::hipStream_t of(NativeStream stream) {
    return reinterpret_cast<sim::hipStream_t>(stream.handle);
  }
  static sim::Native& hip() {
    static auto& simulator = *new sim::Native;
    return simulator;
  }

  void begin_capture(NativeStream stream) {
    device.pools().begin(kPool, &is_capturing, stream.handle);
    hip().begin_capture(of(stream));
    captured_stream = stream.handle;
  }
  sim::hipGraphExec_t stop_capturing() {
    return hip().end_capture(of({std::exchange(captured_stream, nullptr)}));
  }
  sim::hipGraphExec_t end_capture() {
    const auto graph = stop_capturing();
    device.pools().end(kPool);
    return graph;
  }
  // Leaves one idle segment in a pool that a user's allocator supplies.
  void* fill_a_supplied_pool(size_t size) {
    const auto take = [this](size_t bytes, StreamHandle) {
      return ++supplied, hip().malloc(bytes);
    };
    device.pools().retain(kPool,
                          {take, [this](void* address) { --supplied, hip().free(address); }});
    device.pools().begin(
        kPool, [](StreamHandle) { return true; }, stream.handle);
    void* block = device.allocate(size, stream);
    device.free(block);
    device.pools().end(kPool);
    device.pools().release(kPool);
    return block;
  }
  uint64_t reserved() const { return device.statistics().reserved_bytes[0].current; }

  sim::Native& started = hip();
  History& history = for_good(new History);
  int failures = 0;
  int supplied = 0;
  Device& device = open(0);
  NativeStream stream = new_stream();
};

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

TEST_P(Adapter, BadTicketsSayWhy) {
  void* block = device.allocate(1000, stream);
  const std::string ticket = offer_to_other_processes(device, block);
  EXPECT_EQ(offer_to_other_processes(device, block), ticket);
  const auto refused = [&](const std::string& text, const char* why) {
    EXPECT_THAT([&] { redeem(text, device.chain()); }, ThrowsMessage<c10::Error>(HasSubstr(why)));
  };
  refused(ticket.substr(1), "foreign or truncated");
  refused(std::string(ticket).replace(8, 16, 16, 'x'), "does not answer");
  device.free(block);
  EXPECT_EQ(device.allocate(1000, stream), block);
  refused(ticket, "stale");
}

// Runs twice: the first process starts the second, and names the ticket's file in its environment.
TEST_P(Adapter, AnotherProcessRedeemsATicket) {
  constexpr size_t kSize = 9 * kMiB;
  if (const char* file = std::getenv("TICKET")) {
    std::ifstream input(file, std::ios::binary);
    auto mapped = redeem({std::istreambuf_iterator<char>(input), {}}, device.chain());
    EXPECT_TRUE(hip().holds(mapped.get(), 1, kSize));
    // As in PyTorch, the mapping goes while work on it is still queued.
    const sim::Hold hold(hip(), of(stream), std::chrono::milliseconds(100));
    hip().fill(mapped.get(), 2, kSize, of(stream));
    return mapped.reset();
  }
  device.allocate(3 * kMiB, {});
  void* block = device.allocate(kSize, {});
  hip().fill(block, 1, kSize, nullptr);
  hip().synchronize(nullptr);
  std::ofstream("ticket", std::ios::binary) << offer_to_other_processes(device, block);
  const std::string again =
      concat("TICKET=ticket '", std::filesystem::read_symlink("/proc/self/exe").string(),
             "' --gtest_filter=*", testing::UnitTest::GetInstance()->current_test_info()->name());
  EXPECT_EQ(std::system(again.c_str()), 0);  // NOLINT(bugprone-command-processor): our own path
  EXPECT_TRUE(hip().holds(block, 2, kSize));
}

INSTANTIATE_TEST_SUITE_P(PagesAndSlabs, Adapter, testing::Values(kPages, "hip+limit+arena"));

}  // namespace

bool is_capturing(StreamHandle stream) { return stream != nullptr && stream == captured_stream; }

}  // namespace lamina::pytorch
