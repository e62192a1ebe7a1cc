// Bugs reported against other allocators: running out, holding on, and giving back.
#include <algorithm>

#include "chains.hpp"

namespace lamina::test {
namespace {

using MemoryReports = HipChainTest;

// pytorch/pytorch#133280
TEST_P(MemoryReports, ABatchIsHalvedUntilItFitsAndTrainingGoesOn) {
  const Chain chain = Chain::create(GetParam()).extend("limit:100mib");
  const Stream stream = chain.create_stream();
  const auto step = [&](uint64_t batch) {
    std::vector<Buffer> tensors(4);
    for (Buffer& tensor : tensors) {
      tensor = chain.allocate({.size = batch * kMiB}, stream.get());
      EXPECT_NE(device_pointer(tensor), nullptr);
      tensor.fill(1, stream.get());
    }
  };
  uint64_t batch = 256;
  while (const std::optional<Error> error = error_of([&] { step(batch); })) {
    ASSERT_EQ(error->status(), LAMINA_OUT_OF_MEMORY) << error->what();
    EXPECT_THAT(error->what(), testing::HasSubstr(format_size(batch * kMiB)));
    batch /= 2;
  }
  EXPECT_EQ(batch, 16);
  for (int i = 0; i < 3; ++i) step(batch);
}

// pytorch/pytorch#133281
TEST_P(MemoryReports, ThePeakCanBeResetAndRead) {
  const Chain chain = Chain::create(GetParam());
  chain.allocate({.size = 200 * kMiB});
  chain.statistics(LAMINA_STATISTICS_RESET_PEAKS);
  chain.allocate({.size = 100 * kMiB});
  EXPECT_EQ(chain.statistics().device.peak_live_bytes, 100 * kMiB);
  EXPECT_EQ(chain.statistics().device.live_bytes, 0);
}

// pytorch/pytorch#159674
TEST_P(MemoryReports, SeventyPercentFitsAfterSixtyWereFreed) {
  for (const int version : {sim::kRocm60, sim::kRocm63, sim::kRocm71, sim::kRocm72}) {
    act_as(version);
    const Chain chain = Chain::create(GetParam());
    const Stream stream = chain.create_stream();
    const Buffer survivor = chain.allocate({.size = kKiB}, stream.get());
    for (const uint64_t percent : {60, 70}) {
      EXPECT_NO_THROW(chain.allocate({.size = kDeviceBytes / 100 * percent}, stream.get()))
          << percent << "% on " << version;
    }
  }
}

// pytorch/pytorch#171962
TEST_P(MemoryReports, TensorGraphPoolAndAllocatorCanGoInAnyOrder) {
  std::array order{0, 1, 2, 3};
  do {
    Chain allocator = Chain::create(GetParam());
    Chain pool = allocator.extend("arena:mode=slabs,hold=true");
    Buffer tensor;
    void* graph = nullptr;
    {
      const Stream stream = allocator.create_stream();
      check(api().capture_begin(allocator.get()));
      hip.begin_capture(stream.native());
      tensor = pool.allocate({.size = kKiB}, stream.get());
      hip.fill(device_pointer(tensor), 3, kKiB, stream.native());
      graph = hip.end_capture(stream.native());
      check(api().capture_end(allocator.get()));
      hip.launch(graph, stream.native());
    }
    for (const int which : order) {
      if (which == 0) tensor.reset();
      if (which == 1) hip.destroy_graph(graph);
      if (which == 2) pool.reset();
      if (which == 3) allocator.reset();
      ASSERT_TRUE(!tensor || holds(tensor, 3));
    }
    ASSERT_THAT(hip.leaks(), testing::IsEmpty()) << testing::PrintToString(order);
  } while (std::next_permutation(order.begin(), order.end()));
}

// rapidsai/rmm#2039
TEST_P(MemoryReports, MemoryFreedOnTwoStreamsServesOneLargeRequest) {
  const Chain chain = Chain::create(GetParam());
  const std::array streams{chain.create_stream(), chain.create_stream()};
  std::vector<Buffer> buffers;
  expect_error(LAMINA_OUT_OF_MEMORY, "", [&] {
    for (;;)
      buffers.push_back(chain.allocate({.size = 6 * kMiB}, streams[buffers.size() % 2].get()));
  });
  EXPECT_LT(hip.free_bytes(), kDeviceBytes / 10);
  buffers.clear();
  EXPECT_NO_THROW(chain.allocate({.size = kDeviceBytes / 10 * 9}, streams[0].get()));
}

INSTANTIATE_TEST_SUITE_P(, MemoryReports, testing::ValuesIn(kChains), spec_as_name);

using RocmReports = HipTest;

// ROCm/hip#3781 and fzyzcjy/torch_memory_saver#83
TEST_F(RocmReports, ReleasedPagesReturnToTheDeviceOrAreNeverUsed) {
  for (const int version : {sim::kRocm640, sim::kRocm642, sim::kRocm72}) {
    SCOPED_TRACE(version);
    hip.configure({.version = version});
    const Chain chain = Chain::create("hip+arena:mode=pages");
    const uint64_t free_before = hip.free_bytes();
    chain.allocate({.size = kGiB});
    chain.trim();
    EXPECT_EQ(hip.free_bytes(), free_before);
    const bool fell_back = *chain.info().fallbacks != '\0';
    EXPECT_EQ(fell_back, version == sim::kRocm640);
    EXPECT_EQ(fell_back, hip.calls("hipMemCreate") == 0);
  }
}

// ROCm/ROCR-Runtime#285. The simulator accepts only an unmap that matches one map exactly.
TEST_F(RocmReports, EachMappingIsUnmappedByItself) {
  act_as(sim::kRocm721);
  {
    const Chain chain = Chain::create("hip+arena:mode=pages");
    std::vector<Buffer> survivors;
    for (uint64_t size = 20 * kMiB; size <= 200 * kMiB; size += 20 * kMiB) {
      const Buffer transient = chain.allocate({.size = size});
      survivors.push_back(chain.allocate({.size = 3 * kMiB}));
    }
  }
  EXPECT_GT(hip.calls("hipMemMap"), 10);
  EXPECT_EQ(hip.calls("hipMemUnmap"), hip.calls("hipMemMap"));
  EXPECT_EQ(hip.calls("hipMemAddressFree"), 0);
}

// ROCm/rocm-systems#10943
TEST_F(RocmReports, PoolBuffersKeepTheirPatternsThroughChurnOnTwoStreams) {
  for (const char* spec : {"hip+mempool", "hip+mempool:release_threshold=0"}) {
    act_as(sim::kRocm72);
    const Chain chain = Chain::create(spec);
    const std::array streams{chain.create_stream(), chain.create_stream()};
    std::array<Buffer, 7> slots;
    std::array<uint8_t, 7> patterns{};
    for (size_t i = 0; i < 300; ++i) {
      const size_t slot = i * 3 % slots.size();
      lamina_stream_t* stream = streams[i % 2].get();
      if (slots[slot]) {
        ASSERT_TRUE(holds(slots[slot], patterns[slot])) << spec << " at step " << i;
        slots[slot].fill(0xFF, stream);
        slots[slot].free(stream);
      }
      patterns[slot] = static_cast<uint8_t>(1 + i % 250);
      slots[slot] = chain.allocate({.size = (1 + i % 5) * kKiB}, stream);
      slots[slot].fill(patterns[slot], stream);
    }
    EXPECT_EQ(hip.calls("hipMallocFromPoolAsync"), 300);
  }
}

// ROCm/rocm-systems#11642
TEST_F(RocmReports, FreeMemoryRecoversAfterAnOversizeRequestToAPool) {
  act_as(sim::kRocm72);
  const Chain chain = Chain::create("hip+mempool");
  const Stream stream = chain.create_stream();
  const Buffer half = chain.allocate({.size = kDeviceBytes / 2}, stream.get());
  expect_error(LAMINA_OUT_OF_MEMORY, "",
               [&] { chain.allocate({.size = kDeviceBytes / 4 * 3}, stream.get()); });
  EXPECT_EQ(hip.free_bytes(), kDeviceBytes / 2);
}

}  // namespace
}  // namespace lamina::test
