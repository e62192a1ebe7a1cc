// Tests that run on `hip` and on `cuda`, both over the simulator.
#pragma once

#include <lamina/sharing.hpp>
#include <lamina_test/hip_fixture.hpp>

namespace lamina::test {

class EitherDriver : public HipChainTest {
 protected:
  // The stand-in for CUDA changes HIP's device, and does not clear its last error.
  void TearDown() override {
    hip.stop_failing();
    hip.set_device(0);
    if (!is_hip()) hip.take_last_error();
    HipChainTest::TearDown();
  }

  static bool is_hip() { return std::string_view(GetParam()) == "hip"; }
  // `rest` starts with the driver's options, or with a layer.
  static Chain create(const std::string& rest = "") { return Chain::create(GetParam() + rest); }
};

}  // namespace lamina::test
