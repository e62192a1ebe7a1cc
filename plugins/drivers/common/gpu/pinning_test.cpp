// Large pinned blocks on `cuda` over the simulator, whose fixture fails a test that leaks.
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include <lamina_test/hip_fixture.hpp>

namespace lamina::test {
namespace {

constexpr uint32_t kPinned = LAMINA_MEMORY_HOST_LOCAL | LAMINA_MEMORY_DEVICE_VISIBLE;
constexpr uint64_t kLarge = 24 * kMiB + 1;

class Pinning : public HipChainTest {
 protected:
  Chain chain = Chain::create(GetParam());

  void TearDown() override {
    chain.reset();
    // The simulated libcuda leaves HIP's last error set, which CUDA does not have.
    hip.take_last_error();
    HipChainTest::TearDown();
  }

  Buffer cached(uint64_t size) const {
    return chain.allocate({.size = size, .memory_type = kPinned | LAMINA_MEMORY_HOST_CACHED});
  }
  static void expect_shared_with_device(const Buffer& buffer) {
    buffer.fill(7);
    const auto* bytes = static_cast<const uint8_t*>(buffer.info().host_address);
    EXPECT_EQ(bytes[0], 7);
    EXPECT_EQ(bytes[buffer.size() - 1], 7);
  }
};

TEST_P(Pinning, OnlyALargeCachedBlockIsRegistered) {
  cached(kMiB);
  chain.allocate({.size = kLarge, .memory_type = kPinned});
  EXPECT_EQ(hip.calls("hipHostRegister"), 0U);
  EXPECT_EQ(hip.calls("hipHostMalloc"), 2U);
  expect_shared_with_device(cached(kLarge));
  EXPECT_EQ(hip.calls("hipHostRegister"), 1U);
  EXPECT_EQ(hip.calls("hipHostUnregister"), 1U);
  EXPECT_EQ(hip.calls("hipHostMalloc"), 2U);
}

TEST_P(Pinning, IfRegisteringFailsTheVendorAllocates) {
  hip.fail_call("hipHostRegister");
  expect_shared_with_device(cached(kLarge));
  EXPECT_EQ(hip.calls("hipHostMalloc"), 1U);
  EXPECT_EQ(hip.calls("hipHostFree"), 1U);
}

TEST_P(Pinning, AFreedBlockIsUnmapped) {
  void* address = cached(kLarge).info().host_address;
  EXPECT_NE(msync(address, 1, MS_ASYNC), 0);
}

TEST_P(Pinning, AForkDoesNotCopyIt) {
  const Buffer buffer = cached(kLarge);
  void* address = buffer.info().host_address;
  ASSERT_EQ(msync(address, 1, MS_ASYNC), 0);
  const pid_t child = fork();
  if (child == 0) _exit(msync(address, 1, MS_ASYNC) != 0 ? 0 : 1);
  int status = 1;
  ASSERT_EQ(waitpid(child, &status, 0), child);
  EXPECT_EQ(status, 0);
}

INSTANTIATE_TEST_SUITE_P(Drivers, Pinning, testing::Values("cuda"), spec_as_name);

}  // namespace
}  // namespace lamina::test
