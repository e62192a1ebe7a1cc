// The tests link liblamina-preload.so, so a vendor's function that they call by name is
// intercepted. `hip` reaches the simulator directly.
#pragma once

#include <gmock/gmock.h>

#include <lamina/host.hpp>
#include <lamina_sim/native.hpp>

namespace lamina::intercept {

class InterceptTest : public testing::Test {
 protected:
  static void use_chain(const char* spec) { setenv("LAMINA_CHAIN", spec, 1); }

  static uint64_t live_bytes(uint32_t device = 0) {
    return Chain::default_for(device).statistics().device.live_bytes;
  }

  template <class Body>
  static std::string said_by(Body body) {
    testing::internal::CaptureStderr();
    body();
    return testing::internal::GetCapturedStderr();
  }

  static auto is_one_line_with(const std::string& text) {
    return testing::AllOf(testing::HasSubstr(text), testing::MatchesRegex("lamina: [^\n]*\n"));
  }

  sim::Native hip{{.device_bytes = kGiB}};
};

}  // namespace lamina::intercept
