// What the out-of-memory error says, for each way to run out, on a simulated card.
#include <unistd.h>

#include <lamina/guards.hpp>
#include <lamina_sim/control.hpp>
#include <lamina_test/failure.hpp>

namespace lamina::test {
namespace {

using testing::Not;

class Exhaustion : public testing::Test {
 protected:
  ~Exhaustion() override { unsetenv("SIMULATED_NVML_PROCESSES"); }

  void hold(const Chain& chain, uint64_t size, int count = 1) {
    while (count-- > 0) held_.push_back(chain.allocate({.size = size}));
  }
  static std::string refusal(const Chain& chain, const lamina_request_t& request) {
    lamina_block_t block{};
    return outcome(api().block_allocate(chain.get(), &request, LAMINA_HOST_STREAM, &block));
  }
  static void list_processes(const std::string& ids_and_bytes) {
    setenv("SIMULATED_NVML_PROCESSES", ids_and_bytes.c_str(), 1);
  }

  sim::Simulator simulator_{{.device_bytes = 16 * kGiB, .host_bytes = kGiB}};
  std::vector<Buffer> held_;
};

TEST_F(Exhaustion, AJobThatIsTooLargeIsToldByHowMuchAndEachTotalOnce) {
  const Chain chain = Chain::create("hip+limit+arena");
  hold(chain, 8 * kGiB);
  hold(chain, kGiB, 7);
  EXPECT_EQ(refusal(chain, {.size = 3 * kGiB}),
            "out of memory: out of memory: asked for 3 GiB (3221225472 bytes) from heap "
            "'device_local' of hip+limit+arena on device 0\n"
            "  The job needs more than the card has: at least 18 GiB, which is 2 GiB more than the "
            "16 GiB that it can get.\n"
            "  A leak would look the same, if earlier steps did fit.\n"
            "  hip+limit+arena holds 15 GiB, with 15 GiB live\n"
            "  largest live blocks: 8 GiB, 7 x 1 GiB\n"
            "  the device has 1 GiB free of 16 GiB; the rest of this process and other processes "
            "hold 0 B\n"
            "  `lamina run --explain` names the lines that hold the memory, and any that grow with "
            "every step");
}

TEST_F(Exhaustion, ABudgetIsNotTheCardWhereverItLies) {
  for (const char* spec :
       {"hip+limit:4gib+arena", "hip+arena+limit:4gib", "hip+limit:4gib+arena+limit:8gib"}) {
    const Chain chain = Chain::create(spec);
    const Buffer live = chain.allocate({.size = 3 * kGiB});
    EXPECT_THAT(refusal(chain, {.size = 2 * kGiB}),
                says("more than its limit allows: at least 5 GiB, which is 1 GiB more than the 4"));
  }
}

TEST_F(Exhaustion, WhatTwoLinksShowAsIdleCountsOnce) {
  for (const char* spec : {"hip+mempool", "hip+debug+mempool"}) {
    const Chain chain = Chain::create(spec);
    const Buffer live = chain.allocate({.size = 3 * kKiB});
    EXPECT_THAT(refusal(chain, {.size = 17 * kGiB}), says("with 3 KiB live\n"));
  }
}

TEST_F(Exhaustion, AFullCardIsNotCalledFragmented) {
  const Chain chain = Chain::create("hip+limit:1gib+arena");
  hold(chain, 1022 * kMiB);
  hold(chain, kMiB / 4, 8);
  held_[1].reset();
  held_[3].reset();
  EXPECT_THAT(refusal(chain, {.size = kMiB / 2}), says("needs all that its limit allows"));
}

TEST_F(Exhaustion, SurvivorsThatPinTheirSlabsAreFragmentation) {
  const Chain chain = Chain::create("hip+limit:64mib+arena");
  hold(chain, kMiB, 64);
  for (size_t i = 0; i < held_.size(); i += 2) held_[i].reset();
  EXPECT_THAT(refusal(chain, {.size = 8 * kMiB}),
              says("Memory is fragmented: 32 MiB is unused", "64 MiB, with 32 MiB live"));
}

TEST_F(Exhaustion, AGraphsPoolIsCountedThoughItIsAnotherChain) {
  const Chain chain = Chain::create("hip+arena");
  const Chain pool = chain.extend("arena:hold=true");
  pool.allocate({.size = 10 * kGiB});
  EXPECT_THAT(refusal(chain, {.size = 10 * kGiB}),
              says("Graphs' pools hold the memory: 10 GiB is idle", "with 0 B live"));
}

TEST_F(Exhaustion, DuringCaptureTheDeviceIsNotAsked) {
  const Chain chain = Chain::create("hip+caching");
  chain.allocate({.size = 12 * kGiB});
  const CaptureScope capture(chain.get());
  const uint64_t queries = simulator_.calls("hipMemGetInfo");
  EXPECT_THAT(refusal(chain, {.size = 8 * kGiB}), says("pool cannot grow: 12 GiB is idle"));
  EXPECT_EQ(simulator_.calls("hipMemGetInfo"), queries);
}

TEST_F(Exhaustion, ARefusalWithRoomToSpareIsTheAllocators) {
  simulator_.fail_every_call("hipMalloc", sim::Simulator::kOutOfMemory);
  EXPECT_THAT(refusal(Chain::create("hip"), {.size = kMiB}), says("could not take the 16 GiB"));
}

TEST_F(Exhaustion, WhatIsHeldOutsideIsSplitWhereNvmlTellsHow) {
  // A second driver stands for the other user of the card.
  hold(Chain::create("cuda"), 12 * kGiB);
  const Chain chain = Chain::create("cuda");
  hold(chain, 3 * kGiB);
  const lamina_request_t request{.size = 2 * kGiB};
  const auto unsplit = says("Another process, or another library in this one, holds 12 GiB",
                            "the rest of this process and other processes hold 12 GiB");
  EXPECT_THAT(refusal(chain, request), unsplit);

  list_processes(concat("1 ", 11 * kGiB, " ", getpid(), " ", 4 * kGiB));
  EXPECT_THAT(refusal(chain, request),
              says("Another process holds 11 GiB of the card's 16 GiB, which leaves the job 4 GiB.",
                   "the rest of this process holds 1 GiB, and other processes 11 GiB"));
  // With the ids of a container's host, only a process that alone is large enough can be this one.
  list_processes(concat("0 ", 11 * kGiB, " 0 ", 4 * kGiB));
  EXPECT_THAT(refusal(chain, request), unsplit);
  list_processes(concat("0 ", kGiB, " 0 ", 14 * kGiB));
  EXPECT_THAT(refusal(chain, request), says("Another library in this process holds 11 GiB"));
}

TEST_F(Exhaustion, NvmlIsNotAskedWhenABudgetRefused) {
  list_processes(concat(getpid(), " ", kGiB));
  EXPECT_THAT(refusal(Chain::create("cuda+limit:1gib"), {.size = 2 * kGiB}),
              says("16 GiB free of 16 GiB; the rest of this process and other processes hold"));
  EXPECT_THAT(refusal(Chain::create("cuda"), {.size = 17 * kGiB}),
              says("the rest of this process holds"));
}

TEST_F(Exhaustion, HostMemoryGetsNoVerdictOnTheCard) {
  EXPECT_THAT(refusal(Chain::create("hip+arena"),
                      {.size = 2 * kGiB, .memory_type = LAMINA_MEMORY_HOST_LOCAL}),
              AllOf(says("asked for 2 GiB", "holds 0 B"), Not(says("card"))));
}

}  // namespace
}  // namespace lamina::test
