// The virtual memory capability, where HIP checks little and crashes on the rest.
#include <lamina_test/background.hpp>
#include <lamina_test/hip_fixture.hpp>

namespace lamina::test {
namespace {

class MappedPages : public HipTest {
 protected:
  static constexpr uint64_t kPage = 2 * kMiB;

  void SetUp() override {
    lamina_pages_t pages{};
    check(memory->query_pages(memory.context, 0, &pages));
    page =
        chain.allocate_block({.size = kPage, .flags = LAMINA_REQUEST_PAGE, .source = pages.source});
    check(memory->reserve(memory.context, 0, 3 * kPage, &range));
  }
  void TearDown() override {
    check(memory->release(memory.context, &range.span));
    chain.free_block(page);
    chain.reset();
    HipTest::TearDown();
  }

  // Maps the page `count` times over, from slot `first` on.
  void map(uint64_t first, uint32_t count) const {
    const std::vector<lamina_span_t> pages(count + 1, page.span);
    const lamina_span_t target = {range.span.handle, first * kPage, count * kPage};
    check(memory->map(memory.context, &target, pages.data(), count));
  }
  void unmap(uint64_t slot) const {
    const lamina_span_t target = {range.span.handle, slot * kPage, kPage};
    check(memory->unmap(memory.context, &target));
  }

  Chain chain = Chain::create("hip");
  Capability<lamina_virtual_memory_table_t> memory =
      chain.capability<lamina_virtual_memory_table_t>();
  lamina_block_t page{};
  lamina_block_t range{};
};

TEST_F(MappedPages, AnAliasIsNotUnmappedWhileItsPageIsBeingMappedElsewhere) {
  map(0, 1);
  // The map waits for the null stream, and so stops halfway.
  sim::Hold hold(hip, nullptr);
  Background mapping([&] { map(1, 1); });
  Background unmapping([&] { unmap(0); });
  EXPECT_EQ(hip.calls("hipMemUnmap"), 0U);
  hold.release();
  mapping.join();
  unmapping.join();
  unmap(1);
}

TEST_F(MappedPages, AMapThatFailedUnseenIsNotUnmapped) {
  for (const uint64_t nth : {1, 2, 3}) {
    hip.fail_call("hipMemMap", nth);
    expect_error(LAMINA_DEVICE_ERROR, "hipMemSetAccess", [&] { map(0, 3); });
    EXPECT_EQ(hip.calls("hipMemUnmap"), 2 * nth);
  }
}

TEST_F(MappedPages, ATargetOutsideItsRangeOrInUseIsRefused) {
  map(1, 1);
  expect_error(LAMINA_INVALID_ARGUMENT, "reserved range", [&] { map(3, 1); });
  expect_error(LAMINA_INVALID_ARGUMENT, "reserved range", [&] { map(2, 2); });
  expect_error(LAMINA_INVALID_ARGUMENT, "reserved range", [&] { map(0, 0); });
  expect_error(LAMINA_INVALID_ARGUMENT, "already mapped", [&] { map(1, 1); });
  expect_error(LAMINA_INVALID_ARGUMENT, "already mapped", [&] { map(0, 2); });
  EXPECT_EQ(hip.calls("hipMemMap"), 1);
  unmap(1);
}

using PagedArena = HipTest;

// Pages that went back during a capture would reach the device only at its end.
TEST_F(PagedArena, RunningOutDuringCaptureStrandsNoMemory) {
  hip.configure({.device_bytes = 256 * kMiB});
  for (const uint64_t taken : {128 * kMiB, 192 * kMiB}) {
    const Chain chain = Chain::create("hip+arena:mode=pages");
    const Buffer others = chain.driver().allocate({.size = taken});
    check(api().capture_begin(chain.get()));
    // With less taken, the request is for coarse pages; with more, for fine ones.
    EXPECT_THROW(chain.allocate({.size = 264 * kMiB - taken}), Error);
    for (const uint64_t size : {kKiB, 16 * kMiB, 256 * kMiB - taken}) {
      EXPECT_NO_THROW(chain.allocate({.size = size})) << size;
    }
    check(api().capture_end(chain.get()));
    chain.trim();
    EXPECT_EQ(chain.driver().statistics().device.held_bytes, taken);
  }
}

}  // namespace
}  // namespace lamina::test
