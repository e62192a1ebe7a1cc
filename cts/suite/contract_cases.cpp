// R1 to R3: struct sizes, capabilities and stacking.
#include <array>
#include <cstring>

#include "conformance.hpp"

namespace lamina::cts {
namespace {

using R1Boundaries = Conformance;
using R2Capabilities = Conformance;
using R3AnyOrder = WithTransfer;

template <size_t Count>
bool all_zero(const uint64_t (&words)[Count]) {
  return std::count(words, words + Count, 0) == Count;
}

// The size that a table had in the release that introduced it. Later slots are optional.
template <class Table>
constexpr size_t kRequiredSize = sizeof(Table);
template <>
constexpr size_t kRequiredSize<lamina_streams_table_t> = offsetof(lamina_streams_table_t,
                                                                  query_capture);
template <>
constexpr size_t kRequiredSize<lamina_findings_table_t> = offsetof(lamina_findings_table_t,
                                                                   take_findings);

template <class... Tables>
void expect_whole_tables(const Chain& chain) {
  const auto expect_whole = [](const auto& capability, size_t size, const char* id) {
    if (!capability) return;
    EXPECT_GE(capability->struct_size, size) << id;
  };
  (expect_whole(chain.capability<Tables>(), kRequiredSize<Tables>, kCapabilityId<Tables>), ...);
}

TEST_F(R1Boundaries, ShortStructsAreNotOverrun) {
  lamina_chain_info_t chain_info{.struct_size = offsetof(lamina_chain_info_t, device_waits)};
  chain_info.device_waits = 77;
  api().chain_query(chain.get(), &chain_info);
  EXPECT_NE(chain_info.name, nullptr);
  EXPECT_EQ(chain_info.device_waits, 77U);

  const Buffer buffer = chain.allocate({.size = 100});
  lamina_buffer_info_t buffer_info{.struct_size = offsetof(lamina_buffer_info_t, device_address)};
  buffer_info.device_address = 77;
  api().buffer_query(buffer.get(), &buffer_info);
  EXPECT_EQ(buffer_info.size, 100U);
  EXPECT_EQ(buffer_info.device_address, 77U);
}

TEST_F(R1Boundaries, ReservedWordsAreZero) {
  for (const lamina_request_t& request : request_per_heap(100)) {
    const lamina_block_t block = chain.allocate_block(request);
    EXPECT_EQ(block.placement | block.reserved[0], 0U);
    chain.free_block(block);
  }
  for (const lamina_heap_t& heap : chain.heaps()) {
    EXPECT_TRUE(heap.reserved0 == 0 && all_zero(heap.reserved)) << heap.name;
  }
  const lamina_statistics_t statistics = chain.statistics();
  EXPECT_TRUE(all_zero(statistics.device.reserved) && all_zero(statistics.host.reserved));
}

TEST_F(R1Boundaries, CapabilityTablesAreWhole) {
  expect_whole_tables<lamina_device_table_t, lamina_runtime_table_t, lamina_streams_table_t,
                      lamina_transfer_table_t, lamina_virtual_memory_table_t, lamina_pools_table_t,
                      lamina_walk_table_t, lamina_budget_table_t, lamina_findings_table_t,
                      lamina_sharing_table_t, lamina_peers_table_t>(chain);
}

TEST_F(R1Boundaries, TextIsCutToItsCapacity) {
  const Buffer buffer = chain.allocate({.size = 100});
  const std::string whole = chain.format_statistics();
  std::string text(16, '#');
  EXPECT_EQ(api().chain_format_statistics(chain.get(), text.data(), 4), whole.size());
  EXPECT_EQ(text, whole.substr(0, 3) + '\0' + std::string(12, '#'));
}

TEST_F(R1Boundaries, MalformedRequestsAreRefused) {
  const std::array<lamina_request_t, 5> requests = {{
      {.size = 100, .alignment = 3},
      {.size = 100, .alignment = 768},
      {.size = 100, .alignment = uint64_t{1} << 63},
      {.size = LAMINA_MAX_SIZE + 1},
      {.size = UINT64_MAX},
  }};
  floor().allow_only(0);
  for (const lamina_request_t& request : requests) {
    SCOPED_TRACE(concat(request.size, " bytes aligned to ", request.alignment));
    lamina_buffer_t* buffer = nullptr;
    EXPECT_NE(api().buffer_allocate(chain.get(), &request, LAMINA_HOST_STREAM, nullptr, &buffer),
              LAMINA_OK);
    EXPECT_STRNE(api().last_error(), "");
    EXPECT_EQ(buffer, nullptr);
    EXPECT_EQ(api().chain_query_compatibility(chain.get(), &request, nullptr), 0U);
  }
}

TEST_F(R2Capabilities, AnIdThatNobodyKnowsIsAbsent) {
  for (const char* id : {"lamina-cts.nobody", "", "lamina.", LAMINA_CAPABILITY_WALK ".v2"}) {
    EXPECT_EQ(api().chain_query_capability(chain.get(), id).table, nullptr) << id;
  }
}

TEST_F(R2Capabilities, LayersForwardIdsThatTheyDoNotKnow) {
  EXPECT_EQ(api().chain_query_capability(chain.get(), kLowestProbe).context, &floor());
}

TEST_F(R2Capabilities, IdsAreComparedAsText) {
  const std::string copy = LAMINA_CAPABILITY_TRANSFER;
  EXPECT_EQ(api().chain_query_capability(chain.get(), copy.c_str()).table != nullptr,
            static_cast<bool>(chain.capability<lamina_transfer_table_t>()));
}

TEST_F(R2Capabilities, TheDeviceDescribesItself) {
  const auto device = chain.capability<lamina_device_table_t>();
  if (!device) GTEST_SKIP() << "the chain does not offer " LAMINA_CAPABILITY_DEVICE;
  lamina_device_info_t info{};
  device->query_info(device.context, &info);
  EXPECT_GT(strnlen(info.name, sizeof(info.name)), 0U);
  EXPECT_LT(strnlen(info.name, sizeof(info.name)), sizeof(info.name));
  uint64_t free = 0;
  uint64_t total = 0;
  check(device->query_memory(device.context, &free, &total));
  EXPECT_GT(total, 0U);
  EXPECT_LE(free, total);
}

TEST_F(R3AnyOrder, TheLayersWorkWithNoProbeBetweenThem) {
  const Chain plain = Chain::create(subject().spec);
  churn(plain, LAMINA_HOST_STREAM, 1, 60);
  if (!plain.capability<lamina_streams_table_t>()) return;
  const Stream stream = plain.create_stream();
  churn(plain, stream.get(), 2, 60);
}

TEST_F(R3AnyOrder, TheLayersStackAgainOnTheLiveChain) {
  if (subject().layers.empty()) GTEST_SKIP() << "the chain has no layer";
  const Buffer older = chain.allocate({.size = 1000}, LAMINA_HOST_STREAM, pattern(1000).data());
  Chain taller = chain;
  for (const std::string& layer : subject().layers) taller = taller.extend(layer);
  churn(taller, LAMINA_HOST_STREAM, 3, 20);
  churn(chain, LAMINA_HOST_STREAM, 4, 20);
  taller.reset();
  EXPECT_TRUE(same_bytes(contents(older), pattern(1000)));
}

TEST_F(R3AnyOrder, TheLayersDoWithoutOptionalCapabilities) {
  if (subject().layers.empty()) GTEST_SKIP() << "the chain has no layer";
  assemble(subject().layers, "hide=true");
  for (int round = 0; round < 2; ++round) {
    const auto blocks = allocate_each({100, 100, 5000});
    EXPECT_TRUE(disjoint({blocks[0].span, blocks[1].span, blocks[2].span}));
    free_each(blocks);
  }
  EXPECT_TRUE(gives_everything_back());
}

}  // namespace
}  // namespace lamina::cts
