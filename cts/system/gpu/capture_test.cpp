// Real graph capture, with a private pool on top of a chain that others go on using.
#include <array>

#include "card.hpp"

namespace lamina::test {
namespace {

constexpr std::array<uint64_t, 3> kSizes = {4 * kKiB, 3 * kMiB, 24 * kMiB};

class Capture : public Card {
 protected:
  // The graph paints, checks and frees one temporary of each size. `earlier` is freed meanwhile.
  CUgraphExec capture(const Chain& pool, CUstream native, const Chain& shared,
                      const lamina_block_t& earlier) {
    check(api().capture_begin(pool.get()));
    MUST(cuStreamBeginCapture, native, CU_STREAM_CAPTURE_MODE_GLOBAL);
    lamina_stream_t* stream = nullptr;
    check(api().stream_borrow(pool.get(), native, &stream));
    for (const uint64_t size : kSizes) {
      const lamina_block_t temporary = pool.allocate_block({.size = size}, stream);
      paint(temporary.device_address, size, 1, native);
      verify(temporary.device_address, size, 1, native);
      pool.free_block(temporary, stream);
    }
    shared.free_block(earlier);
    api().stream_return(stream);

    CUgraph graph = nullptr;
    const CUresult ended = CU(cuStreamEndCapture)(native, &graph);
    check(api().capture_end(pool.get()));
    require(ended, "cuStreamEndCapture");
    CUgraphExec executable = nullptr;
    MUST(cuGraphInstantiateWithFlags, &executable, graph, 0);
    MUST(cuGraphDestroy, graph);
    return executable;
  }

  void replay_beside_other_blocks(const char* spec, bool registered) {
    constexpr int kReplays = 3;
    const uint64_t checked_before = tally().checked_blocks;
    const Chain shared = Chain::create(spec);
    Chain pool = shared.extend("arena:mode=slabs,hold=true");
    CUstream native = create_stream();
    Stream registration = registered ? shared.register_stream(native) : Stream();
    CUgraphExec graph = capture(pool, native, shared, shared.allocate_block({.size = kMiB}));

    // Nothing that the graph uses may come loose, even now.
    pool.trim();
    std::vector<lamina_block_t> others;
    for (unsigned seed = 0; seed < 4 * kSizes.size(); ++seed) {
      others.push_back(shared.allocate_block({.size = kSizes[seed % kSizes.size()]}));
      paint(others[seed].device_address, others[seed].span.size, 100 + seed, native);
    }
    for (int replay = 0; replay < kReplays; ++replay) MUST(cuGraphLaunch, graph, native);
    for (unsigned seed = 0; seed < others.size(); ++seed) {
      verify(others[seed].device_address, others[seed].span.size, 100 + seed, native);
    }
    const Tally found = tally();
    EXPECT_EQ(found.checked_blocks - checked_before, kReplays * kSizes.size() + others.size());
    EXPECT_EQ(found.damaged_words, 0U);

    MUST(cuGraphExecDestroy, graph);
    for (const lamina_block_t& block : others) shared.free_block(block);
    pool.reset();
    registration = Stream();
    MUST(cuStreamDestroy, native);
    shared.trim();
    EXPECT_EQ(shared.driver().statistics().device.held_bytes, 0U);
  }
};

TEST_F(Capture, AReplayOverwritesNoOtherBlock) {
  for (const char* spec : {"cuda", "cuda+arena", "cuda+mempool+caching"}) {
    for (const bool registered : {true, false}) {
      SCOPED_TRACE(concat(spec, registered ? ", registered" : ", not registered"));
      replay_beside_other_blocks(spec, registered);
    }
  }
}

}  // namespace
}  // namespace lamina::test
