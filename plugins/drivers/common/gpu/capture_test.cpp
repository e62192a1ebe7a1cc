// Transfers during graph capture, on both drivers over the simulator.
#include <lamina/guards.hpp>
#include <lamina_test/hip_fixture.hpp>
#include <lamina_test/stall.hpp>

namespace lamina::test {
namespace {

class Capture : public HipChainTest {
 protected:
  Chain chain = Chain::create(GetParam());
  Stream home = chain.create_stream();
  Stream other = chain.create_stream();
  Buffer buffer = chain.allocate({.size = 64}, home.get());

  void TearDown() override {
    buffer.reset();
    home = {};
    other = {};
    chain.reset();
    // The simulated libcuda leaves HIP's last error set, which CUDA does not have.
    if (std::string_view(GetParam()) == "cuda") hip.take_last_error();
    HipChainTest::TearDown();
  }

  template <class Body>
  sim::hipGraphExec_t capture(void* native, Body body) {
    const CaptureScope scope(chain.get());
    hip.begin_capture(native);
    body();
    return hip.end_capture(native);
  }
};

TEST_P(Capture, AFillOnACapturedStreamGoesIntoTheGraph) {
  buffer.fill(1, home.get());
  const auto graph = capture(other.native(), [&] { buffer.fill(2, other.get()); });
  EXPECT_TRUE(holds(buffer, 1));
  hip.launch(graph, other.native());
  EXPECT_TRUE(holds(buffer, 2));
  hip.destroy_graph(graph);
}

TEST_P(Capture, AFillOutsideTheCaptureIsOrderedBehindTheAllocatingStream) {
  const Stream captured = chain.create_stream();
  Stall stall(home.get());
  buffer.fill(1, home.get());
  hip.destroy_graph(capture(captured.native(), [&] { buffer.fill(2, other.get()); }));
  EXPECT_EQ(LAMINA_SIM_HIP(hip, hipStreamQuery)(other.native()), sim::hipErrorNotReady);
  EXPECT_FALSE(stall.expired());
  stall.release();
  // Without a wait between them, this runs the later fill first.
  other.synchronize();
  EXPECT_TRUE(holds(buffer, 2));
}

TEST_P(Capture, AFillIsRefusedIfOnlyTheAllocatingStreamIsCaptured) {
  buffer.fill(1, home.get());
  hip.destroy_graph(capture(home.native(), [&] {
    expect_error(LAMINA_FAILED_PRECONDITION, "capture", [&] { buffer.fill(2, other.get()); });
  }));
  EXPECT_TRUE(holds(buffer, 1));
}

TEST_P(Capture, AFillOnTheNullStreamDoesNotRuinABlockingStreamsCapture) {
  const Stream null = chain.register_stream(nullptr);
  void* blocking = hip.create_stream(0);
  buffer.fill(1, home.get());
  hip.destroy_graph(capture(blocking, [&] {
    expect_error(LAMINA_FAILED_PRECONDITION, "capture", [&] { buffer.fill(2, null.get()); });
  }));
  hip.destroy_stream(blocking);
  EXPECT_TRUE(holds(buffer, 1));
}

INSTANTIATE_TEST_SUITE_P(Drivers, Capture, testing::Values("hip", "cuda"), spec_as_name);

}  // namespace
}  // namespace lamina::test
