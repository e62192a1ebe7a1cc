// The choice ahead, on a job that allocates as training does.
#include "forecast.hpp"

#include "fixture.hpp"
#include "range_max.hpp"

namespace lamina::test {
namespace {

using testing::ElementsAre;
using testing::IsEmpty;

class SpillAhead : public SpillTest {
 protected:
  struct Step {
    std::vector<size_t> spilled_layers;  // whose saved block was spilled
    uint64_t spilled_temporaries = 0;
    uint64_t refusals = 0;  // blocks that were spilled only after the device had run out
  };

  // Each layer saves one block until the backward pass, and uses another of that size in both.
  // So the peak is one block more than there are layers.
  Step step(size_t layers = 10, uint64_t size = kMiB) {
    Step seen;
    const auto allocate = [&] {
      const lamina_block_t block = get(size);
      seen.refusals += (block.flags & LAMINA_REQUEST_SPILL) != 0 ? 1 : 0;
      return block;
    };
    const auto finish_with = [&](const lamina_block_t& temporary) {
      seen.spilled_temporaries += is_spilled(temporary) ? 1 : 0;
      put(temporary);
    };
    std::vector<lamina_block_t> saved;
    for (size_t layer = 0; layer < layers; ++layer) {
      const lamina_block_t temporary = allocate();
      if (is_spilled(saved.emplace_back(allocate()))) seen.spilled_layers.push_back(layer);
      finish_with(temporary);
    }
    for (; !saved.empty(); saved.pop_back()) {
      const lamina_block_t temporary = allocate();
      put(saved.back());
      finish_with(temporary);
    }
    return seen;
  }
  void warm_up(size_t layers = 10) {
    for (int round = 0; round < 4; ++round) step(layers);
  }
  static void expect_first_three_layers(const Step& seen) {
    EXPECT_THAT(seen.spilled_layers, ElementsAre(0, 1, 2));
    EXPECT_EQ(seen.spilled_temporaries, 0U);
    EXPECT_EQ(seen.refusals, 0U);
  }
  static void expect_all_on_device(const Step& seen) {
    EXPECT_THAT(seen.spilled_layers, IsEmpty());
    EXPECT_EQ(seen.spilled_temporaries, 0U);
  }
};

TEST_F(SpillAhead, AfterTwoStepsTheFirstLayersSpillAndNoMoreThanIsNeeded) {
  for (const char* layers : {"limit:8mib+spill", "spill+limit:8mib"}) {
    SCOPED_TRACE(layers);
    stack(layers);
    EXPECT_THAT(step().spilled_layers, ElementsAre(7, 8, 9));
    EXPECT_THAT(step().spilled_layers, testing::Each(testing::Ge(7U)));
    for (int round = 0; round < 3; ++round) expect_first_three_layers(step());
    EXPECT_GE(spilled().allocations_ahead, 9U);
  }
}

TEST_F(SpillAhead, AWarmStepPinsNothing) {
  stack("limit:8mib+spill");
  warm_up();
  const uint64_t chunks = driver_.statistics().host.allocations;
  warm_up();
  EXPECT_EQ(driver_.statistics().host.allocations, chunks);
}

TEST_F(SpillAhead, ASingleOversizedStepLeavesNoTrace) {
  stack("limit:8mib+spill");
  for (int incident = 0; incident < 3; ++incident) {
    EXPECT_THAT(step(12).spilled_layers, testing::Not(IsEmpty()));
    for (int round = 0; round < 3; ++round) expect_all_on_device(step(6));
  }
  chain_.reset();
  stack("limit:8mib+spill");
  step(12);
  step(6);
  EXPECT_EQ(pinned_bytes(), 0U);
}

TEST_F(SpillAhead, EachShapeHasItsOwnPlan) {
  stack("limit:8mib+spill");
  for (int round = 0; round < 6; ++round) {
    const Step large = step();
    if (round >= 3) expect_first_three_layers(large);
    expect_all_on_device(step(10, kMiB / 2));
  }
}

TEST_F(SpillAhead, WhenOtherMemoryIsFreedTheVeryNextStepIsOnTheDevice) {
  stack("limit:12mib+spill");
  const lamina_block_t ballast = get(4 * kMiB);
  warm_up();
  expect_first_three_layers(step());
  put(ballast);
  expect_all_on_device(step());
  warm_up();
  EXPECT_EQ(pinned_bytes(), 0U);
}

TEST_F(SpillAhead, FollowsABudgetThatChanges) {
  for (const char* layers : {"limit:8mib+spill", "spill+limit:8mib"}) {
    SCOPED_TRACE(layers);
    stack(layers);
    warm_up();
    set_budget(11 * kMiB);
    expect_all_on_device(step());
    set_budget(9 * kMiB);
    warm_up();
    EXPECT_THAT(step().spilled_layers, ElementsAre(0, 1));
  }
}

TEST_F(SpillAhead, FollowsABudgetBeneathALooserOne) {
  stack("limit:8mib+limit+spill");
  warm_up();
  const auto tighter = chain_.upstream().upstream().capability<lamina_budget_table_t>();
  tighter->set(tighter.context, 9 * kMiB);
  EXPECT_THAT(step().spilled_layers, ElementsAre(0, 1));
}

TEST_F(SpillAhead, AtTheCapAChosenBlockStaysOnTheDevice) {
  stack("limit:8mib+spill");
  warm_up();
  chain_.trim();
  const auto spill = chain_.capability<lamina_spill_table_t>();
  spill->set_max(spill.context, 0);
  expect_all_on_device(step(6));
}

TEST_F(SpillAhead, NotDuringCapture) {
  stack("limit:8mib+spill");
  warm_up();
  check(api().capture_begin(chain_.get()));
  const Step captured = step(3);
  check(api().capture_end(chain_.get()));
  expect_all_on_device(captured);
}

TEST_F(SpillAhead, NotForAGraphsPoolOrACacheAbove) {
  for (const char* keeper : {"arena:hold=true,split=none", "caching"}) {
    SCOPED_TRACE(keeper);
    stack("limit:16mib+spill");
    for (int round = 0; round < 4; ++round) step(10, 2 * kMiB);
    const Chain stacked = chain_.extend(keeper);
    const uint64_t before = spilled().allocations;
    const Buffer temporary = stacked.allocate({.size = 2 * kMiB});
    const Buffer saved = stacked.allocate({.size = 2 * kMiB});
    EXPECT_EQ(spilled().allocations, before);
  }
}

TEST_F(SpillAhead, AfterALongCalmItStartsAfresh) {
  stack("limit:8mib+arena:mode=slabs+spill");
  warm_up();
  for (uint64_t call = 0; call < spill::Forecast::kHorizon + 100; ++call) cycle({.size = 256});
  EXPECT_EQ(pinned_bytes(), 0U);
  EXPECT_THAT(step().spilled_layers, testing::Not(testing::Contains(0)));
}

TEST_F(SpillAhead, OutlastsItsLog) {
  stack("limit:16mib+arena:mode=slabs+spill");
  for (uint64_t calls = 0; calls < 3 * spill::Forecast::kHorizon; calls += 30) step(10, 2 * kMiB);
  expect_first_three_layers(step(10, 2 * kMiB));
}

TEST_F(SpillAhead, ALackOfBookkeepingForThePlanFailsNoRequest) {
  stack("limit:8mib+spill");
  warm_up();
  const lamina_block_t kept = get(kMiB);
  bookkeeping_.refuse_all(true);
  EXPECT_EQ(try_cycle(kMiB), LAMINA_OK);
  bookkeeping_.refuse_all(false);
  put(kept);
  warm_up();
  expect_first_three_layers(step());
}

TEST(RangeMax, AgreesWithAPlainArray) {
  std::mt19937 random(1);
  for (const size_t count : {1, 2, 7, 64, 100}) {
    std::vector<int64_t> plain(count);
    for (int64_t& value : plain) value = static_cast<int64_t>(random() % 1000);
    spill::RangeMax tree(plain, &kMallocMemory);
    for (int round = 0; round < 200; ++round) {
      const size_t first = random() % count;
      const std::span stretch = std::span(plain).subspan(first, 1 + random() % (count - first));
      const size_t last = first + stretch.size();
      ASSERT_EQ(tree.largest(first, last), *std::max_element(stretch.begin(), stretch.end()));
      const int64_t amount = static_cast<int64_t>(random() % 200) - 150;
      tree.add(first, last, amount);
      for (int64_t& value : stretch) value += amount;
    }
  }
}

}  // namespace
}  // namespace lamina::test
