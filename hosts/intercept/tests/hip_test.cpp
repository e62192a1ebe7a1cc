#include <array>
#include <future>
#include <thread>

#include "../preload/names.h"
#include "fixture.hpp"

struct hipExtent {
  size_t width, height, depth;
};
struct hipPitchedPtr {
  void* pointer;
  size_t pitch, width, height;
};

extern "C" {
int hipMalloc3D(hipPitchedPtr* out, hipExtent extent);
int hipExtMallocWithFlags(void** pointer, size_t size, unsigned flags);
int hipMallocPitch(void** pointer, size_t* pitch, size_t width, size_t height);
int hipMemAllocPitch(void** pointer, size_t* pitch, size_t width, size_t height, unsigned element);
int hipMemPtrGetInfo(void* pointer, size_t* size);
int hipDrvPointerGetAttributes(unsigned count, const int* attributes, void** values, void* pointer);
int hipStreamBeginCapture_spt(void* stream, int mode);
int hipStreamEndCapture_spt(void* stream, void** graph);
int hipDeviceReset();
}

namespace lamina::intercept {
namespace {

using namespace sim;
using namespace std::chrono_literals;

class HipCalls : public InterceptTest {
 protected:
  HipCalls() { use_chain("hip+arena"); }

  static void* plain(size_t size) {
    void* pointer = nullptr;
    succeed(hipMalloc(&pointer, size));
    return pointer;
  }
  static void* ordered(size_t size, hipStream_t stream) {
    void* pointer = nullptr;
    succeed(hipMallocAsync(&pointer, size, stream));
    return pointer;
  }
  static hipMemPool_t make_pool(int handle_types) {
    const hipMemPoolProps properties{
        hipMemAllocationTypePinned, handle_types, {hipMemLocationTypeDevice, 0}};
    hipMemPool_t pool = nullptr;
    succeed(hipMemPoolCreate(&pool, &properties));
    return pool;
  }
  static size_t reported_free() {
    size_t free_bytes = 0;
    size_t total_bytes = 0;
    succeed(hipMemGetInfo(&free_bytes, &total_bytes));
    return free_bytes;
  }
};

TEST_F(HipCalls, EveryEntryPointHasAHook) {
  void* library = dlopen(LAMINA_INTERCEPT_LIBRARY, RTLD_NOW);
  const auto find =
      reinterpret_cast<void* (*)(const char*)>(dlsym(library, "lamina_intercept_hook"));
#define LAMINA_NAME(name) #name,
  for (const char* name : {LAMINA_INTERCEPTED(LAMINA_NAME) "hipMalloc3D"}) {
    EXPECT_NE(find(name), nullptr) << name;
  }
  EXPECT_EQ(find("hipMallocManaged"), nullptr);
  EXPECT_EQ(find("cuMemAlloc"), nullptr);
  EXPECT_FALSE(hip.has_context(0));
}

TEST_F(HipCalls, APlainBlockIsNotOneThatAStreamStillUses) {
  hipStream_t busy = hip.create_stream();
  void* first = ordered(4096, busy);
  Hold hold(hip, busy);
  hip.fill(first, 1, 4096, busy);
  succeed(hipFreeAsync(first, busy));
  void* second = plain(4096);
  hipStream_t other = hip.create_stream();
  hip.fill(second, 2, 4096, other);
  hip.synchronize(other);
  hold.release();
  hip.synchronize(busy);
  EXPECT_TRUE(hip.holds(second, 2, 4096));
}

TEST_F(HipCalls, APlainFreeWaitsForEveryStream) {
  for (void* block : {plain(4096), ordered(4096, nullptr)}) {
    Hold hold(hip, hip.create_stream());
    auto freeing = std::async(std::launch::async, [&] { return hipFree(block); });
    EXPECT_EQ(freeing.wait_for(50ms), std::future_status::timeout);
    hold.release();
    EXPECT_EQ(freeing.get(), hipSuccess);
  }
  EXPECT_EQ(live_bytes(), 0);
}

TEST_F(HipCalls, DeferredFreesKeepBoundedMemoryUntilAWait) {
  setenv("LAMINA_DEFER_FREES", "1", 1);
  void* block = plain(200 * kMiB);
  {
    const Hold hold(hip, hip.create_stream());
    succeed(hipFree(block));
    EXPECT_EQ(live_bytes(), 200 * kMiB);
  }
  EXPECT_EQ(reported_free(), kGiB);
  block = plain(900 * kMiB);  // fits only once the other is gone
  succeed(hipFree(block));
  EXPECT_EQ(live_bytes(), 0);
}

TEST_F(HipCalls, AThreadThatRunsOutGetsWhatAnotherIsWaitingToFree) {
  setenv("LAMINA_DEFER_FREES", "1", 1);
  use_chain("hip");
  void* block = plain(600 * kMiB);
  Hold hold(hip, hip.create_stream());
  auto freeing = std::async(std::launch::async, [&] { return hipFree(block); });
  ASSERT_EQ(freeing.wait_for(50ms), std::future_status::timeout);
  auto allocating = std::async(std::launch::async, [] {
    while (reported_free() != kGiB) std::this_thread::yield();
    return plain(600 * kMiB);
  });
  EXPECT_EQ(allocating.wait_for(50ms), std::future_status::timeout);
  hold.release();
  EXPECT_NE(allocating.get(), nullptr);
  EXPECT_EQ(freeing.get(), hipSuccess);
}

TEST_F(HipCalls, WhatIsNotOursGoesToTheVendor) {
  plain(256);
  void* foreign = hip.malloc(4096);
  const uint64_t frees = hip.calls("hipFree");
  succeed(hipFree(foreign));
  succeed(hipFree(nullptr));
  EXPECT_EQ(hip.calls("hipFree"), frees + 2);
  EXPECT_EQ(plain(0), nullptr);
  succeed(hipExtMallocWithFlags(&foreign, 4096, /*fine-grained*/ 1));
  size_t size = 0;
  succeed(hipMemPtrGetInfo(foreign, &size));
  EXPECT_EQ(size, 4096);
  EXPECT_EQ(hipMemAllocPitch(&foreign, &size, 100, 2, /*element=*/3), hipErrorInvalidValue);
  EXPECT_EQ(live_bytes(), 256);
  succeed(hipExtMallocWithFlags(&foreign, 512, 0));
  EXPECT_EQ(live_bytes(), 256 + 512);
}

TEST_F(HipCalls, RowsArePaddedAsHipPadsThem) {
  void* image = nullptr;
  size_t pitch = 0;
  succeed(hipMemAllocPitch(&image, &pitch, 300, 2, 4));
  EXPECT_EQ(pitch, 512);
  succeed(hipMallocPitch(&image, &pitch, 256, 3));
  EXPECT_EQ(pitch, 256);
  hipPitchedPtr volume{};
  succeed(hipMalloc3D(&volume, {700, 4, 5}));
  EXPECT_THAT(volume, testing::FieldsAre(testing::NotNull(), 768, 700, 4));
  EXPECT_EQ(live_bytes(), 2 * 512 + 3 * 256 + 20 * 768);
  succeed(hipMalloc3D(&volume, {700, 4, 0}));
  EXPECT_EQ(volume.pointer, nullptr);
}

TEST_F(HipCalls, ABadFreeSparesTheBlocksBesideIt) {
  void* first = plain(4096);
  auto* second = static_cast<char*>(plain(4096));
  hip.fill(second, 7, 4096, nullptr);
  succeed(hipFree(first));
  EXPECT_EQ(hipFree(first), hipErrorInvalidValue);
  EXPECT_EQ(hipGetLastError(), hipErrorInvalidValue);
  EXPECT_EQ(hipFreeAsync(second + 256, nullptr), hipErrorInvalidValue);
  EXPECT_TRUE(hip.holds(second, 7, 4096));
}

TEST_F(HipCalls, DebugHearsOfADoubleFreeOnPages) {
  use_chain("hip+arena:mode=pages+debug");
  void* block = plain(4096);
  succeed(hipFree(block));
  EXPECT_THAT(said_by([&] { EXPECT_EQ(hipFree(block), hipErrorInvalidValue); }),
              testing::HasSubstr("double free"));
}

TEST_F(HipCalls, LiveBlocksAreCheckedAtExit) {
  use_chain("hip+arena+debug");
  const auto overrun = [&] {
    hip.fill(plain(1000), 1, 1001, nullptr);
    std::exit(0);
  };
  EXPECT_EXIT(overrun(), testing::ExitedWithCode(0), "overrun: a write at offset 1000");
}

TEST_F(HipCalls, QueriesDescribeTheBlockAndNotItsSlab) {
  plain(256);
  auto* block = static_cast<char*>(plain(1000));
  void* base = nullptr;
  size_t size = 0;
  succeed(hipMemGetAddressRange(&base, nullptr, block + 999));
  succeed(hipMemPtrGetInfo(block + 999, &size));
  EXPECT_EQ(base, block);
  EXPECT_EQ(size, 1000);

  base = nullptr;
  std::array<uint32_t, 2> narrow = {0, 77};
  const std::array attributes = {/*start*/ 11, /*size*/ 12};
  std::array<void*, 2> values = {&base, narrow.data()};
  succeed(hipDrvPointerGetAttributes(2, attributes.data(), values.data(), block + 1));
  EXPECT_EQ(base, block);
  EXPECT_THAT(narrow, testing::ElementsAre(1000, 77));
}

TEST_F(HipCalls, IdleMemoryIsFreeAndTheVendorCanHaveIt) {
  succeed(hipFree(plain(768 * kMiB)));
  ASSERT_LT(hip.reported_free_bytes(), 512 * kMiB);
  EXPECT_EQ(reported_free(), kGiB);
  const hipMemAllocationProp properties{hipMemAllocationTypePinned, 0, {hipMemLocationTypeDevice}};
  void* page = nullptr;
  EXPECT_EQ(hipMemCreate(&page, 512 * kMiB, &properties, 0), hipSuccess);
  EXPECT_EQ(hipGetLastError(), hipSuccess);
  EXPECT_EQ(hipMemCreate(&page, kGiB, &properties, 0), hipErrorOutOfMemory);
}

TEST_F(HipCalls, TheTightestBudgetCapsTheFigures) {
  use_chain("hip+limit:64mib+limit:1gib+arena");
  plain(16 * kMiB);
  EXPECT_EQ(reported_free(), 48 * kMiB);
}

TEST_F(HipCalls, ABudgetCapsTheFiguresAndGivesTheVendorsCode) {
  use_chain("hip+limit:64mib+arena");
  succeed(hipFree(plain(48 * kMiB)));
  plain(16 * kMiB);
  size_t total = 0;
  succeed(hipMemGetInfo(nullptr, &total));
  EXPECT_EQ(total, 64 * kMiB);
  EXPECT_EQ(reported_free(), 48 * kMiB);
  void* refused = &total;
  for (const size_t size : {size_t{64 * kMiB}, size_t{kGiB << 20}, SIZE_MAX}) {
    EXPECT_EQ(hipMalloc(&refused, size), hipErrorOutOfMemory);
    EXPECT_EQ(refused, nullptr);
    EXPECT_EQ(hip.take_last_error(), hipErrorOutOfMemory);
  }
}

TEST_F(HipCalls, RetriesNeitherLeaveAnErrorNorLoseTheProgramsOwn) {
  hip.fail_call("hipMalloc", 1, hipErrorOutOfMemory);
  plain(4 * kMiB);
  EXPECT_EQ(hipGetLastError(), hipSuccess);

  ASSERT_EQ(LAMINA_SIM_HIP(hip, hipSetDevice)(9), hipErrorInvalidDevice);
  hip.fail_call("hipMalloc", 1, hipErrorOutOfMemory);
  plain(64 * kMiB);
  EXPECT_EQ(hipPeekAtLastError(), hipErrorInvalidDevice);
  EXPECT_EQ(hipGetLastError(), hipErrorInvalidDevice);
  EXPECT_EQ(hipGetLastError(), hipSuccess);
}

TEST_F(HipCalls, AFreeReportsAKernelsFault) {
  void* block = plain(4096);
  hip.fail_every_call("hipDeviceSynchronize", hipErrorIllegalAddress);
  EXPECT_EQ(hipFree(block), hipErrorIllegalAddress);
  EXPECT_EQ(hipGetLastError(), hipErrorIllegalAddress);
}

TEST_F(HipCalls, AChainThatCannotBeMadeIsAnErrorAndNeverSkipped) {
  use_chain("hip+limt:1gib");
  void* block = nullptr;
  EXPECT_THAT(said_by([&] {
                EXPECT_EQ(hipMalloc(&block, 8), hipErrorInvalidValue);
                EXPECT_EQ(hipMalloc(&block, 8), hipErrorInvalidValue);
              }),
              is_one_line_with("limt"));
}

TEST_F(HipCalls, ABadSizeToPassThroughIsAnError) {
  setenv("LAMINA_PASS_THROUGH", "8g", 1);
  void* block = nullptr;
  EXPECT_THAT(said_by([&] { EXPECT_NE(hipMalloc(&block, 8), hipSuccess); }),
              is_one_line_with("LAMINA_PASS_THROUGH"));
}

TEST_F(HipCalls, AnotherDriversChainLeavesThemToTheVendor) {
  use_chain("host+arena");
  EXPECT_THAT(said_by([] { plain(8), plain(8); }), is_one_line_with("does not allocate from HIP"));
  EXPECT_EQ(hip.calls("hipMalloc"), 2);
}

TEST_F(HipCalls, OnlyAWholeAllocationGetsAnIpcHandle) {
  use_chain("hip+arena:split=8mib");
  hipIpcMemHandle_t handle{};
  EXPECT_EQ(hipIpcGetMemHandle(&handle, plain(64 * kMiB)), hipSuccess);
  EXPECT_THAT(said_by([&] {
                EXPECT_EQ(hipIpcGetMemHandle(&handle, plain(1000)), hipErrorInvalidValue);
                EXPECT_EQ(hipIpcGetMemHandle(&handle, plain(1000)), hipErrorInvalidValue);
              }),
              is_one_line_with("--pass-through"));
}

TEST_F(HipCalls, StreamsShareMemoryAndGoWhenDestroyed) {
  for (int round = 0; round < 40; ++round) {
    hipStream_t stream = hip.create_stream();
    void* block = ordered(64 * kMiB, stream);
    hip.fill(block, 1, 64 * kMiB, stream);
    succeed(hipFreeAsync(block, stream));
    succeed(hipStreamDestroy(stream));
  }
  succeed(hipStreamDestroy(hip.create_stream()));
  EXPECT_EQ(hip.calls("hipStreamDestroy"), 41);
  EXPECT_EQ(hip.calls("hipDeviceSynchronize"), 0);
  EXPECT_EQ(hip.used_bytes(), 64 * kMiB);
}

TEST_F(HipCalls, AStreamAllocatesOnItsOwnDeviceAndFreesForAnother) {
  hip.set_device(1);
  hipStream_t stream = hip.create_stream();
  hip.set_device(0);
  ordered(512, stream);
  EXPECT_EQ(live_bytes(1), 512);
  void* block = plain(256);
  Hold hold(hip, stream);
  succeed(hipFreeAsync(block, stream));
  EXPECT_NE(plain(256), block);
  hold.release();
  Chain::default_for(0).trim();
  EXPECT_EQ(live_bytes(0), 256);
}

TEST_F(HipCalls, OnlyOrdinaryPoolsAreServed) {
  hipMemPool_t exportable = make_pool(hipMemHandleTypePosixFileDescriptor);
  void* block = nullptr;
  succeed(hipMallocFromPoolAsync(&block, 4096, exportable, nullptr));
  EXPECT_EQ(live_bytes(), 0);
  succeed(hipFreeAsync(block, nullptr));
  succeed(hipMemPoolDestroy(exportable));

  hipMemPool_t ordinary = make_pool(0);
  succeed(hipMallocFromPoolAsync(&block, 64 * kMiB, ordinary, nullptr));
  EXPECT_EQ(live_bytes(), 64 * kMiB);
  succeed(hipFreeAsync(block, nullptr));
  succeed(hipMemPoolTrimTo(ordinary, 0));
  EXPECT_EQ(Chain::default_for(0).statistics().device.held_bytes, 0);
}

// The simulator aborts on a fill from a device that has no access.
TEST_F(HipCalls, APoolsAccessReachesItsBlocks) {
  use_chain("hip+arena:mode=pages");
  hip.set_device(1);
  void* block = ordered(4096, nullptr);
  hip.synchronize(nullptr);
  hipMemPool_t pool = nullptr;
  succeed(LAMINA_SIM_HIP(hip, hipDeviceGetDefaultMemPool)(&pool, 1));
  const hipMemAccessDesc access{{hipMemLocationTypeDevice, 0}, hipMemAccessFlagsProtReadWrite};
  succeed(hipMemPoolSetAccess(pool, &access, 1));
  hip.set_device(0);
  hip.fill(block, 3, 4096, nullptr);
  EXPECT_TRUE(hip.holds(block, 3, 4096));
}

TEST_F(HipCalls, DevicesCopyFromEachOthersPagesAndTheProgramStillEnablesAccess) {
  use_chain("hip+arena:mode=pages");
  void* source = plain(4096);
  hip.fill(source, 5, 4096, nullptr);
  hip.synchronize(nullptr);
  hip.set_device(1);
  void* target = plain(4096);
  hip.copy(target, source, 4096, nullptr);
  EXPECT_TRUE(hip.holds(target, 5, 4096));
  EXPECT_EQ(hipDeviceEnablePeerAccess(0, 0), hipSuccess);
  EXPECT_EQ(hipGetLastError(), hipSuccess);
  EXPECT_EQ(hipDeviceEnablePeerAccess(0, 0), hipErrorPeerAccessAlreadyEnabled);
}

// The simulator aborts on a call that ruins a capture.
TEST_F(HipCalls, ACaptureSurvivesWhatOtherCallsNeed) {
  hipStream_t captured = hip.create_stream();
  hipStream_t other = hip.create_stream();
  void* kept = plain(4096);
  void* dropped = plain(8192);
  succeed(hipFreeAsync(ordered(256, other), other));
  succeed(hipStreamBeginCapture(captured, hipStreamCaptureModeRelaxed));
  hip.fill(kept, 4, 4096, captured);
  succeed(hipFreeAsync(ordered(512, captured), captured));
  EXPECT_EQ(hip.calls("hipMallocAsync"), 1);
  succeed(hipFree(dropped));
  succeed(hipStreamDestroy(other));
  EXPECT_THAT(said_by([&] { EXPECT_EQ(hipFreeAsync(kept, captured), hipErrorInvalidValue); }),
              is_one_line_with("outside a capture"));
  EXPECT_EQ(hipMalloc(&dropped, 2 * kGiB), hipErrorOutOfMemory);
  EXPECT_EQ(hipGetLastError(), hipErrorOutOfMemory);
  hip.synchronize(other);  // it is still there
  hipGraph_t graph = nullptr;
  succeed(hipStreamEndCapture(captured, &graph));
  EXPECT_EQ(live_bytes(), 4096);
  EXPECT_EQ(hip.calls("hipStreamDestroy"), 1);
}

TEST_F(HipCalls, TheChainKnowsExactlyWhileACaptureLasts) {
  const auto is_capturing = [] {
    return api().chain_synchronize(Chain::default_for(0).get()) != 0;
  };
  hipStream_t stream = hip.create_stream();
  hipGraph_t graph = nullptr;
  hip.fail_call("hipStreamBeginCapture");
  EXPECT_EQ(hipStreamBeginCapture(stream, hipStreamCaptureModeGlobal), hipErrorUnknown);
  EXPECT_FALSE(is_capturing());

  succeed(hipStreamBeginCapture_spt(nullptr, hipStreamCaptureModeGlobal));
  hip.fail_call("hipStreamEndCapture");
  EXPECT_EQ(hipStreamEndCapture_spt(nullptr, &graph), hipErrorUnknown);
  EXPECT_TRUE(is_capturing());
  succeed(hipStreamEndCapture(hipStreamPerThread, &graph));
  EXPECT_FALSE(is_capturing());

  succeed(hipStreamBeginCapture(stream, hipStreamCaptureModeGlobal));
  succeed(hipStreamDestroy(stream));
  EXPECT_FALSE(is_capturing());
}

// The simulator has no reset of its own, so this shows only what comes before and after one.
TEST_F(HipCalls, AResetEmptiesTheChainAndEndsTheInterception) {
  use_chain("hip+arena:mode=pages");
  ordered(4096, hip.create_stream());
  plain(4096);
  hip.set_device(1);
  void* elsewhere = plain(256);
  hip.set_device(0);
  EXPECT_THAT(said_by([] { hipDeviceReset(), hipDeviceReset(); }), is_one_line_with("reset"));
  EXPECT_EQ(hip.used_bytes(0), 0);
  plain(4096);
  EXPECT_EQ(live_bytes(0), 0);
  EXPECT_EQ(reported_free(), hip.reported_free_bytes());
  succeed(hipFree(elsewhere));
  EXPECT_EQ(live_bytes(1), 0);
}

TEST_F(HipCalls, ThreadsKeepTheirOwnBytes) {
  std::vector<std::jthread> threads;
  for (uint8_t byte = 1; byte <= 4; ++byte) {
    threads.emplace_back([&, byte] {
      for (size_t round = 1; round <= 40; ++round) {
        hipStream_t stream = round % 4 == 0 ? hipStreamPerThread : hip.create_stream();
        const size_t size = round * 1000;
        void* block = round % 3 == 0 ? plain(size) : ordered(size, stream);
        hip.fill(block, byte, size, stream);
        EXPECT_TRUE(hip.holds(block, byte, size, stream));
        succeed(round % 5 == 0 ? hipFree(block) : hipFreeAsync(block, stream));
        if (stream != hipStreamPerThread) succeed(hipStreamDestroy(stream));
      }
    });
  }
  threads.clear();
  EXPECT_EQ(live_bytes(), 0);
}

}  // namespace
}  // namespace lamina::intercept
