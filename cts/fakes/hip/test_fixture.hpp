// What the simulator's own tests share.
#pragma once

#include <gmock/gmock.h>

#include <lamina_sim/native.hpp>

#define HIP(name) LAMINA_SIM_HIP(sim, name)
#define EXPECT_HIP(call) EXPECT_EQ(call, hipSuccess)

namespace lamina::sim {

constexpr size_t kMiB = size_t{1} << 20;
constexpr hipMemAllocationProp kPageOnDevice0{
    hipMemAllocationTypePinned, 0, {hipMemLocationTypeDevice, 0}};
constexpr hipMemAccessDesc kAccessFromDevice0{{hipMemLocationTypeDevice, 0},
                                              hipMemAccessFlagsProtReadWrite};

inline void* offset(void* pointer, size_t bytes) { return static_cast<char*>(pointer) + bytes; }

// Two non-blocking streams on a 64 MiB device. A test must leave no leak and no other misuse.
class SimulatorTest : public testing::Test {
 protected:
  void TearDown() override {
    sim.stop_failing();
    sim.destroy_stream(a);
    sim.destroy_stream(b);
    EXPECT_THAT(sim.take_misuse(), testing::IsEmpty());
    EXPECT_THAT(sim.leaks(), testing::IsEmpty());
    sim.take_last_error();
  }

  void act_as(int version, uint32_t faults = 0) const {
    sim.configure(
        {.device_bytes = 64 * kMiB, .version = version, .faults = faults, .collect_misuse = true});
  }
  void expect_misuse(const char* cause) const {
    EXPECT_THAT(sim.take_misuse(), testing::ElementsAre(testing::HasSubstr(cause)));
  }
  void expect_misuse(hipError_t result, const char* cause) const {
    EXPECT_NE(result, hipSuccess) << cause;
    expect_misuse(cause);
  }

  hipEvent_t create_event() const {
    hipEvent_t event = nullptr;
    succeed(HIP(hipEventCreateWithFlags)(&event, hipEventDisableTiming));
    return event;
  }

  Native sim{{.device_bytes = 64 * kMiB, .collect_misuse = true}};
  hipStream_t a = sim.create_stream();
  hipStream_t b = sim.create_stream();
};

}  // namespace lamina::sim
