#include "fixture.hpp"

extern "C" {
int cuGetProcAddress(const char* name, void** function, int version, uint64_t flags);
int cuGetProcAddress_v2(const char* name, void** function, int version, uint64_t flags,
                        int* status);
int cuMemAlloc_v2(void** pointer, size_t size);
int cuMemAllocPitch_v2(void** pointer, size_t* pitch, size_t width, size_t height,
                       unsigned element);
int cuMemFree_v2(void* pointer);
int cuMemAllocAsync(void** pointer, size_t size, void* stream);
int cuMemAllocAsync_ptsz(void** pointer, size_t size, void* stream);
int cuMemFreeAsync(void* pointer, void* stream);
int cuMemFreeAsync_ptsz(void* pointer, void* stream);
int cuPointerGetAttribute(void* value, int attribute, void* pointer);
int cuIpcGetMemHandle(void* handle, void* pointer);
int cuStreamDestroy_v2(void* stream);
int cuCtxEnablePeerAccess(uint64_t context, unsigned flags);
int cuDevicePrimaryCtxReset_v2(int device);
}

namespace lamina::intercept {
namespace {

using sim::succeed;

class CudaCalls : public InterceptTest {
 protected:
  // As the fake numbers them.
  static constexpr uint64_t kFirstPrimary = 1;
  static constexpr uint64_t kSecondPrimary = 2;
  static constexpr uint64_t kOwnContext = 0x101;

  CudaCalls() {
    use_chain("cuda+arena");
    enter(kFirstPrimary);
  }

  void enter(uint64_t context) const { cuda.function<int(uint64_t)>("cuCtxSetCurrent")(context); }

  static void* device_memory(size_t size) {
    void* pointer = nullptr;
    succeed(cuMemAlloc_v2(&pointer, size));
    return pointer;
  }

  const sim::Library cuda{"libcuda.so.1"};
};

TEST_F(CudaCalls, TheResolversSwapOnlyWhatTheyKnow) {
  const auto vendors = [&](const char* name) {
    return reinterpret_cast<void*>(cuda.function<void()>(name));
  };
  const auto resolve = [](const char* name, int version, uint64_t flags = 0) {
    void* older = nullptr;
    void* newer = nullptr;
    cuGetProcAddress(name, &older, version, flags);
    succeed(cuGetProcAddress_v2(name, &newer, version, flags, nullptr));
    EXPECT_EQ(older, newer) << name;
    return newer;
  };
  EXPECT_NE(resolve("cuMemAlloc", 3020), vendors("cuMemAlloc_v2"));
  EXPECT_EQ(resolve("cuMemAlloc", 13000, 2), resolve("cuMemAlloc", 3020));
  EXPECT_EQ(resolve("cuMemAlloc", 2000), vendors("cuMemAlloc"));
  EXPECT_EQ(resolve("cuMemAllocManaged", 13000), vendors("cuMemAllocManaged"));
  EXPECT_EQ(resolve("cuNoSuchCall", 13000), nullptr);
  EXPECT_NE(resolve("cuMemAllocAsync", 11020, 2), vendors("cuMemAllocAsync_ptsz"));
  EXPECT_NE(resolve("cuMemAllocAsync", 11020, 2), resolve("cuMemAllocAsync", 11020));
  EXPECT_NE(resolve("cuGetProcAddress", 11030), resolve("cuGetProcAddress", 12000));
  EXPECT_FALSE(hip.has_context(0));
}

TEST_F(CudaCalls, BlocksAndPitchesSuitTextures) {
  for (const size_t size : {1, 256, 700, 513}) {
    EXPECT_EQ(reinterpret_cast<uintptr_t>(device_memory(size)) % 512, 0);
  }
  void* image = nullptr;
  size_t pitch = 0;
  succeed(cuMemAllocPitch_v2(&image, &pitch, 700, 3, 4));
  EXPECT_EQ(pitch, 1024);
  size_t size = SIZE_MAX;
  succeed(cuPointerGetAttribute(&size, /*the range's size*/ 12, image));
  EXPECT_EQ(size, 3 * pitch);
}

TEST_F(CudaCalls, AlignmentHidesNoOverrunFromDebug) {
  use_chain("cuda+arena+debug");
  void* block = device_memory(1000);
  EXPECT_EQ(reinterpret_cast<uintptr_t>(block) % 512, 0);
  hip.fill(block, 1, 1001, nullptr);
  EXPECT_THAT(said_by([&] {
                succeed(cuMemFree_v2(block));
                Chain::default_for(0).trim();
              }),
              testing::HasSubstr("overrun: a write at offset 1000"));
}

TEST_F(CudaCalls, OtherContextsKeepTheVendorsMemory) {
  void* ours = device_memory(512);
  enter(kOwnContext);
  void* theirs = device_memory(4096);
  succeed(cuMemAllocAsync(&theirs, 4096, nullptr));
  EXPECT_EQ(live_bytes(), 512);
  hip.fill(ours, 1, 512, nullptr);
  succeed(cuMemFreeAsync(ours, nullptr));
  EXPECT_EQ(live_bytes(), 0);
  EXPECT_EQ(LAMINA_SIM_HIP(hip, hipStreamQuery)(nullptr), sim::hipSuccess);
  enter(0);
  EXPECT_EQ(cuMemAlloc_v2(&theirs, 8), sim::hipErrorInvalidContext);
}

TEST_F(CudaCalls, NeitherDestroyingAStreamNorFreeingItsMemoryWaits) {
  void* stream = hip.create_stream();
  void* block = nullptr;
  succeed(cuMemAllocAsync(&block, 4096, stream));
  sim::Hold hold(hip, stream);
  succeed(cuMemFree_v2(block));
  succeed(cuStreamDestroy_v2(stream));
  EXPECT_EQ(LAMINA_SIM_HIP(hip, hipStreamQuery)(stream), sim::hipErrorNotReady);
  hold.release();
  hip.synchronize(stream);

  stream = hip.create_stream();
  succeed(cuMemAllocAsync(&block, 4096, stream));
  hip.synchronize(stream);
  succeed(cuMemFree_v2(device_memory(512)));
  succeed(cuMemFree_v2(block));
  succeed(cuStreamDestroy_v2(stream));
  EXPECT_EQ(hip.calls("hipStreamDestroy"), 2);
  EXPECT_EQ(live_bytes(), 0);
}

TEST_F(CudaCalls, APerThreadNullStreamIsNotTheLegacyOne) {
  use_chain("cuda+arena:mode=slabs");  // in the simulator, mapping a page would wait for the stream
  void* first = nullptr;
  void* next = nullptr;
  succeed(cuMemAllocAsync_ptsz(&first, 4096, nullptr));
  const sim::Hold hold(hip, sim::hipStreamPerThread);
  succeed(cuMemFreeAsync_ptsz(first, nullptr));
  succeed(cuMemAllocAsync(&next, 4096, nullptr));
  EXPECT_NE(next, first);
  succeed(cuMemAllocAsync(&next, 4096, sim::hipStreamPerThread));
  EXPECT_EQ(next, first);
}

TEST_F(CudaCalls, PagesAreNotForIpcButWhatPassesThroughIs) {
  setenv("LAMINA_PASS_THROUGH", "4mib", 1);
  sim::hipIpcMemHandle_t handle{};
  for (const int passes : {0, 1}) {
    void* block = device_memory(passes != 0 ? 4 * kMiB : 2 * kMiB);
    int is_capable = -1;
    succeed(cuPointerGetAttribute(&is_capable, 10, block));
    EXPECT_EQ(is_capable, passes);
    EXPECT_EQ(cuIpcGetMemHandle(&handle, block) == 0, passes);
  }
}

// The simulator aborts on a fill from a device that has no access.
TEST_F(CudaCalls, APeerReachesPages) {
  void* block = device_memory(4096);
  enter(kSecondPrimary);
  succeed(cuCtxEnablePeerAccess(kFirstPrimary, 0));
  hip.set_device(1);
  hip.fill(block, 6, 4096, nullptr);
  EXPECT_TRUE(hip.holds(block, 6, 4096));
}

TEST_F(CudaCalls, AResetGivesThePagesBack) {
  device_memory(4096);
  EXPECT_THAT(said_by([] { cuDevicePrimaryCtxReset_v2(0); }), is_one_line_with("reset"));
  EXPECT_EQ(hip.used_bytes(), 0);
}

}  // namespace
}  // namespace lamina::intercept
