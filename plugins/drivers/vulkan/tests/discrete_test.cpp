// The driver on the card that discrete.cpp pretends to be.
#include "discrete.hpp"

#include <unistd.h>

#include "fixture.hpp"

namespace lamina::test {
namespace {

class Discrete : public OnVulkan {
 protected:
  // Returns what fits before the chain runs out.
  static std::vector<Buffer> exhaust(const Chain& on, uint64_t size, size_t most) {
    const lamina_request_t request{.size = size};
    std::vector<Buffer> buffers;
    while (buffers.size() < most) {
      lamina_buffer_t* made = nullptr;
      const auto status = api().buffer_allocate(on.get(), &request, nullptr, nullptr, &made);
      if (status == LAMINA_OUT_OF_MEMORY) break;
      check(status);
      buffers.emplace_back(made);
    }
    return buffers;
  }
};

// On its variants.
using Sharing = OnVulkan;
using Awkward = OnVulkan;
using Refusing = OnVulkan;

void expect_the_usual_heaps(const Chain& chain) {
  std::vector<std::string> names;
  for (const lamina_heap_t& heap : chain.heaps()) names.emplace_back(heap.name);
  EXPECT_THAT(names, testing::ElementsAre("device", "host", "host_non_coherent", "device_mapped"));
}

TEST_F(Discrete, HasAHeapForEachUsefulMemoryType) {
  expect_the_usual_heaps(chain);
  EXPECT_EQ(chain.heaps().front().max_allocation_size, discrete::kLargestBuffer);
  const lamina_buffer_info_t info = chain.allocate({.size = 1}).info();
  EXPECT_EQ(info.host_address, nullptr);
  EXPECT_EQ(info.device_address, 0U);
  EXPECT_FALSE(chain.capability<lamina_sharing_table_t>());
}

TEST_F(Discrete, StopsAtTheAllocationCountWhichTheArenaGetsAround) {
  constexpr size_t kWanted = size_t{2} * discrete::kMostAllocations;
  // Each of the two chains on this device has a scratch buffer.
  EXPECT_EQ(exhaust(chain, 1, kWanted).size(), discrete::kMostAllocations - 2);
  EXPECT_EQ(exhaust(chain.extend("arena"), 1, kWanted).size(), kWanted);
}

TEST_F(Discrete, StopsAtTheBudgetWhichAllChainsShare) {
  constexpr uint64_t kQuarter = discrete::kBudget / 4;
  const Buffer elsewhere = Chain::create("vulkan").allocate({.size = kQuarter});
  const auto device = chain.capability<lamina_device_table_t>();
  uint64_t free = 0;
  uint64_t total = 0;
  check(device->query_memory(device.context, &free, &total));
  EXPECT_EQ(free, 3 * kQuarter);
  EXPECT_EQ(total, discrete::kHeapSize);
  for (int round = 0; round < 2; ++round) EXPECT_EQ(exhaust(chain, kQuarter, 8).size(), 3U);
}

TEST_F(Discrete, NonCoherentMemoryMovesOnlyOnFlushAndInvalidate) {
  constexpr uint64_t kSize = 3 * discrete::kAtom + 9;
  const lamina_request_t request{.size = kSize, .memory_type = LAMINA_MEMORY_HOST_CACHED};
  const Buffer buffer = chain.allocate(request, nullptr, Bytes(kSize, 1).data());
  ASSERT_FALSE(has_all(buffer.info().memory_type, LAMINA_MEMORY_HOST_COHERENT));
  const Buffer witness = chain.allocate({.size = kSize});
  const auto on_device = [&] {
    buffer.copy_to(witness);
    return read_all(witness);
  };
  lamina_mapping_t mapping{};
  check(api().buffer_map(buffer.get(), LAMINA_MAP_PERSISTENT,
                         LAMINA_ACCESS_READ | LAMINA_ACCESS_WRITE, 0, kSize, &mapping));
  auto* bytes = static_cast<uint8_t*>(mapping.data);

  Bytes expected(kSize, 1);
  for (const uint64_t offset : {uint64_t{0}, discrete::kAtom + 5, kSize - 1}) {
    bytes[offset] = 2;
    EXPECT_EQ(on_device(), expected);
    check(api().buffer_flush(&mapping, offset, 1));
    expected[offset] = 2;
    EXPECT_EQ(on_device(), expected);
  }
  buffer.fill(3);
  EXPECT_EQ(bytes[kSize - 1], 2);
  check(api().buffer_invalidate(&mapping, 3, kSize - 3));
  EXPECT_EQ(Bytes(bytes + 3, bytes + kSize), Bytes(kSize - 3, 3));
  check(api().buffer_unmap(&mapping));
}

TEST_F(Sharing, OffersBothKindsOfExternalMemory) {
  EXPECT_EQ(chain.heaps()[0].import_types, LAMINA_EXTERNAL_FD);
  EXPECT_EQ(chain.heaps()[1].import_types, LAMINA_EXTERNAL_HOST_POINTER);
}

TEST_F(Sharing, PadsNoBufferPastTheLargest) {
  const lamina_request_t request{.size = discrete::kLargestBuffer,
                                 .export_type = LAMINA_EXTERNAL_FD};
  lamina_block_t block{};
  EXPECT_EQ(api().block_allocate(chain.get(), &request, nullptr, &block), LAMINA_OUT_OF_MEMORY);
}

TEST_F(Awkward, TheDevicesCoherentMemoryServesTheHost) {
  expect_the_usual_heaps(chain);
  EXPECT_TRUE(has_all(chain.heaps()[1].memory_type, LAMINA_MEMORY_HOST_LOCAL));
  EXPECT_EQ(read_all(chain.allocate({.size = 999}, nullptr, ramp(999).data())), ramp(999));
}

TEST_F(Awkward, OffersNoSharingThatWouldFail) {
  EXPECT_FALSE(chain.capability<lamina_sharing_table_t>());
  EXPECT_FALSE(has_all(chain.heaps().front().export_types, LAMINA_EXTERNAL_FD));
}

TEST_F(Awkward, ImportsNothingBeyondTheHostsOwnPages) {
  const auto page = static_cast<uint64_t>(sysconf(_SC_PAGESIZE));
  if (page >= discrete::kLargePage) GTEST_SKIP() << "the system's pages are as large";
  const Buffer storage = Chain::create("host").allocate(
      {.size = discrete::kLargePage, .alignment = discrete::kLargePage});
  auto* bytes = static_cast<uint8_t*>(storage.info().host_address);
  const uint64_t rest = discrete::kLargePage - page;
  EXPECT_THAT([&] { import_into(chain, bytes, rest); }, fails_with("whole pages of 64"));
  EXPECT_THAT([&] { import_into(chain, bytes + page, rest); }, fails_with("whole pages of 64"));
  import_into(chain, bytes + page - 1, rest - page + 2).fill(4);
  EXPECT_EQ(bytes[rest], 4);
}

TEST_F(Refusing, OffersNoImport) {
  for (const lamina_heap_t& heap : chain.heaps()) EXPECT_EQ(heap.import_types, 0U) << heap.name;
}

}  // namespace
}  // namespace lamina::test
