#include <gtest/gtest.h>

#include <lamina/address_table.hpp>
#include <lamina_test/background.hpp>
#include <lamina_test/counting_allocator.hpp>
#include <random>

namespace lamina::test {
namespace {

// The value of the block around `address`, or 0.
uint64_t value_around(AddressTable<uint64_t>& table, uint64_t address) {
  uint64_t found = 0;
  table.find_containing(address, [&](uint64_t value) { found = value; });
  return found;
}

TEST(AddressTable, AgreesWithAnOrderedMap) {
  AddressTable<uint64_t> table;
  std::map<uint64_t, uint64_t> ends;  // by start
  std::mt19937_64 random(1);
  for (int step = 0; step < 20'000; ++step) {
    const uint64_t start = (1 + random() % 3000) * 100;
    if (ends.erase(start) != 0) {
      ASSERT_EQ(table.take(start), start);
    } else {
      ASSERT_EQ(table.take(start), std::nullopt);
      ends[start] = start + 1 + random() % 100;
      table.insert(start, ends[start] - start, start);
    }
    // Not at first, so that the index is built from a full table, and then kept up.
    if (step < 5000 || step % 8 != 0) continue;
    const uint64_t address = random() % 310'000;
    const auto around = ends.find(address / 100 * 100);
    const bool inside = around != ends.end() && address < around->second;
    ASSERT_EQ(value_around(table, address), inside ? around->first : 0) << address;
  }
  size_t count = 0;
  table.for_each([&](uint64_t start) { count += ends.count(start); });
  EXPECT_EQ(count, ends.size());
}

TEST(AddressTable, LosesNothingWithoutMemoryAndDestroysWhatIsLeft) {
  CountingAllocator bookkeeping;
  const auto token = std::make_shared<int>();
  {
    AddressTable<std::shared_ptr<int>> table(bookkeeping.get());
    std::shared_ptr<int> value = token;
    bookkeeping.refuse_all(true);
    EXPECT_THROW(table.insert(4096, 16, std::move(value)), std::bad_alloc);
    EXPECT_EQ(token.use_count(), 2);
    bookkeeping.refuse_all(false);

    const auto is_inside = [&](uint64_t at) { return table.find_containing(at, [](auto&) {}); };
    table.insert(4096, 16, token);
    EXPECT_TRUE(is_inside(4100));
    table.take(4096);
    bookkeeping.refuse_all(true);  // the entry is reused, but the index cannot take it
    table.insert(4096, 16, token);
    bookkeeping.refuse_all(false);
    EXPECT_TRUE(is_inside(4100));
  }
  EXPECT_EQ(token.use_count(), 1);
  EXPECT_EQ(bookkeeping.live_bytes(), 0U);
}

TEST(SpinLock, ExcludesAndLetsEveryBlockedThreadIn) {
  SpinLock lock;
  int count = 0;
  const auto add = [&] {
    for (int turn = 0; turn < 10'000; ++turn) {
      const std::lock_guard held(lock);
      ++count;
    }
  };
  {
    lock.lock();
    const Background first(add);
    const Background second(add);
    EXPECT_EQ(count, 0);
    lock.unlock();
    add();
  }
  EXPECT_EQ(count, 30'000);
}

}  // namespace
}  // namespace lamina::test
