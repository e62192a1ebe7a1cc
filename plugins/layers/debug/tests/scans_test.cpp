// `debug` on a driver that checks patterns on the device.
#include <lamina/scan.h>

#include <lamina/frameworks.hpp>

#include "fixture.hpp"

namespace lamina::test {
namespace {

class Scans : public Debug {
 protected:
  void SetUp() override {
    if (!scan_) GTEST_SKIP() << "the driver cannot scan";
  }

  // A GPU may load its fill kernel at first use, and wait for the device to do so.
  Stream warm_stream() {
    Stream stream = driver_.create_stream();
    const lamina_block_t block = driver_.allocate_block({.size = 4096});
    for (const uint64_t size : {1, 256, 1000}) {
      const lamina_span_t span = slice(block.span, size, size);
      check(transfer_->fill(transfer_.context, &span, 0, 1, stream.get()));
    }
    stream.synchronize();
    driver_.free_block(block);
    return stream;
  }

  Capability<lamina_scan_table_t> scan_{
      api().chain_query_capability(driver_.get(), LAMINA_CAPABILITY_SCAN)};
};

TEST_F(Scans, FindTheFirstChangedByteAtAnyAlignment) {
  lamina_scanner_t* scanner = nullptr;
  lamina_scan_result_t* result = nullptr;
  check(scan_->create_scanner(scan_.context, 1, &scanner, &result));
  const lamina_block_t block = driver_.allocate_block({.size = 10 * kMiB});
  const auto fill = [&](const lamina_span_t& span, uint8_t byte) {
    check(transfer_->fill(transfer_.context, &span, byte, 1, LAMINA_HOST_STREAM));
  };
  fill(block.span, 0x11);
  for (const auto& [start, size] : std::vector<std::pair<uint64_t, uint64_t>>{
           {0, 1}, {3, 5}, {15, 2}, {16, 16}, {1, 47}, {1001, 256}, {7, 9 * kMiB + 4}}) {
    const lamina_span_t span = slice(block.span, start, size);
    const std::array<lamina_pattern_t, 3> patterns = {{{{}, 1}, {span, 0xAB}, {span, 0}}};
    const auto first_changes = [&] {
      check(scan_->scan(scanner, patterns.data(), 3, result, LAMINA_HOST_STREAM));
      return std::vector(result->offsets, result->offsets + 3);
    };
    fill(span, 0xAB);
    EXPECT_THAT(first_changes(), ElementsAre(LAMINA_SCAN_UNCHANGED, LAMINA_SCAN_UNCHANGED, 0));
    for (const uint64_t offset : {size - 1, size * 3 / 4, size / 2, size / 5, uint64_t{0}}) {
      fill(slice(span, offset, 1), 0x11);
      EXPECT_EQ(first_changes()[1], offset) << size << " bytes from " << start;
    }
    fill(span, 0x11);
  }
  const std::array<lamina_pattern_t, LAMINA_SCAN_MAX_PATTERNS + 1> too_many{};
  EXPECT_EQ(scan_->scan(scanner, too_many.data(), too_many.size(), result, LAMINA_HOST_STREAM),
            LAMINA_INVALID_ARGUMENT);
  scan_->destroy_scanner(scanner);
  driver_.free_block(block);
}

TEST_F(Scans, LetMemoryBeReusedBeforeTheStreamHasRunAndStillFindEachWrite) {
  start("arena+debug:quarantine=8kib,backlog=0");
  const Stream stream = warm_stream();
  cycle({.size = 1000}, stream.get());
  stream.synchronize();

  Stall stall(stream.get());
  const lamina_block_t overrun = get(1000, stream.get());
  poke(overrun, 1003, stream.get());
  put(overrun, stream.get());
  poke(cycle({.size = 1000}, stream.get()), 77, stream.get());
  std::set<uint64_t> addresses;
  for (int count = 0; count < 10; ++count) {
    addresses.insert(cycle({.size = 1000}, stream.get()).device_address);
  }
  EXPECT_FALSE(stall.expired());
  EXPECT_TRUE(addresses.contains(overrun.device_address));
  EXPECT_THAT(take(), IsEmpty());
  EXPECT_EQ(spy_.reads, 0U);

  stall.release();
  chain_.trim();
  EXPECT_THAT(take(), ElementsAre(Seen{LAMINA_FINDING_OVERRUN, 2, 1003},
                                  Seen{LAMINA_FINDING_WRITE_AFTER_FREE, 3, 77}));
}

TEST_F(Scans, KeepTheirBlocksRecordWhileOthersAreForgotten) {
  start("arena+debug:quarantine=0,fill=false,frames=0");
  const Stream stream = warm_stream();
  // These pass through unscanned, and their frees collect no scan.
  std::vector<lamina_block_t> others(4200);
  for (lamina_block_t& other : others) other = chain_.allocate_block({.size = 1, .flags = 0x4000});
  const lamina_block_t block = get(1000, stream.get());
  poke(block, -2, stream.get());
  Stall stall(stream.get());
  put(block, stream.get());
  stall.release();
  for (const lamina_block_t& other : others) put(other);
  EXPECT_THAT(check_now(), ElementsAre(Seen{LAMINA_FINDING_UNDERRUN, 4201, -2}));
}

TEST_F(Scans, OutliveTheStreamThatFreedTheBlock) {
  start("debug:quarantine=4kib");
  lamina_block_t block{};
  {
    const Stream stream = driver_.create_stream();
    block = cycle({.size = 1000}, stream.get());
  }
  poke(block, 5);
  cycle({.size = 1000});
  EXPECT_THAT(take(), ElementsAre(Seen{LAMINA_FINDING_WRITE_AFTER_FREE, 1, 5}));
}

TEST_F(Debug, PaddingKeepsTheFrameworksAlignment) {
  SKIP_WITHOUT(lamina_virtual_memory_table_t);
  start("arena:mode=pages+debug");
  std::array<lamina_block_t, 8> blocks{};
  for (size_t index = 0; index < blocks.size(); ++index) {
    check(allocate_for_framework(chain_.get(), 512 * index + 512 - index % 2, nullptr,
                                 blocks[index]));
  }
  EXPECT_EQ(counters().allocations, blocks.size());
  for (const lamina_block_t& block : blocks) put(block);
}

}  // namespace
}  // namespace lamina::test
