// Blocks are freed while the kernels that check them still run, on several streams at once.
#include <array>
#include <map>
#include <random>

#include "card.hpp"

namespace lamina::test {
namespace {

// How a host gets at memory.
class Allocator {
 public:
  virtual ~Allocator() = default;
  virtual void open(CUstream stream, bool registered) = 0;
  virtual void close(CUstream stream, bool registered) = 0;
  virtual lamina_block_t allocate(uint64_t size, CUstream stream) = 0;
  virtual void free(const lamina_block_t& block, CUstream stream) = 0;
};

class PointerApi : public Allocator {
 public:
  void open(CUstream stream, bool registered) override {
    if (registered) check(lamina_register_stream(0, stream));
  }
  void close(CUstream stream, bool registered) override {
    if (registered) check(lamina_unregister_stream(0, stream));
  }
  lamina_block_t allocate(uint64_t size, CUstream stream) override {
    void* pointer = lamina_malloc(size, 0, stream);
    if (pointer == nullptr) throw Error(LAMINA_OUT_OF_MEMORY, lamina_last_error());
    return {.device_address = reinterpret_cast<uintptr_t>(pointer), .span = {.size = size}};
  }
  void free(const lamina_block_t& block, CUstream stream) override {
    lamina_free(reinterpret_cast<void*>(block.device_address), block.span.size, 0, stream);
  }
};

class BlockApi : public Allocator {
 public:
  explicit BlockApi(Chain chain) : chain_(std::move(chain)) {}

  void open(CUstream stream, bool registered) override {
    const auto wrap = registered ? api().stream_register : api().stream_borrow;
    check(wrap(chain_.get(), stream, &streams_[stream]));
  }
  void close(CUstream stream, bool registered) override {
    if (registered) return check(api().stream_close(streams_.at(stream)));
    api().stream_return(streams_.at(stream));
  }
  lamina_block_t allocate(uint64_t size, CUstream stream) override {
    return chain_.allocate_block({.size = size}, streams_.at(stream));
  }
  void free(const lamina_block_t& block, CUstream stream) override {
    chain_.free_block(block, streams_.at(stream));
  }

 private:
  Chain chain_;
  std::map<CUstream, lamina_stream_t*> streams_;
};

class Churn : public Card {
 protected:
  static constexpr size_t kStreams = 4;
  static constexpr size_t kMostLive = 40;

  // The first `registered` streams are registered. The last is replaced now and then, with work
  // still queued, so that its handle comes back for a new stream.
  void run(Allocator& allocator, size_t registered, unsigned blocks) {
    const auto open = [&](size_t index) {
      streams_[index] = create_stream();
      allocator.open(streams_[index], index < registered);
    };
    const auto close = [&](size_t index) {
      for (size_t i = live_.size(); i-- > 0;) {
        if (live_[i].stream == index) retire(allocator, i, index);
      }
      allocator.close(streams_[index], index < registered);
      MUST(cuStreamDestroy, streams_[index]);
    };
    const uint64_t checked_before = tally().checked_blocks;
    freed_while_busy_ = 0;
    MUST(cuEventCreate, &handover_, CU_EVENT_DISABLE_TIMING);
    for (size_t index = 0; index < kStreams; ++index) open(index);

    for (unsigned count = 1; count <= blocks; ++count) {
      if (live_.size() == kMostLive) {
        const size_t victim = random_() % live_.size();
        const bool moves = random_() % 4 == 0;
        retire(allocator, victim, moves ? random_() % kStreams : live_[victim].stream);
      }
      const size_t stream = random_() % kStreams;
      const lamina_block_t block = allocator.allocate(draw_size(), streams_[stream]);
      paint(block.device_address, block.span.size, ++seed_, streams_[stream]);
      live_.push_back({block, stream, seed_});
      if (count % 100 == 0) {
        close(kStreams - 1);
        open(kStreams - 1);
      }
    }
    for (size_t index = 0; index < kStreams; ++index) close(index);
    MUST(cuEventDestroy, handover_);

    const Tally found = tally();
    EXPECT_EQ(found.checked_blocks - checked_before, blocks);
    EXPECT_EQ(found.damaged_words, 0U);
    EXPECT_GT(freed_while_busy_, blocks / 2) << "the kernels were too quick to prove anything";
  }

 private:
  struct Live {
    lamina_block_t block;
    size_t stream;
    unsigned seed;
  };

  // Up to 24 MiB. Half are round, so that layers which match sizes exactly reuse blocks too.
  uint64_t draw_size() {
    const uint64_t round = uint64_t{12} << random_() % 21;
    return random_() % 2 == 0 ? round : round + random_() % round / 4 * 4;
  }

  void retire(Allocator& allocator, size_t index, size_t last_user) {
    const Live one = live_[index];
    live_.erase(live_.begin() + static_cast<ptrdiff_t>(index));
    CUstream stream = streams_[last_user];
    if (last_user != one.stream) {
      MUST(cuEventRecord, handover_, streams_[one.stream]);
      MUST(cuStreamWaitEvent, stream, handover_, 0);
    }
    verify(one.block.device_address, one.block.span.size, one.seed, stream, kDelayCycles);
    if (CU(cuStreamQuery)(stream) == CUDA_ERROR_NOT_READY) ++freed_while_busy_;
    allocator.free(one.block, stream);
  }

  std::mt19937_64 random_{1};
  std::array<CUstream, kStreams> streams_{};
  std::vector<Live> live_;
  CUevent handover_ = nullptr;
  unsigned seed_ = 0;
  unsigned freed_while_busy_ = 0;
};

TEST_F(Churn, TheCheckSeesABlockThatWasHandedOnTooEarly) {
  const Chain chain = Chain::create("cuda");
  const Stream first = chain.create_stream();
  const Stream second = chain.create_stream();
  const Buffer buffer = chain.allocate({.size = kMiB});
  const uint64_t address = buffer.info().device_address;
  paint(address, kMiB, 1, static_cast<CUstream>(first.native()));
  first.synchronize();
  verify(address, kMiB, 1, static_cast<CUstream>(first.native()), 500 * kDelayCycles);
  paint(address, kMiB, 2, static_cast<CUstream>(second.native()));
  EXPECT_GT(tally().damaged_words, 0U);
}

TEST_F(Churn, ThePointerApiKeepsEveryBlockIntact) {
  const Chain chain = Chain::default_for(0);
  ASSERT_STREQ(chain.info().name, "arena") << "set LAMINA_CHAIN=cuda+arena";
  PointerApi allocator;
  for (const size_t registered : {kStreams, kStreams / 2, size_t{0}}) {
    SCOPED_TRACE(concat(registered, " registered streams"));
    run(allocator, registered, 1500);
  }
  chain.trim();
  EXPECT_EQ(chain.driver().statistics().device.held_bytes, 0U);
}

TEST_F(Churn, OtherChainsKeepEveryBlockIntact) {
  for (const char* spec : {"cuda+arena:mode=slabs", "cuda+caching", "cuda+mempool",
                           "cuda+mempool+arena:mode=slabs", "cuda+mempool+caching+debug"}) {
    const Chain chain = Chain::create(spec);
    BlockApi allocator(chain);
    for (const size_t registered : {kStreams, kStreams / 2}) {
      SCOPED_TRACE(concat(spec, ", ", registered, " registered streams"));
      run(allocator, registered, 300);
    }
    chain.trim();
    EXPECT_EQ(chain.driver().statistics().device.held_bytes, 0U) << spec;
  }
}

}  // namespace
}  // namespace lamina::test
