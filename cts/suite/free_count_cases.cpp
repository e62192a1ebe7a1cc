// R4: the bytes that a driver says it holds are those that the device itself has lost.
#include <lamina/sharing.hpp>
#include <lamina_test/eventually.hpp>

#include "conformance.hpp"

namespace lamina::cts {
namespace {

// Vendors round up to 2 MiB, which held bytes do not count. This leaves room for a layer's guards.
constexpr uint64_t kBlock = 12 * kMiB - 256 * kKiB;
// For the vendor's rounding and its own small allocations. It is less than one block.
constexpr int64_t kSlack = 8 * kMiB;
constexpr int kRounds = 4;

class R4FreeCount : public WithTransfer {
 protected:
  void SetUp() override {
    if (!subject().exclusive) GTEST_SKIP() << "give --exclusive if nothing else uses the device";
    WithTransfer::SetUp();
    if (IsSkipped()) return;
    device = driver().capability<lamina_device_table_t>();
    if (!device) GTEST_SKIP() << "the driver does not offer " LAMINA_CAPABILITY_DEVICE;

    // A runtime takes memory for a stream's queue when work first reaches it.
    stream = any_stream();
    for (lamina_stream_t* each : {LAMINA_HOST_STREAM, stream.get()}) {
      driver().allocate({.size = 4 * kKiB}, each).fill(0, each);
    }
    chain.synchronize();
    free_at_start = free_bytes();
    held_at_start = driver_held_bytes();
  }

  void TearDown() override {
    stream = {};
    WithTransfer::TearDown();
  }

  int64_t free_bytes() const {
    uint64_t free = 0;
    uint64_t total = 0;
    check(device->query_memory(device.context, &free, &total));
    return static_cast<int64_t>(free);
  }
  int64_t driver_held_bytes() const {
    return static_cast<int64_t>(driver().statistics().device.held_bytes);
  }

  void expect_agreement(const std::string& step) const {
    chain.synchronize();
    const auto lost = [&] { return free_at_start - free_bytes(); };
    const int64_t held = driver_held_bytes() - held_at_start;
    // A runtime may keep freed memory until its own thread has retired the commands that used it.
    EXPECT_TRUE(test::eventually([&] { return std::abs(lost() - held) <= kSlack; }))
        << "after " << step << ", the device has lost " << lost() << " bytes, and the driver holds "
        << held;
  }

  Buffer filled(const lamina_request_t& request) const {
    Buffer buffer = chain.allocate(request, stream.get());
    buffer.fill(1, stream.get());
    stream.synchronize();
    return buffer;
  }

  Capability<lamina_device_table_t> device;
  Stream stream;
  int64_t free_at_start = 0;
  int64_t held_at_start = 0;
};

TEST_F(R4FreeCount, AgreesWithHeldBytesAfterFreesAndTrims) {
  std::vector<Buffer> buffers(10);
  for (Buffer& buffer : buffers) buffer = filled({.size = kBlock});
  expect_agreement("allocating");
  // One in the middle stays, so that its address range or pool cannot go back whole.
  Buffer survivor = buffers[5];
  buffers.clear();
  expect_agreement("freeing");
  chain.trim();
  expect_agreement("a trim");
  survivor.reset();
  chain.trim();
  expect_agreement("the last free and a trim");
}

TEST_F(R4FreeCount, AgreesWithHeldBytesAfterExports) {
  if (!chain.capability<lamina_sharing_table_t>()) {
    GTEST_SKIP() << "the chain does not offer " LAMINA_CAPABILITY_SHARING;
  }
  // Type 0 is a block that did not ask to be exportable.
  for (const uint32_t type : {LAMINA_EXTERNAL_FD, LAMINA_EXTERNAL_IPC_HANDLE, 0U}) {
    const lamina_status_t status = guard([&] {
      for (int round = 0; round < kRounds; ++round) {
        const Buffer buffer = filled({.size = kBlock, .export_type = type});
        const Shared shared =
            type != 0 ? Shared::of(buffer) : Shared::of(chain, buffer.info().span);
        // An IPC handle does not open in its own process.
        if (shared.pieces().front().type == LAMINA_EXTERNAL_FD) shared.import_into(chain);
      }
    });
    if (status != LAMINA_OK) {
      EXPECT_TRUE(refused(status, LAMINA_UNSUPPORTED));
    }
    chain.trim();
    expect_agreement(concat("exports of type ", type));
  }
}

}  // namespace
}  // namespace lamina::cts
