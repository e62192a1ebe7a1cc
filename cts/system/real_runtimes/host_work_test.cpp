// The host's own work on a chain's memory: in a graph, and from a second device.
#include <lamina/guards.hpp>

#include "scenes.hpp"

namespace lamina::test {
namespace {

void* pointer_of(const lamina_block_t& block) {
  return reinterpret_cast<void*>(block.device_address);
}

class Graphs : public Scene {
 protected:
  template <class Body>
  sim::hipGraphExec_t capture(const Stream& on, Body body) {
    const CaptureScope scope(chain.get());
    hip.begin_capture(on.native());
    body();
    return hip.end_capture(on.native());
  }

  void expect_launch_writes(sim::hipGraphExec_t graph, const Stream& on, uint8_t byte) {
    output.fill(0);
    hip.launch(graph, on.native());
    on.synchronize();
    EXPECT_TRUE(holds(output, byte));
  }

  void write_through(const lamina_block_t& scratch, uint8_t byte) {
    hip.fill(pointer_of(scratch), byte, output.size(), stream.native());
    hip.copy(device_pointer(output), pointer_of(scratch), output.size(), stream.native());
  }

  static constexpr lamina_request_t kScratch = {.size = 20 * kMiB};
  Buffer output = chain.allocate({.size = 64 * kKiB}, stream.get());
};

TEST_P(Graphs, UseABlockThatWasAllocatedDuringTheCapture) {
  lamina_block_t scratch{};
  const auto graph = capture(stream, [&] {
    scratch = chain.allocate_block(kScratch, stream.get());
    write_through(scratch, 5);
  });
  expect_launch_writes(graph, stream, 5);
  hip.destroy_graph(graph);
  chain.free_block(scratch, stream.get());
}

TEST_P(Graphs, KeepTheFreedBlocksOfTheirPool) {
  const Chain pool = chain.extend("arena:mode=slabs,hold=true");
  const auto graph = capture(stream, [&] {
    const lamina_block_t scratch = pool.allocate_block(kScratch, stream.get());
    write_through(scratch, 6);
    pool.free_block(scratch, stream.get());
  });
  pool.trim();
  const Buffer bystander = chain.allocate(kScratch, stream.get());
  bystander.fill(1, stream.get());
  expect_launch_writes(graph, stream, 6);
  EXPECT_TRUE(holds(bystander, 1));
  hip.destroy_graph(graph);
}

TEST_P(Graphs, RecordAFillOfAnotherStreamsBuffer) {
  const Stream other = chain.create_stream();
  output.fill(1, stream.get());
  const auto graph = capture(other, [&] { output.fill(7, other.get()); });
  EXPECT_TRUE(holds(output, 1));
  expect_launch_writes(graph, other, 7);
  hip.destroy_graph(graph);
}

INSTANTIATE_TEST_SUITE_P(, Graphs, scene_chains(), spec_as_name);

using Peers = Scene;

TEST_P(Peers, ReachMemoryFromBeforeAndAfterTheGrant) {
  const Buffer older = chain.allocate({.size = 3 * kMiB}, stream.get());
  const auto peers = chain.capability<lamina_peers_table_t>();
  check(peers->enable_access(peers.context, 1));
  const Buffer newer = chain.allocate({.size = 20 * kMiB}, stream.get());
  stream.synchronize();

  hip.set_device(1);
  const sim::hipStream_t on_peer = hip.create_stream();
  for (const Buffer& buffer : {older, newer}) {
    hip.fill(device_pointer(buffer), 77, buffer.size(), on_peer);
    hip.synchronize(on_peer);
    EXPECT_TRUE(holds(buffer, 77));
  }
  EXPECT_EQ(hip.device(), 1);
  hip.destroy_stream(on_peer);
  hip.set_device(0);
}

INSTANTIATE_TEST_SUITE_P(, Peers, scene_chains(), spec_as_name);

}  // namespace
}  // namespace lamina::test
