#include <sys/wait.h>
#include <unistd.h>

#include "test_fixture.hpp"

namespace lamina::sim {
namespace {

using testing::HasSubstr;
using Control = SimulatorTest;

TEST_F(Control, FailsTheNthCallAndCountsAll) {
  sim.fail_call("hipMalloc", 2, hipErrorOutOfMemory);
  sim.free(sim.malloc(16));
  EXPECT_EQ(sim.failed_function(), "");
  void* block = nullptr;
  EXPECT_EQ(HIP(hipMalloc)(&block, 16), hipErrorOutOfMemory);
  EXPECT_EQ(sim.failed_function(), "hipMalloc");
  block = sim.malloc(16);
  EXPECT_EQ(sim.calls("hipMalloc"), 3);

  sim.fail_call(Simulator::kAnyFunction);
  EXPECT_EQ(HIP(hipFree)(block), hipErrorUnknown);
  EXPECT_THAT(sim.leaks(), testing::ElementsAre("stream", "stream"));
  sim.free(block);
}

TEST_F(Control, ListsEveryKindOfLeak) {
  act_as(kRocm10);
  char host = 0;
  void* pinned = nullptr;
  void* range = nullptr;
  void* page = nullptr;
  void* pooled = nullptr;
  void* device = sim.malloc(100);
  hipEvent_t event = create_event();
  EXPECT_HIP(HIP(hipHostMalloc)(&pinned, 16, 0));
  EXPECT_HIP(HIP(hipHostRegister)(&host, 1, 0));
  EXPECT_HIP(HIP(hipMallocAsync)(&pooled, 16, a));
  EXPECT_HIP(HIP(hipMemAddressReserve)(&range, kMiB, 0, nullptr, 0));
  EXPECT_HIP(HIP(hipMemCreate)(&page, kMiB, &kPageOnDevice0, 0));
  EXPECT_HIP(HIP(hipMemMap)(range, kMiB, 0, page, 0));
  EXPECT_THAT(sim.leaks(), testing::UnorderedElementsAre(
                               HasSubstr("device memory: 100 bytes"), HasSubstr("pinned memory"),
                               HasSubstr("registration"), HasSubstr("pool memory"),
                               HasSubstr("mapping"), "page", "event"));
  EXPECT_HIP(HIP(hipMemUnmap)(range, kMiB));
  EXPECT_HIP(HIP(hipMemRelease)(page));
  EXPECT_HIP(HIP(hipMemAddressFree)(range, kMiB));
  EXPECT_HIP(HIP(hipHostUnregister)(&host));
  EXPECT_HIP(HIP(hipHostFree)(pinned));
  EXPECT_HIP(HIP(hipEventDestroy)(event));
  sim.free(pooled);
  sim.free(device);
  sim.synchronize(a);
}

TEST_F(Control, TheLastErrorStaysOnlyFrom7) {
  for (const int version : {kRocm63, kRocm71}) {
    act_as(version);
    EXPECT_EQ(HIP(hipSetDevice)(2), hipErrorInvalidDevice);
    sim.set_device(0);
    EXPECT_EQ(sim.take_last_error(), version == kRocm63 ? hipSuccess : hipErrorInvalidDevice);
    EXPECT_HIP(sim.take_last_error());
  }
}

TEST_F(Control, OlderBuildsLackSymbolsAndFeatures) {
  const auto features = [](const char* path) {
    const Native old({}, path);
    std::vector<int> found{old.version(), old.has("hipLaunchHostFunc"), old.has("hipStreamGetId")};
    for (const auto attribute : {hipDeviceAttributeMemoryPoolsSupported,
                                 hipDeviceAttributeVirtualMemoryManagementSupported}) {
      LAMINA_SIM_HIP(old, hipDeviceGetAttribute)(&found.emplace_back(-1), attribute, 0);
    }
    return found;
  };
  EXPECT_THAT(features(LAMINA_SIM_52), testing::ElementsAre(kRocm52, 0, 0, 0, -1));
  EXPECT_THAT(features(LAMINA_SIM_60), testing::ElementsAre(kRocm60, 1, 0, 0, 0));
  EXPECT_THAT(features(LAMINA_SIM_63), testing::ElementsAre(kRocm63, 1, 0, 1, 1));
  EXPECT_EQ(sim.version(), kRocm71);
  EXPECT_TRUE(sim.has("hipStreamGetId"));
}

TEST_F(Control, CallingHipInAForkedChildIsMisuse) {
  const pid_t child = fork();
  if (child == 0) _exit(HIP(hipFree)(nullptr) == hipErrorNotInitialized ? 0 : 1);
  int status = -1;
  waitpid(child, &status, 0);
  EXPECT_EQ(status, 0);
}

// Each of these runs in a process that has not yet loaded the simulator.
class Process : public testing::Test {
 protected:
  void SetUp() override { GTEST_FLAG_SET(death_test_style, "threadsafe"); }

  template <class Function>
  static Function* load(const char* variable, const char* value, const char* name) {
    setenv(variable, value, 1);
    void* library = dlopen(std::getenv("LAMINA_HIP_LIBRARY"), RTLD_NOW);
    return reinterpret_cast<Function*>(dlsym(library, name));
  }
  [[noreturn]] static void exit_with_malloc(const char* variable, const char* value) {
    void* block = nullptr;
    std::exit(load<decltype(hipMalloc)>(variable, value, "hipMalloc")(&block, 2 * kMiB));
  }
};

TEST_F(Process, MisuseAbortsUnlessItIsCollectedAndTaken) {
  const auto misuse = [](bool collect) {
    Native sim({.collect_misuse = collect});
    HIP(hipFree)(&sim);
  };
  EXPECT_DEATH(misuse(false), "misuse of hipFree: the pointer is already freed");
  EXPECT_DEATH(misuse(true), "ignored misuse of hipFree");
}

TEST_F(Process, FollowsTheEnvironment) {
  using testing::ExitedWithCode;
  EXPECT_EXIT(exit_with_malloc("LAMINA_SIM_CHECK_LEAKS", "0"), ExitedWithCode(0), "");
  EXPECT_EXIT(exit_with_malloc("LAMINA_SIM_CHECK_LEAKS", "1"), ExitedWithCode(1), "leaked device");
  EXPECT_EXIT(exit_with_malloc("LAMINA_SIM_DEVICES", "0"), ExitedWithCode(hipErrorNoDevice), "");
  EXPECT_EXIT(exit_with_malloc("LAMINA_SIM_DEVICE_MIB", "1"), ExitedWithCode(2), "");
  EXPECT_EXIT(exit_with_malloc("LAMINA_SIM_FAIL", "hipMalloc:1:17"), ExitedWithCode(17), "");
  EXPECT_EXIT(exit_with_malloc("LAMINA_SIM_FAIL", "hipMalloc:2"), ExitedWithCode(0), "");
  EXPECT_DEATH(exit_with_malloc("LAMINA_SIM_DEVICE_MIB", "1gib"), "needs a whole number");
}

}  // namespace
}  // namespace lamina::sim
