#include <atomic>
#include <thread>

#include "test_fixture.hpp"

namespace lamina::sim {
namespace {

using Streams = SimulatorTest;

TEST_F(Streams, WorkRunsLaterAndByItself) {
  void* pinned = nullptr;
  EXPECT_HIP(HIP(hipHostMalloc)(&pinned, 1, 0));
  Hold hold(sim, a);
  sim.fill(pinned, 1, 1, a);
  sim.synchronize(b);
  EXPECT_EQ(HIP(hipStreamQuery)(a), hipErrorNotReady);
  EXPECT_EQ(*static_cast<char*>(pinned), 0);
  hold.release();
  while (HIP(hipStreamQuery)(a) == hipErrorNotReady) std::this_thread::yield();
  EXPECT_EQ(*static_cast<char*>(pinned), 1);
  EXPECT_HIP(HIP(hipHostFree)(pinned));
}

TEST_F(Streams, EventsOrderThem) {
  void* block = sim.malloc(16);
  hipEvent_t event = create_event();
  EXPECT_HIP(HIP(hipEventQuery)(event));
  Hold hold(sim, a);
  sim.fill(block, 1, 16, a);
  EXPECT_HIP(HIP(hipEventRecord)(event, a));
  EXPECT_HIP(HIP(hipStreamWaitEvent)(b, event, 0));
  sim.fill(block, 2, 16, b);
  EXPECT_EQ(HIP(hipEventQuery)(event), hipErrorNotReady);
  hold.release();
  EXPECT_HIP(HIP(hipEventSynchronize)(event));
  EXPECT_TRUE(sim.holds(block, 2, 16, b));
  EXPECT_HIP(HIP(hipEventDestroy)(event));
  sim.free(block);
}

TEST_F(Streams, TheNullStreamAndBlockingStreamsWaitForEachOther) {
  hipStream_t blocking = sim.create_stream(0);
  for (const auto& pair : {std::pair<void*, void*>{blocking, nullptr}, {nullptr, blocking}}) {
    Hold hold(sim, pair.first);
    EXPECT_EQ(HIP(hipStreamQuery)(pair.second), hipErrorNotReady);
    EXPECT_HIP(HIP(hipStreamQuery)(a));
    hold.release();
    sim.synchronize(pair.second);
    EXPECT_HIP(HIP(hipStreamQuery)(pair.first));
  }
  sim.destroy_stream(blocking);
}

TEST_F(Streams, ThePerThreadHandleNamesAStreamThatDiesWithItsThread) {
  hipEvent_t event = create_event();
  Hold hold(sim, hipStreamPerThread);
  std::thread([&] {
    EXPECT_HIP(HIP(hipStreamQuery)(hipStreamPerThread));
    EXPECT_HIP(HIP(hipEventRecord)(event, hipStreamPerThread));
  }).join();
  EXPECT_EQ(HIP(hipStreamQuery)(hipStreamPerThread), hipErrorNotReady);
  expect_misuse(HIP(hipEventQuery)(event), "now destroyed");
  hold.release();
  sim.synchronize(hipStreamPerThread);
  EXPECT_HIP(HIP(hipEventDestroy)(event));
}

TEST_F(Streams, DestroyingOneDrainsItAndItsHandleRecurs) {
  hipStream_t stream = sim.create_stream();
  std::atomic<bool> ran = false;
  EXPECT_HIP(HIP(hipLaunchHostFunc)(
      stream, [](void* flag) { *static_cast<std::atomic<bool>*>(flag) = true; }, &ran));
  sim.destroy_stream(stream);
  EXPECT_TRUE(ran);
  expect_misuse(HIP(hipStreamQuery)(stream), "stream was destroyed");
  expect_misuse(HIP(hipStreamDestroy)(stream), "stream was destroyed");
  EXPECT_EQ(sim.create_stream(), stream);
  sim.destroy_stream(stream);
}

TEST_F(Streams, BadHandlesAreMisuse) {
  sim.set_device(1);
  hipEvent_t event = create_event();
  sim.set_device(0);
  expect_misuse(HIP(hipEventRecord)(event, a), "different devices");
  expect_misuse(HIP(hipEventRecord)(event, reinterpret_cast<void*>(1)), "hipStreamLegacy");
  EXPECT_HIP(HIP(hipEventDestroy)(event));
  expect_misuse(HIP(hipEventQuery)(event), "event was destroyed");
  expect_misuse(HIP(hipStreamCreate)(nullptr), "NULL");
}

TEST_F(Streams, CallingHipFromAHostFunctionIsMisuse) {
  EXPECT_HIP(HIP(hipLaunchHostFunc)(
      a, [](void* self) { std::ignore = LAMINA_SIM_HIP(*static_cast<Native*>(self), hipInit)(0); },
      &sim));
  sim.synchronize(a);
  expect_misuse("from a host function");
}

class Capture : public SimulatorTest {
 protected:
  void expect_ruined(hipError_t result, const char* cause, hipStream_t stream) const {
    expect_misuse(result, cause);
    hipGraph_t graph = nullptr;
    EXPECT_EQ(HIP(hipStreamEndCapture)(stream, &graph), hipErrorStreamCaptureInvalidated);
  }
  hipError_t malloc_on_another_thread(hipStreamCaptureMode mode) const {
    hipError_t result = hipSuccess;
    std::thread([&] {
      void* empty = nullptr;
      succeed(HIP(hipThreadExchangeStreamCaptureMode)(&mode));
      result = HIP(hipMalloc)(&empty, 0);
    }).join();
    return result;
  }
};

TEST_F(Capture, WorkRunsOnlyAtEachLaunch) {
  void* source = sim.malloc(16);
  void* target = sim.malloc(16);
  hipEvent_t fork = create_event();
  sim.fill(target, 1, 16, a);
  sim.begin_capture(a);
  sim.fill(source, 2, 16, a);
  EXPECT_HIP(HIP(hipEventRecord)(fork, a));
  EXPECT_HIP(HIP(hipStreamWaitEvent)(b, fork, 0));
  sim.copy(target, source, 16, b);
  EXPECT_HIP(HIP(hipEventRecord)(fork, b));
  EXPECT_HIP(HIP(hipStreamWaitEvent)(a, fork, 0));
  hipGraphExec_t graph = sim.end_capture(a);
  expect_misuse(HIP(hipEventQuery)(fork), "recorded in a capture");
  sim.synchronize(b);
  EXPECT_TRUE(sim.holds(target, 1, 16, a));
  sim.launch(graph, a);
  EXPECT_TRUE(sim.holds(target, 2, 16, a));
  sim.free(source);
  expect_misuse(HIP(hipGraphLaunch)(graph, a), "are freed");
  sim.destroy_graph(graph);
  sim.free(target);
  EXPECT_HIP(HIP(hipEventDestroy)(fork));
}

TEST_F(Capture, UnsafeCallsRuinIt) {
  sim.begin_capture(a);
  expect_ruined(HIP(hipFree)(nullptr), "this thread captures", a);
  sim.begin_capture(a);
  expect_ruined(malloc_on_another_thread(hipStreamCaptureModeGlobal), "global mode", a);
  sim.begin_capture(a, hipStreamCaptureModeRelaxed);
  expect_ruined(HIP(hipStreamQuery)(a), "capturing stream", a);
  sim.begin_capture(a, hipStreamCaptureModeRelaxed);
  sim.set_device(1);
  expect_ruined(HIP(hipDeviceSynchronize)(), "stream of any device captures", a);
  sim.set_device(0);
  hipStream_t blocking = sim.create_stream(0);
  sim.begin_capture(blocking, hipStreamCaptureModeRelaxed);
  expect_ruined(HIP(hipStreamSynchronize)(nullptr), "null stream", blocking);
  sim.destroy_stream(blocking);
}

TEST_F(Capture, AnEarlierEventOfItsStreamIsOutOfBounds) {
  hipEvent_t earlier = create_event();
  EXPECT_HIP(HIP(hipEventRecord)(earlier, a));
  sim.begin_capture(a, hipStreamCaptureModeRelaxed);
  expect_misuse(HIP(hipStreamWaitEvent)(b, earlier, 0), "begun to capture");
  expect_ruined(HIP(hipEventQuery)(earlier), "capturing stream", a);
  EXPECT_HIP(HIP(hipEventDestroy)(earlier));
}

TEST_F(Capture, RelaxedThreadsAndLocalCapturesAllowThem) {
  sim.begin_capture(a);
  EXPECT_HIP(malloc_on_another_thread(hipStreamCaptureModeRelaxed));
  sim.destroy_graph(sim.end_capture(a));
  sim.begin_capture(a, hipStreamCaptureModeThreadLocal);
  EXPECT_HIP(malloc_on_another_thread(hipStreamCaptureModeGlobal));
  sim.destroy_graph(sim.end_capture(a));
}

TEST_F(Capture, EventQueriesFailBesideItOn7) {
  hipEvent_t event = create_event();
  for (const int version : {kRocm63, kRocm71}) {
    act_as(version);
    sim.begin_capture(a, hipStreamCaptureModeThreadLocal);
    std::thread([&] {
      EXPECT_EQ(HIP(hipEventQuery)(event),
                version == kRocm63 ? hipSuccess : hipErrorStreamCaptureUnsupported);
    }).join();
    sim.destroy_graph(sim.end_capture(a));
  }
  EXPECT_HIP(HIP(hipEventDestroy)(event));
}

TEST_F(Capture, PoolCallsBecomeMemoryThatTheGraphOwns) {
  void* block = nullptr;
  sim.begin_capture(a);
  EXPECT_HIP(HIP(hipMallocAsync)(&block, kMiB, a));
  sim.fill(block, 1, kMiB, a);
  EXPECT_HIP(HIP(hipFreeAsync)(block, a));
  hipGraphExec_t graph = sim.end_capture(a);
  sim.launch(graph, a);
  sim.synchronize(a);
  EXPECT_EQ(sim.used_bytes(), kMiB);
  sim.destroy_graph(graph);
  EXPECT_EQ(sim.used_bytes(), 0);
}

}  // namespace
}  // namespace lamina::sim
