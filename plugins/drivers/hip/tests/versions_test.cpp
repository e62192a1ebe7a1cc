// What the driver makes of each version of HIP, and of a GPU that is missing or broken.
#include <lamina_test/hip_fixture.hpp>

namespace lamina::test {
namespace {

// Runs once for each build of the simulator, since they export different symbols.
using ThisBuild = HipTest;

TEST_F(ThisBuild, IsTooOldOrServesEveryLayerWithWhatItHas) {
  const int version = hip.version();
  const std::string title = concat("HIP ", version / 10000000, ".", version / 100000 % 100, ".");
  if (version < sim::kRocm60) {
    for (const char* spec : {"hip", "auto"}) {
      expect_error(LAMINA_INCOMPATIBLE, title, [&] { Chain::create(spec); });
      expect_error(LAMINA_INCOMPATIBLE, "too old", [&] { Chain::create(spec); });
    }
    return;
  }
  const Chain driver = Chain::create("hip");
  const auto device = driver.capability<lamina_device_table_t>();
  lamina_device_info_t info{};
  device->query_info(device.context, &info);
  EXPECT_THAT(info.runtime, testing::StartsWith(title));

  const Stream stream = driver.create_stream();
  for (const char* layer : {"mempool", "caching", "arena", "arena:mode=pages", "debug"}) {
    const Buffer buffer = driver.extend(layer).allocate({.size = 3 * kMiB}, stream.get());
    buffer.fill(8, stream.get());
    EXPECT_TRUE(holds(buffer, 8)) << layer;
  }
  EXPECT_EQ(hip.calls("hipMallocFromPoolAsync") > 0, version >= sim::kRocm63);
  EXPECT_EQ(hip.calls("hipMemMap") > 0, version >= sim::kRocm642);
}

using Versions = HipTest;

TEST_F(Versions, PagesAreOfferedFrom642AndAreNeverTheDefault) {
  for (const int version : {sim::kRocm63, sim::kRocm640, sim::kRocm642, sim::kRocm72}) {
    act_as(version);
    const Chain chain = Chain::create("hip+arena");
    EXPECT_EQ(static_cast<bool>(chain.driver().capability<lamina_virtual_memory_table_t>()),
              version >= sim::kRocm642);
    chain.allocate({.size = 64 * kMiB});
    EXPECT_EQ(hip.calls("hipMemCreate"), 0);
  }
}

TEST_F(Versions, LayersSayWhatTheDeviceLacks) {
  hip.configure({.pools = false, .virtual_memory = false});
  for (const char* spec : {"hip+mempool", "hip+arena:mode=pages"}) {
    const Chain chain = Chain::create(spec);
    EXPECT_STRNE(chain.info().fallbacks, "") << spec;
    chain.allocate({.size = kMiB}).fill(1);
  }
}

TEST_F(Versions, AHandledFailureDoesNotSurfaceInTheHostsNextCall) {
  for (const int version : {sim::kRocm63, sim::kRocm71}) {
    act_as(version);
    const Chain chain = Chain::create("hip");
    const Buffer half = chain.allocate({.size = kDeviceBytes / 2});
    expect_error(LAMINA_OUT_OF_MEMORY, "", [&] { chain.allocate({.size = kDeviceBytes}); });
    EXPECT_EQ(hip.take_last_error(), sim::hipSuccess);
  }
}

TEST_F(Versions, ACaptureThatLaminaWasNotToldOfSurvivesAnAllocation) {
  for (const int version : {sim::kRocm63, sim::kRocm71}) {
    act_as(version);
    const Chain chain = Chain::create("hip");
    void* stream = hip.create_stream();
    hip.begin_capture(stream);
    for (const lamina_heap_t& heap : chain.heaps()) {
      chain.allocate({.size = 64, .memory_type = heap.memory_type});
    }
    hip.destroy_graph(hip.end_capture(stream));
    hip.destroy_stream(stream);
  }
}

using Auto = HipTest;

TEST_F(Auto, ChoosesHip) {
  const Chain chain = Chain::create("auto+arena");
  EXPECT_STREQ(chain.driver().info().name, "hip");
  EXPECT_THAT(chain.info().spec, testing::StartsWith("hip"));
}

TEST_F(Auto, PassesOverHipOnlyIfItHasNoDevice) {
  hip.configure({.devices = 0});
  expect_error(LAMINA_UNAVAILABLE, "no device", [] { Chain::create("hip"); });
  EXPECT_STRNE(Chain::create("auto").info().name, "hip");
  // With no device, HIP never clears its last error.
  hip.configure({});
  hip.take_last_error();
}

TEST_F(Auto, AGpuThatIsPresentButFailsIsAnError) {
  for (const char* function : {"hipGetDeviceCount", "hipMemGetInfo", "hipStreamCreateWithFlags"}) {
    hip.fail_every_call(function, sim::hipErrorIllegalAddress);
    expect_error(LAMINA_DEVICE_ERROR, function, [] { Chain::create("auto+arena"); });
  }
}

TEST_F(Auto, AMissingOrdinalIsNoReasonToFallBack) {
  const std::optional<Error> error = error_of([] { Chain::create("auto:device=2"); });
  ASSERT_TRUE(error.has_value());
  EXPECT_THAT(error->what(), testing::HasSubstr("device 2"));
}

}  // namespace
}  // namespace lamina::test
