// Which heap a request gets where several would do.
#include <unistd.h>

#include <lamina_test/failure.hpp>

namespace lamina::test {
namespace {

constexpr uint32_t kMappedIfCheap =
    LAMINA_USAGE_DEFAULT | LAMINA_USAGE_MAPPING | LAMINA_USAGE_MAPPING_OPTIONAL;

// The heap's name, and whether the buffer may be mapped.
std::pair<std::string, bool> outcome_of(const char* driver, uint32_t memory_type, uint32_t usage) {
  const Chain chain = Chain::create(driver);
  const lamina_request_t request{.size = kKiB, .memory_type = memory_type, .usage = usage};
  lamina_request_t resolved{};
  EXPECT_NE(api().chain_query_compatibility(chain.get(), &request, &resolved), 0U);
  return {chain.heaps().at(resolved.heap).name,
          has_all(chain.allocate(request).info().usage, LAMINA_USAGE_MAPPING)};
}

TEST(OptionalMapping, IsGivenOnlyWhereItCostsNothing) {
  using testing::Pair;
  constexpr uint32_t kBoth = LAMINA_MEMORY_DEVICE_LOCAL | LAMINA_MEMORY_HOST_VISIBLE;
  EXPECT_THAT(outcome_of("hip", 0, kMappedIfCheap), Pair("device_local", false));
  EXPECT_THAT(outcome_of("hip", 0, LAMINA_USAGE_MAPPING), Pair("managed", true));
  EXPECT_THAT(outcome_of("hip", kBoth, kMappedIfCheap), Pair("managed", true));
  EXPECT_THAT(outcome_of("hip", LAMINA_MEMORY_HOST_LOCAL, kMappedIfCheap),
              Pair("host_cached", true));
  EXPECT_TRUE(outcome_of("host", 0, kMappedIfCheap).second);
}

TEST(OptionalMapping, YieldsToExport) {
  const Buffer buffer = Chain::create("hip").allocate(
      {.size = kMiB, .usage = kMappedIfCheap | LAMINA_USAGE_SHARING_EXPORT});
  lamina_external_t external{};
  ASSERT_EQ(outcome(api().buffer_export(buffer.get(), LAMINA_EXTERNAL_FD, &external)), "ok");
  close(external.fd);
}

}  // namespace
}  // namespace lamina::test
