// A sleeping region's memory reaches the device, and the host's graphs work after it wakes.
#include <lamina/guards.hpp>
#include <lamina/region.hpp>

#include "scenes.hpp"

namespace lamina::test {
namespace {

class Sleep : public Scene {
 protected:
  void SetUp() override {
    Scene::SetUp();
    const auto refusal = error_of([&] { region = Region::create(chain, "scene", arena()); });
    if (hip.version() >= sim::kRocm642) {
      ASSERT_FALSE(refusal.has_value());
      return;
    }
    EXPECT_THAT(refusal.value_or(Error(LAMINA_OK)).what(), testing::HasSubstr("before ROCm 6.4.2"));
    GTEST_SKIP() << "this runtime's regions are refused";
  }
  static std::string arena() { return std::string(GetParam()).substr(sizeof("hip")); }

  Region region;
};

TEST_P(Sleep, GivesTheDeviceItsMemoryBack) {
  // Three quarters of the device.
  std::vector<Buffer> large(12);
  for (Buffer& buffer : large) buffer = region.allocate({.size = 256 * kMiB}, stream.get());
  const Buffer last = large.back().subspan(255 * kMiB);
  last.fill(1, stream.get());
  for (int round = 0; round < 3; ++round) {
    EXPECT_GE(lost_bytes(), 3 * kGiB);
    region.sleep(LAMINA_SLEEP_DISCARD);
    expect_trim_leaves_at_most(0);
    void* rival = hip.malloc(3 * kGiB);
    expect_error(LAMINA_OUT_OF_MEMORY, "sleeps on", [&] { region.wake(); });
    hip.free(rival);
    region.wake();
    last.fill(2, stream.get());
    EXPECT_TRUE(holds(last, 2));
  }
}

TEST_P(Sleep, KeepsContentsAndGraphs) {
  const Buffer input = region.allocate({.size = 24 * kMiB}, stream.get());
  const Buffer output = region.allocate({.size = 64 * kKiB}, stream.get());
  input.fill(7, stream.get());
  const Chain pool = region.upstream().extend(arena() + ",hold=true");
  CaptureScope capture(chain.get());
  hip.begin_capture(stream.native());
  const lamina_block_t scratch = pool.allocate_block({.size = 20 * kMiB}, stream.get());
  void* temporary = reinterpret_cast<void*>(scratch.device_address);
  hip.copy(temporary, device_pointer(input), output.size(), stream.native());
  hip.copy(device_pointer(output), temporary, output.size(), stream.native());
  pool.free_block(scratch, stream.get());
  const sim::hipGraphExec_t graph = hip.end_capture(stream.native());
  capture.end();

  for (int round = 0; round < 2; ++round) {
    output.fill(0, stream.get());
    region.sleep();
    expect_trim_leaves_at_most(0);
    region.wake();
    hip.launch(graph, stream.native());
    stream.synchronize();
    EXPECT_TRUE(holds(output, 7));
    EXPECT_TRUE(holds(input, 7));
  }
  hip.destroy_graph(graph);
}

INSTANTIATE_TEST_SUITE_P(, Sleep, testing::Values("hip+arena:mode=slabs", "hip+arena:mode=pages"),
                         spec_as_name);

}  // namespace
}  // namespace lamina::test
