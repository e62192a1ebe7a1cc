// The base of tests that run a chain beside a host that calls HIP itself. They use nothing of the
// simulator's, so they run on AMD's runtime too. They need two devices of 4 GiB to themselves.
#pragma once

#include <lamina_test/eventually.hpp>
#include <lamina_test/hip_fixture.hpp>

namespace lamina::test {

class Scene : public testing::TestWithParam<const char*> {
 protected:
  // For the runtime's rounding and its own small allocations.
  static constexpr int64_t kSlack = 8 * kMiB;

  void SetUp() override {
    // A runtime takes memory for a stream's queue when work first reaches it.
    for (lamina_stream_t* each : {LAMINA_HOST_STREAM, stream.get()}) {
      chain.driver().allocate({.size = 4 * kKiB}, each).fill(0, each);
    }
    chain.synchronize();
    // HIP's own thread may not yet have released all that the previous test used. It also runs
    // host functions, so waiting for them lets it catch up. The first may overtake the release.
    for (int round = 0; round < 2; ++round) {
      sim::Hold(hip, stream.native()).release();
      hip.synchronize(stream.native());
    }
    free_at_start_ = hip.reported_free_bytes();
  }
  void TearDown() override { EXPECT_EQ(hip.take_last_error(), sim::hipSuccess); }

  // By the device's own count.
  int64_t lost_bytes() const {
    return static_cast<int64_t>(free_at_start_ - hip.reported_free_bytes());
  }
  void expect_trim_leaves_at_most(int64_t bytes) const {
    chain.synchronize();
    chain.trim();
    const auto held = static_cast<int64_t>(chain.driver().statistics().device.held_bytes);
    EXPECT_LE(held, bytes);
    // HIP keeps freed memory until its own thread has retired the commands that used it.
    EXPECT_TRUE(eventually([&] { return std::abs(lost_bytes() - held) <= kSlack; }))
        << "the device has lost " << lost_bytes() << " bytes, and the driver holds " << held;
  }

  sim::NativeOn<sim::Library> hip;
  Chain chain = Chain::create(GetParam());
  Stream stream = chain.create_stream();

 private:
  uint64_t free_at_start_ = 0;
};

inline auto scene_chains() {
  return testing::Values("hip", "hip+arena", "hip+arena:mode=pages", "hip+mempool", "hip+caching",
                         "hip+debug:guard_page=true");
}

}  // namespace lamina::test
