// Bugs reported against other allocators: streams and graphs.
#include <lamina_test/stall.hpp>
#include <thread>

#include "chains.hpp"

namespace lamina::test {
namespace {

class StreamReports : public HipChainTest {
 protected:
  // As a host does that does not register its streams.
  void use_unregistered(const Chain& chain, void* native) const {
    lamina_stream_t* stream = nullptr;
    check(api().stream_borrow(chain.get(), native, &stream));
    const lamina_block_t block = chain.allocate_block({.size = 16 * kMiB}, stream);
    hip.fill(reinterpret_cast<void*>(block.device_address), 1, kKiB, native);
    chain.free_block(block, stream);
    api().stream_return(stream);
  }

  // Whatever a layer may keep must not grow with the number of streams that have come and gone.
  template <class UseNewStream>
  void expect_flat_footprint(int rounds, UseNewStream use_new_stream) const {
    hip.configure({});
    const Chain chain = Chain::create(GetParam());
    for (int i = 0; i < rounds; ++i) use_new_stream(chain);
    use_unregistered(chain, nullptr);
    // Never reusing a block would take 16 MiB a round.
    EXPECT_LE(chain.driver().statistics().device.peak_held_bytes, 512 * kMiB);
  }
};

// meta-pytorch/torchrec#4231
TEST_P(StreamReports, ABlockIsNotReusedDuringACopyOnASideStream) {
  const Chain chain = Chain::create(GetParam());
  const Stream main = chain.create_stream();
  const Stream side = chain.create_stream();
  const Buffer copy = chain.allocate({.size = kMiB});
  Buffer source = chain.allocate({.size = kMiB}, main.get());
  source.fill(1, main.get());

  Stall stall(side.get());
  side.wait_for(main);
  hip.copy(device_pointer(copy), device_pointer(source), kMiB, side.native());
  source.use_on(side.get());
  source.reset();
  const Buffer next = chain.allocate({.size = kMiB}, main.get());
  next.fill(2, main.get());
  main.synchronize();
  EXPECT_FALSE(stall.expired());
  stall.release();
  side.synchronize();
  EXPECT_TRUE(holds(copy, 1));
}

// tracel-ai/cubecl#1612
TEST_P(StreamReports, AReplayDoesNotOverwriteLaterAllocations) {
  const Chain chain = Chain::create(GetParam());
  const Chain pool = chain.extend("arena:mode=slabs,hold=true");
  const Stream stream = chain.create_stream();
  const Buffer output = chain.allocate({.size = kMiB});

  check(api().capture_begin(chain.get()));
  hip.begin_capture(stream.native());
  {
    const Buffer temporary = pool.allocate({.size = kMiB}, stream.get());
    hip.fill(device_pointer(temporary), 0xEE, kMiB, stream.native());
    hip.copy(device_pointer(output), device_pointer(temporary), kMiB, stream.native());
  }
  void* graph = hip.end_capture(stream.native());
  check(api().capture_end(chain.get()));

  pool.trim();
  std::vector<Buffer> later(8);
  for (Buffer& buffer : later) {
    buffer = chain.allocate({.size = kMiB}, stream.get());
    buffer.fill(0x11, stream.get());
  }
  hip.launch(graph, stream.native());
  stream.synchronize();
  EXPECT_TRUE(holds(output, 0xEE));
  for (const Buffer& buffer : later) EXPECT_TRUE(holds(buffer, 0x11));
  hip.destroy_graph(graph);
}

// NVIDIA/cuml#2632. Each stream gets the handle of the one before.
TEST_P(StreamReports, DestroyedStreamsStrandNoMemory) {
  expect_flat_footprint(1000, [&](const Chain& chain) {
    void* native = hip.create_stream();
    use_unregistered(chain, native);
    hip.destroy_stream(native);
  });
}

TEST_P(StreamReports, DestroyedStreamsThatWereRegisteredStrandNoMemory) {
  expect_flat_footprint(1000, [&](const Chain& chain) {
    void* native = hip.create_stream();
    {
      const Stream stream = chain.register_stream(native);
      chain.allocate({.size = 16 * kMiB}, stream.get()).fill(1, stream.get());
    }
    hip.destroy_stream(native);
  });
}

TEST_P(StreamReports, DestroyedStreamsWhoseHandlesNeverRecurStrandNoMemory) {
  std::vector<void*> successors;
  expect_flat_footprint(1000, [&](const Chain& chain) {
    void* native = hip.create_stream();
    use_unregistered(chain, native);
    hip.destroy_stream(native);
    successors.push_back(hip.create_stream());
  });
  for (void* native : successors) hip.destroy_stream(native);
}

TEST_P(StreamReports, ThePerThreadStreamsOfDeadThreadsStrandNoMemory) {
  expect_flat_footprint(200, [&](const Chain& chain) {
    std::thread([&] { use_unregistered(chain, sim::hipStreamPerThread); }).join();
  });
}

INSTANTIATE_TEST_SUITE_P(, StreamReports, testing::ValuesIn(kChains), spec_as_name);

}  // namespace
}  // namespace lamina::test
