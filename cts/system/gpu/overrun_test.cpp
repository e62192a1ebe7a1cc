// `debug` catches a real kernel that writes one word too many.
#include <cstdio>
#include <cstdlib>

#include "card.hpp"

namespace lamina::test {
namespace {

constexpr uint64_t kSize = 4096;

using Overrun = Card;

TEST_F(Overrun, DamagesTheGuardBytes) {
  for (const char* spec : {"cuda+debug", "cuda+arena+debug", "cuda+mempool+caching+debug"}) {
    SCOPED_TRACE(spec);
    std::vector<lamina_finding_t> found;
    const Chain chain = Chain::create(spec);
    const auto findings = chain.capability<lamina_findings_table_t>();
    findings->set_handler(
        findings.context,
        [](void* user, const lamina_finding_t* finding) {
          static_cast<std::vector<lamina_finding_t>*>(user)->push_back(*finding);
        },
        &found);
    const Stream stream = chain.create_stream();
    const lamina_block_t block = chain.allocate_block({.size = kSize}, stream.get());

    paint(block.device_address, kSize, 1, static_cast<CUstream>(stream.native()));
    findings->check(findings.context);
    EXPECT_TRUE(found.empty());

    paint(block.device_address, kSize + 4, 1, static_cast<CUstream>(stream.native()));
    chain.free_block(block, stream.get());
    findings->check(findings.context);
    ASSERT_EQ(found.size(), 1U);
    EXPECT_EQ(found[0].kind, LAMINA_FINDING_OVERRUN);
    EXPECT_EQ(found[0].device_address, block.device_address);
    EXPECT_EQ(found[0].offset, static_cast<int64_t>(kSize));
  }
}

// A fault ends the context, so it happens in a process of its own.
TEST_F(Overrun, FaultsOnTheGuardPage) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  const auto overrun = [this] {
    const Chain chain = Chain::create("cuda+debug:guard_page=true");
    const lamina_block_t block = chain.allocate_block({.size = kSize});
    paint(block.device_address, kSize, 1, nullptr);
    const CUresult within = CU(cuCtxSynchronize)();
    paint(block.device_address, kSize + 4, 1, nullptr);
    const CUresult beyond = CU(cuCtxSynchronize)();
    std::fprintf(stderr, "within %d, beyond %d\n", within, beyond);
    std::_Exit(0);
  };
  EXPECT_EXIT(overrun(), testing::ExitedWithCode(0),
              concat("within 0, beyond ", static_cast<int>(CUDA_ERROR_ILLEGAL_ADDRESS)));
}

}  // namespace
}  // namespace lamina::test
