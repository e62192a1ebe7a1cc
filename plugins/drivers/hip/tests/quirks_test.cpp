// The workarounds of quirks.hpp, and devices that report less memory than they can allocate.
#include <lamina/sharing.hpp>
#include <lamina_test/hip_fixture.hpp>

namespace lamina::test {
namespace {

class Quirks : public HipTest {
 protected:
  static uint64_t held(const Chain& chain) { return chain.driver().statistics().device.held_bytes; }

  // For a block that did not ask to be exportable.
  static void export_and_free(const Chain& chain, uint64_t size) {
    Shared::of(chain, chain.allocate({.size = size}).info().span);
  }
};

TEST_F(Quirks, RangesAreKeptAndReusedOnEveryVersion) {
  for (const int version :
       {sim::kRocm642, sim::kRocm72, sim::kRocm721, sim::kRocm711, sim::kRocm10}) {
    SCOPED_TRACE(version);
    act_as(version);
    for (int round = 0; round < 10; ++round) {
      Chain::create("hip").allocate({.size = kMiB, .export_type = LAMINA_EXTERNAL_FD});
    }
    EXPECT_EQ(hip.calls("hipMemAddressFree"), 0);
    EXPECT_LE(hip.calls("hipMemAddressReserve"), 1);
    EXPECT_EQ(hip.used_bytes(), 0);
  }
}

TEST_F(Quirks, On64AnImportedPageGoesBackToTheDevice) {
  act_as(sim::kRocm642);
  const Chain chain = Chain::create("hip");
  {
    const Buffer buffer = chain.allocate({.size = kMiB, .export_type = LAMINA_EXTERNAL_FD});
    buffer.fill(4);
    EXPECT_TRUE(holds(Shared::of(buffer).import_into(chain), 4));
  }
  EXPECT_EQ(hip.used_bytes(), 0);
}

TEST_F(Quirks, On7AnExportableBufferWithAnIpcHandleIsClearedAndServesOnlyItsLike) {
  for (const int version : {sim::kRocm642, sim::kRocm721}) {
    act_as(version);
    const Chain chain = Chain::create("hip");
    const lamina_request_t request = {.size = 4 * kMiB, .export_type = LAMINA_EXTERNAL_IPC_HANDLE};
    chain.allocate(request);
    EXPECT_EQ(held(chain), 0) << "it never had a handle";
    for (int round = 0; round < 3; ++round) {
      const Buffer buffer = chain.allocate(request);
      EXPECT_TRUE(holds(buffer, 0));
      buffer.fill(7);
      Shared::of(buffer);
    }
    chain.trim();
    const uint64_t kept = version == sim::kRocm721 ? request.size : 0;
    EXPECT_EQ(hip.used_bytes(), kept);
    EXPECT_EQ(held(chain), kept);
    const Buffer ordinary = chain.allocate({.size = request.size});
    EXPECT_EQ(held(chain), kept + request.size);
  }
}

TEST_F(Quirks, On7AnOrdinaryBlockWithAnIpcHandleServesLaterRequests) {
  act_as(sim::kRocm721);
  const Chain chain = Chain::create("hip");
  for (int round = 0; round < 5; ++round) export_and_free(chain, 600 * kMiB);
  EXPECT_EQ(hip.calls("hipMalloc"), 1);
  EXPECT_EQ(held(chain), 600 * kMiB);

  const Buffer small = chain.allocate({.size = 200 * kMiB});
  EXPECT_EQ(held(chain), 800 * kMiB) << "a small request leaves it while the device has room";
  const Buffer last = chain.allocate({.size = 250 * kMiB});
  last.fill(1);
  EXPECT_EQ(held(chain), 800 * kMiB);
  EXPECT_EQ(hip.used_bytes(), 800 * kMiB);
}

TEST_F(Quirks, TheDriverSaysWhatAVersionMustDoWithout) {
  const auto notes_on = [&](int version) {
    act_as(version);
    return std::string(Chain::create("hip").info().fallbacks);
  };
  EXPECT_THAT(notes_on(sim::kRocm640), testing::HasSubstr("before ROCm 6.4.2"));
  EXPECT_EQ(notes_on(sim::kRocm642), "");
  EXPECT_THAT(notes_on(sim::kRocm721), testing::HasSubstr("kept for reuse"));
}

using Apu = HipTest;

TEST_F(Apu, TheRuntimeDecidesWhatFits) {
  for (const char* spec : {"hip", "hip+arena", "hip+arena:mode=pages", "hip+mempool"}) {
    SCOPED_TRACE(spec);
    hip.configure({.device_bytes = kDeviceBytes, .carve_out_bytes = 64 * kMiB});
    const Chain chain = Chain::create(spec);
    const Buffer large = chain.allocate({.size = 600 * kMiB});
    EXPECT_GE(hip.used_bytes(), large.size());
    expect_error(LAMINA_OUT_OF_MEMORY, "", [&] { chain.allocate({.size = 600 * kMiB}); });
  }
}

}  // namespace
}  // namespace lamina::test
