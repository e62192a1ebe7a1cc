#include <dlfcn.h>
#include <gtest/gtest.h>

#include <lamina/host.hpp>
#include <lamina_test/layers.hpp>

#include "long_table.h"

namespace lamina {
namespace {

uint64_t requests_seen(const Chain& chain) {
  const Capability<census_table_t> census(
      api().chain_query_capability(chain.get(), CENSUS_CAPABILITY));
  if (!census) throw Error(LAMINA_NOT_FOUND, chain.info().spec, " hides " CENSUS_CAPABILITY);
  return census->requests();
}

TEST(CrossLibrary, ShortAndLongTablesWorkRightBeneathEveryLayer) {
  for (const char* layer : test::kLayers) {
    for (const char* beneath : {"host+long-table+short-table+", "host+short-table+long-table+"}) {
      const Chain chain = Chain::create(concat(beneath, layer));
      SCOPED_TRACE(chain.info().spec);
      const uint64_t before = requests_seen(chain);
      chain.allocate({.size = 1000}).fill(1);
      EXPECT_GT(requests_seen(chain), before);
      EXPECT_EQ(chain.heaps().size(), chain.driver().heaps().size());
      chain.trim();
      EXPECT_EQ(chain.driver().statistics().device.held_bytes, 0U);
    }
  }
}

TEST(CrossLibrary, OnePluginFromTwoPathsIsTwoLayers) {
  const Chain chain = Chain::create("host+\"" LIMIT "\":1mib+\"" LIMIT_COPY "\":2mib");
  const auto outer = chain.capability<lamina_budget_table_t>();
  const auto inner = chain.upstream().capability<lamina_budget_table_t>();
  ASSERT_NE(outer.table, inner.table) << "the copy was not loaded as a library of its own";

  const Buffer buffer = chain.allocate({.size = 4096});
  const Buffer beneath = chain.upstream().allocate({.size = 8192});
  uint64_t budget = 0;
  uint64_t used = 0;
  outer->query(outer.context, &budget, &used);
  EXPECT_EQ(std::pair(budget, used), std::pair(2 * kMiB, 4 * kKiB));
  inner->query(inner.context, &budget, &used);
  EXPECT_EQ(std::pair(budget, used), std::pair(kMiB, 12 * kKiB));
}

TEST(CrossLibrary, APluginLoadsInTheFirstReleaseUnlessItUsesSomethingNew) {
  const auto accepts = [](const char* path, size_t table_size) {
    void* library = dlopen(path, RTLD_NOW);
    auto entry = reinterpret_cast<lamina_plugin_entry_fn>(dlsym(library, "lamina_plugin_entry"));
    lamina_api_t older = api();
    older.struct_size = table_size;
    const bool accepted = entry(&older) != nullptr;
    entry(&api());  // it keeps the last table that it was given
    return accepted;
  };
  constexpr size_t kFirstRelease = offsetof(lamina_api_t, library_bind) + sizeof(void*);
  EXPECT_TRUE(accepts(LIMIT, kFirstRelease));
  EXPECT_FALSE(accepts(LIMIT, kFirstRelease - sizeof(void*)));
  EXPECT_FALSE(accepts(DEBUG_LAYER, kFirstRelease));
  EXPECT_TRUE(accepts(DEBUG_LAYER, sizeof(lamina_api_t)));
}

TEST(CrossLibrary, TheLayerInCAlignsBlocksAndChecksItsOption) {
  const Chain chain = Chain::create("host+arena+align:64kib");
  const Buffer first = chain.allocate({.size = 1});
  const Buffer second = chain.allocate({.size = 1});
  EXPECT_EQ((first.info().device_address | second.info().device_address) % (64 * kKiB), 0U);
  for (const char* spec : {"host+align:3", "host+align:0", "host+align:many"}) {
    EXPECT_THROW(Chain::create(spec), Error) << spec;
  }
}

}  // namespace
}  // namespace lamina
