#include <lamina_test/layer_test.hpp>

namespace lamina::test {
namespace {

class Limit : public LayerTest {
 protected:
  struct Reading {
    uint64_t budget = 0;
    uint64_t used = 0;
  };

  Reading read() const {
    Reading reading;
    const auto budget = chain_.capability<lamina_budget_table_t>();
    budget->query(budget.context, &reading.budget, &reading.used);
    return reading;
  }
  void set(uint64_t bytes) const {
    const auto budget = chain_.capability<lamina_budget_table_t>();
    budget->set(budget.context, bytes);
  }
  uint64_t budget_of(const std::string& layer) {
    stack(layer);
    return read().budget;
  }
};

TEST_F(Limit, IsExactToTheByte) {
  stack("limit:10000");
  const lamina_block_t block = get(9999);
  EXPECT_EQ(try_cycle(2), LAMINA_OUT_OF_MEMORY);
  EXPECT_EQ(try_cycle(1), LAMINA_OK);
  EXPECT_EQ(read().used, 9999U);
  put(block);
  EXPECT_EQ(try_cycle(10000), LAMINA_OK);
  EXPECT_EQ(counters().peak_held_bytes, 10000U);
  EXPECT_EQ(counters().allocations, 3U);
  EXPECT_EQ(counters().live_bytes, 0U);
}

TEST_F(Limit, ReadsSizes) {
  EXPECT_EQ(budget_of("limit:20gib"), 20 * kGiB);
  EXPECT_EQ(budget_of("limit:size=1.5GiB"), 1536 * kMiB);
  EXPECT_EQ(budget_of("limit:1b"), 1U);
  EXPECT_EQ(budget_of("limit:0"), 0U);
  EXPECT_EQ(budget_of("limit"), UINT64_MAX);
}

TEST_F(Limit, ReadsSharesOfTheDevice) {
  SKIP_WITHOUT(lamina_device_table_t);
  const auto device = driver_.capability<lamina_device_table_t>();
  uint64_t free_bytes = 0;
  uint64_t total = 0;
  check(device->query_memory(device.context, &free_bytes, &total));
  EXPECT_EQ(budget_of("limit:80%"), (total * 8 + 5) / 10);
  EXPECT_EQ(budget_of("limit:0.8"), (total * 8 + 5) / 10);
  EXPECT_EQ(budget_of("limit:size=12.5 %"), (total + 4) / 8);
  EXPECT_EQ(budget_of("limit:.5"), (total + 1) / 2);
  EXPECT_EQ(budget_of("limit:1.0"), total);
}

TEST_F(Limit, ExplainsABadBudget) {
  EXPECT_THAT(refusal("limit:1"), HasSubstr("'100%' or '1b'"));
  for (const char* share : {"101%", "-5%", "%", "8x%", "nan%", "1.5", "2.0", "-0.5", "0.5.5"}) {
    EXPECT_THAT(refusal(concat("limit:", share)), HasSubstr("no share of the device")) << share;
  }
  for (const char* size : {"-1", "lots", "99999999tb"}) {
    EXPECT_THAT(refusal(concat("limit:", size)), HasSubstr(size));
  }
  spy_.hidden = {LAMINA_CAPABILITY_DEVICE};
  EXPECT_THAT(refusal("limit:50%"), HasSubstr("write a size"));
}

TEST_F(Limit, ChangesWhileRunning) {
  stack("limit:10000");
  const lamina_block_t block = get(8000);
  set(4000);
  EXPECT_EQ(try_cycle(1), LAMINA_OUT_OF_MEMORY);
  put(block);
  EXPECT_EQ(try_cycle(4001), LAMINA_OUT_OF_MEMORY);
  set(20000);
  EXPECT_EQ(try_cycle(20000), LAMINA_OK);
}

TEST_F(Limit, RefundsAFailedAllocation) {
  stack("limit:10000");
  spy_.on_call = [] { return LAMINA_OUT_OF_MEMORY; };
  EXPECT_EQ(try_cycle(8000), LAMINA_OUT_OF_MEMORY);
  EXPECT_EQ(read().used, 0U);
  EXPECT_EQ(counters().allocations, 0U);
}

TEST_F(Limit, AFreeThatIsRefusedBeneathRefundsNothing) {
  stack("caching+limit:10000");
  const lamina_block_t live = get(3000);
  const lamina_block_t freed = cycle({.size = 7000});
  EXPECT_EQ(api().block_free(chain_.get(), &freed, nullptr), LAMINA_INVALID_ARGUMENT);
  EXPECT_EQ(counters().live_bytes, 3000U);
  EXPECT_EQ(try_cycle(7001), LAMINA_OUT_OF_MEMORY);
  put(live);
}

TEST_F(Limit, HostMemoryAndImportsAreFree) {
  stack("limit:0");
  cycle({.size = 4096, .memory_type = LAMINA_MEMORY_HOST_LOCAL});
  EXPECT_EQ(chain_.statistics().host.peak_live_bytes, 4096U);

  const Buffer memory = driver_.allocate({.size = 4096});
  if ((driver_.heaps()[0].import_types & LAMINA_EXTERNAL_DEVICE_POINTER) == 0) return;
  const lamina_external_t external{.type = LAMINA_EXTERNAL_DEVICE_POINTER,
                                   .address = memory.info().device_address,
                                   .size = 4096};
  lamina_buffer_t* imported = nullptr;
  ASSERT_EQ(api().buffer_import(chain_.get(), nullptr, &external, nullptr, nullptr, &imported),
            LAMINA_OK);
  EXPECT_EQ(read().used, 0U);
  api().buffer_release(imported);
}

TEST_F(Limit, CountsPages) {
  SKIP_WITHOUT(lamina_virtual_memory_table_t);
  const lamina_request_t request = page_request();
  stack(concat("limit:", request.size));
  const lamina_block_t page = chain_.allocate_block(request);
  EXPECT_EQ(try_cycle(1), LAMINA_OUT_OF_MEMORY);
  put(page);
  EXPECT_EQ(read().used, 0U);
}

TEST_F(Limit, CountsBlocksOfAVendorsPool) {
  SKIP_WITHOUT(lamina_pools_table_t);
  stack("limit:10000+mempool");
  const Stream stream = driver_.create_stream();
  const lamina_block_t block = get(8000, stream.get());
  EXPECT_NE(spy_.allocations[0].request.source, nullptr);
  EXPECT_THROW(get(2001, stream.get()), Error);
  put(block, stream.get());
  EXPECT_EQ(read().used, 0U);
}

TEST_F(Limit, SeesEveryByteThatAnArenaTakes) {
  for (const char* mode : {"pages", "slabs"}) {
    stack(concat("limit:32mib+arena:mode=", mode));
    const lamina_block_t block = get(12 * kMiB);
    EXPECT_EQ(read().used, spy_.bytes) << mode;
    EXPECT_EQ(try_cycle(21 * kMiB), LAMINA_OUT_OF_MEMORY) << mode;
    put(block);
  }
  EXPECT_LE(spy_.peak_bytes, 32 * kMiB);
}

TEST_F(Limit, TheTighterOfTwoHolds) {
  for (const char* layers : {"limit:1000+limit:2000", "limit:2000+limit:1000"}) {
    stack(layers);
    EXPECT_EQ(try_cycle(1001), LAMINA_OUT_OF_MEMORY);
    EXPECT_EQ(try_cycle(1000), LAMINA_OK);
  }
}

TEST_F(Limit, RacingThreadsFillItExactly) {
  stack("limit:100000");
  spy_.on_call = [] {
    std::this_thread::yield();  // so that calls overlap beneath the layer
    return LAMINA_OK;
  };
  std::array<std::vector<lamina_block_t>, 4> won;
  std::vector<std::jthread> threads;
  threads.reserve(won.size());
  for (std::vector<lamina_block_t>& blocks : won) {
    threads.emplace_back([this, &blocks] {
      const lamina_request_t request{.size = 1000};
      for (int round = 0; round < 100; ++round) try_cycle(request.size);
      lamina_block_t block{};
      while (api().block_allocate(chain_.get(), &request, nullptr, &block) == LAMINA_OK) {
        blocks.push_back(block);
      }
    });
  }
  threads.clear();
  EXPECT_EQ(spy_.bytes, 100000U);
  EXPECT_EQ(spy_.peak_bytes, 100000U);
  for (const std::vector<lamina_block_t>& blocks : won) {
    for (const lamina_block_t& block : blocks) put(block);
  }
  EXPECT_EQ(read().used, 0U);
}

TEST_F(Limit, SurvivesRefusedBookkeeping) { survive_without_bookkeeping("limit:1mib"); }

}  // namespace
}  // namespace lamina::test
