// R4: since all memory comes through `allocate`, each link's counts must match what the probes saw.
#include <algorithm>

#include "conformance.hpp"

namespace lamina::cts {
namespace {

class R4Statistics : public Conformance {
 protected:
  // Calls `expect` before, during and after a mix of allocations on every heap.
  void at_each_stage(const std::function<void()>& expect) {
    expect();
    std::vector<lamina_block_t> live = allocate_each({1, 1000, 4096, 70'000, kMiB + 1});
    for (const lamina_request_t& request : request_per_heap(3000)) {
      live.push_back(chain.allocate_block(request));
    }
    live.push_back(chain.allocate_block({.size = 5000, .flags = LAMINA_REQUEST_DEDICATED}));
    expect();
    free_each(allocate_each({4096, 4096, 300}));
    expect();
    free_each(allocate_each({4096}));
    free_each(live);
    expect();
    chain.trim();
    expect();
  }
};

void expect_counters(const lamina_counters_t& counters, const Tally& asked, const Tally& taken) {
  EXPECT_EQ(counters.live_bytes, asked.live_bytes);
  EXPECT_EQ(counters.allocations, asked.allocations);
  EXPECT_EQ(counters.frees, asked.frees);
  EXPECT_EQ(counters.hits + counters.misses, counters.allocations);
  EXPECT_GE(counters.held_bytes, counters.live_bytes);
  EXPECT_GE(counters.held_bytes, taken.live_bytes);
  EXPECT_GE(counters.peak_live_bytes, counters.live_bytes);
  EXPECT_GE(counters.peak_held_bytes, counters.held_bytes);
}

std::vector<lamina_extent_t> walk(const Capability<lamina_walk_table_t>& table) {
  std::vector<lamina_extent_t> extents;
  table->walk(
      table.context,
      [](void* user, const lamina_extent_t* extent) {
        static_cast<std::vector<lamina_extent_t>*>(user)->push_back(*extent);
      },
      &extents);
  return extents;
}

TEST_F(R4Statistics, MatchTheTrafficOfEachLink) {
  at_each_stage([&] {
    const Probe* beneath = nullptr;
    for (const Link& link : links) {
      SCOPED_TRACE(link.chain.info().spec);
      const lamina_statistics_t statistics = link.chain.statistics();
      expect_counters(statistics.device, link.above->device_tally(),
                      beneath != nullptr ? beneath->device_tally() : Tally{});
      expect_counters(statistics.host, link.above->host_tally(),
                      beneath != nullptr ? beneath->host_tally() : Tally{});
      beneath = link.above;
    }
  });
}

TEST_F(R4Statistics, NoLinkHoldsMoreThanTheDriver) {
  at_each_stage([&] {
    for (const Link& link : links) {
      EXPECT_LE(held_bytes(link.chain), held_bytes(driver())) << link.chain.info().spec;
    }
    EXPECT_GE(floor().live_bytes(), links.back().above->live_bytes());
  });
}

TEST_F(R4Statistics, PeaksAreKeptAndReset) {
  const auto kept = allocate_each({1000});
  chain.statistics(LAMINA_STATISTICS_RESET_PEAKS);
  free_each(allocate_each({20'000, 30'000}));
  free_each(allocate_each({40'000}));
  EXPECT_EQ(chain.statistics().device.peak_live_bytes, 51'000U);
  EXPECT_EQ(chain.statistics(LAMINA_STATISTICS_RESET_PEAKS).device.peak_live_bytes, 51'000U);
  EXPECT_EQ(chain.statistics().device.peak_live_bytes, 1000U);
  free_each(kept);

  chain.trim();
  chain.statistics(LAMINA_STATISTICS_RESET_PEAKS);
  const lamina_counters_t counters = links.back().chain.statistics().device;
  EXPECT_EQ(counters.peak_held_bytes, counters.held_bytes);
}

TEST_F(R4Statistics, TheTextNamesTheLinks) {
  const Buffer buffer = chain.allocate({.size = 3 * kKiB});
  const std::string text = chain.format_statistics();
  EXPECT_PRED_FORMAT2(testing::IsSubstring, driver().info().name, text);
  EXPECT_PRED_FORMAT2(testing::IsSubstring, format_size(3 * kKiB), text);
}

TEST_F(R4Statistics, AWalkAccountsForEveryByte) {
  // The links that do their own bookkeeping, rather than forward their upstream's.
  std::vector<Link> walkable;
  const void* previous = nullptr;
  for (const Link& link : links) {
    const auto table = link.chain.capability<lamina_walk_table_t>();
    if (table && table.context != previous) walkable.push_back(link);
    previous = table.context;
  }
  if (walkable.empty()) GTEST_SKIP() << "no link offers " LAMINA_CAPABILITY_WALK;

  at_each_stage([&] {
    for (const Link& link : walkable) {
      SCOPED_TRACE(link.chain.info().spec);
      const auto extents = walk(link.chain.capability<lamina_walk_table_t>());
      std::vector<lamina_span_t> spans;
      uint64_t total = 0;
      for (const lamina_extent_t& extent : extents) {
        EXPECT_TRUE(extent.state == LAMINA_EXTENT_LIVE || extent.state == LAMINA_EXTENT_FREE);
        spans.push_back(extent.span);
        total += extent.span.size;
      }
      EXPECT_TRUE(disjoint(spans));
      EXPECT_LE(total, held_bytes(link.chain));
      if (!floor().saw_pool()) {
        EXPECT_EQ(total, held_bytes(link.chain));
      }
      for (const Loan& loan : link.above->loans()) {
        const auto covers = [&](const lamina_extent_t& extent) {
          return extent.state == LAMINA_EXTENT_LIVE && extent.heap == loan.request.heap &&
                 contains(extent.span, loan.block.span);
        };
        EXPECT_TRUE(std::any_of(extents.begin(), extents.end(), covers))
            << "no live extent has the block of " << loan.request.size << " bytes";
      }
    }
  });
}

}  // namespace
}  // namespace lamina::cts
