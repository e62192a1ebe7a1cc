// Random programs that lean on PyTorch's rule of reuse. Each use of a block is queued before its
// free, without record_stream, and streams are ordered only before the owner's next allocation.
#include <random>
#include <set>

#include "fixture.hpp"

namespace lamina::pytorch {
namespace {

class Program {
 public:
  Program(Device& device, sim::Native& hip, unsigned seed)
      : device_(device), hip_(hip), random_(seed) {
    for (sim::hipStream_t& stream : streams_) stream = hip.create_stream();
  }

  // Returns how many of its reads did not see what had been written.
  int count_wrong_reads() {
    auto* results = static_cast<uint8_t*>(hip_.malloc(kSteps));
    for (size_t step = 0; step < kSteps; ++step) {
      const size_t owner = random_() % kStreams;
      const size_t reader = (owner + 1 + random_() % (kStreams - 1)) % kStreams;
      const size_t size = (1 + random_() % 8) * (random_() % 2 == 0 ? 64 * kKiB : 3 * kMiB);
      for (const size_t earlier : std::exchange(readers_[owner], {})) finish(earlier);
      void* block = device_.allocate(size, {reinterpret_cast<StreamHandle>(streams_[owner])});
      finish(owner);
      hip_.fill(block, static_cast<uint8_t>(step + 1), size, streams_[owner]);
      hip_.synchronize(streams_[owner]);

      // The allocator may wait for the device, so the hold has to give up by itself.
      if (!holds_[reader])
        holds_[reader].emplace(hip_, streams_[reader], std::chrono::milliseconds(5));
      hip_.copy(results + step, block, 1, streams_[reader]);
      readers_[owner].insert(reader);
      device_.free(block);
      if (random_() % 16 == 0) device_.empty_cache();
    }
    for (size_t stream = 0; stream < kStreams; ++stream) finish(stream);
    const std::vector<uint8_t> seen = hip_.read(results, kSteps);
    int wrong = 0;
    for (size_t step = 0; step < kSteps; ++step) wrong += seen[step] != step + 1 ? 1 : 0;
    return wrong;
  }

 private:
  static constexpr size_t kStreams = 4;
  static constexpr size_t kSteps = 100;

  void finish(size_t stream) {
    holds_[stream].reset();
    hip_.synchronize(streams_[stream]);
  }

  Device& device_;
  sim::Native& hip_;
  std::mt19937 random_;
  std::array<sim::hipStream_t, kStreams> streams_{};
  std::array<std::optional<sim::Hold>, kStreams> holds_;
  std::array<std::set<size_t>, kStreams> readers_;  // of the blocks that each stream has freed
};

class ReuseRule : public Adapter {};
INSTANTIATE_TEST_SUITE_P(Chains, ReuseRule,
                         testing::Values(kPages, "hip+limit+arena:overlap=true",
                                         "hip+limit:48mib+arena:mode=pages,overlap=true"));

TEST_P(ReuseRule, EveryReadSeesWhatWasWritten) {
  for (unsigned seed = 0; seed < 4; ++seed) {
    EXPECT_EQ(Program(device, hip(), seed).count_wrong_reads(), 0) << "seed " << seed;
  }
}

class NoGracePeriod : public Adapter {};
INSTANTIATE_TEST_SUITE_P(Chains, NoGracePeriod, testing::Values("hip+caching"));

TEST_P(NoGracePeriod, IsWarnedOfAndSuchProgramsGoWrong) {
  struct Handler : c10::WarningHandler {
    void process(const c10::Warning& warning) override { text = warning.msg(); }
    std::string text;
  } handler;
  const c10::WarningUtils::WarningHandlerGuard guard(&handler);
  Device& unprotected = open(0);
  EXPECT_THAT(handler.text, HasSubstr("has no grace period"));
  int wrong = 0;
  for (unsigned seed = 0; seed < 8 && wrong == 0; ++seed) {
    wrong = Program(unprotected, hip(), seed).count_wrong_reads();
  }
  EXPECT_GT(wrong, 0);
}

}  // namespace
}  // namespace lamina::pytorch
