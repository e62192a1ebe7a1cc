// A fixture that uses CUDA as a host does: its own context, streams and kernels.
#pragma once

#include <cuda.h>
#include <gtest/gtest.h>

#include <lamina/host.hpp>

// A function of the libcuda that the driver opened. cuda.h's macros choose its version.
#define CU(function) CU_EXPANDED(function)
#define CU_EXPANDED(function) \
  reinterpret_cast<decltype(&(function))>(lamina::test::Card::find(#function))
// Calls one, and throws if it fails.
#define MUST(function, ...) lamina::test::Card::require(CU(function)(__VA_ARGS__), #function)

namespace lamina::test {

class Card : public testing::Test {
 public:
  static void* find(const char* name);
  static void require(CUresult result, const char* name);

 protected:
  // Long enough for the host to get well ahead of the device.
  static constexpr long long kDelayCycles = 400'000;

  void SetUp() override;
  void TearDown() override;

  static CUstream create_stream();
  // Both cover the whole words of `size` bytes.
  void paint(uint64_t address, uint64_t size, unsigned seed, CUstream stream) const;
  void verify(uint64_t address, uint64_t size, unsigned seed, CUstream stream,
              long long delay_cycles = 0) const;

  struct Tally {
    uint64_t checked_blocks;
    uint64_t damaged_words;
  };
  // What `verify` has found in this test. Waits for the device.
  Tally tally() const;

  CUcontext context = nullptr;

 private:
  CUmodule module_ = nullptr;
  CUfunction paint_ = nullptr;
  CUfunction verify_ = nullptr;
  CUdeviceptr tally_ = 0;
};

}  // namespace lamina::test
