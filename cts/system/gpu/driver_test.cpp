// What only a real card can say of the `cuda` driver.
#include <thread>

#include "card.hpp"

namespace lamina::test {
namespace {

using Driver = Card;

uint64_t free_device_bytes() {
  size_t free_bytes = 0;
  size_t total_bytes = 0;
  MUST(cuMemGetInfo, &free_bytes, &total_bytes);
  return free_bytes;
}

CUcontext current_context() {
  CUcontext current = nullptr;
  MUST(cuCtxGetCurrent, &current);
  return current;
}

TEST_F(Driver, TrimGivesTheCardItsMemoryBack) {
  constexpr uint64_t kPage = 2 * kMiB;
  for (const char* spec : {"cuda+arena", "cuda+arena:mode=slabs", "cuda+caching", "cuda+mempool"}) {
    SCOPED_TRACE(spec);
    // CUDA keeps some tables of its own from the first use on, so only the second round counts.
    for (const bool counts : {false, true}) {
      const Chain chain = Chain::create(spec);
      const Stream stream = chain.create_stream();
      const uint64_t before = free_device_bytes();
      std::vector<lamina_block_t> blocks;
      for (uint64_t size = 1000; size < 300 * kMiB; size *= 2) {
        blocks.push_back(chain.allocate_block({.size = size}, stream.get()));
        paint(blocks.back().device_address, size, 1, static_cast<CUstream>(stream.native()));
      }
      EXPECT_LT(free_device_bytes() + 256 * kMiB, before);
      for (const lamina_block_t& block : blocks) chain.free_block(block, stream.get());
      chain.trim();
      if (counts) {
        EXPECT_GE(free_device_bytes() + kPage, before);
      }
    }
  }
}

TEST_F(Driver, KernelsReachEveryHeap) {
  const Chain chain = Chain::create("cuda");
  for (const lamina_heap_t& heap : chain.heaps()) {
    SCOPED_TRACE(heap.name);
    const Buffer buffer = chain.allocate({.size = kMiB, .memory_type = heap.memory_type});
    const lamina_buffer_info_t info = buffer.info();
    EXPECT_EQ(info.memory_type, heap.memory_type);
    paint(info.device_address, kMiB, 0, nullptr);
    verify(info.device_address, kMiB, 0, nullptr);
    EXPECT_EQ(tally().damaged_words, 0U);
    if (info.host_address != nullptr) {
      EXPECT_EQ(static_cast<const uint32_t*>(info.host_address)[1234], 1234U);
    }
  }
}

TEST_F(Driver, PagesAllowGpuDirectRdmaWhereTheCardDoes) {
  int possible = 0;
  MUST(cuDeviceGetAttribute, &possible, CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_WITH_CUDA_VMM_SUPPORTED,
       0);
  const Buffer buffer = Chain::create("cuda+arena").allocate({.size = kMiB});
  CUmemGenericAllocationHandle page = 0;
  MUST(cuMemRetainAllocationHandle, &page, reinterpret_cast<void*>(buffer.info().device_address));
  CUmemAllocationProp properties{};
  MUST(cuMemGetAllocationPropertiesFromHandle, &properties, page);
  MUST(cuMemRelease, page);
  EXPECT_EQ(properties.allocFlags.gpuDirectRDMACapable, possible);
}

TEST_F(Driver, AThreadWithNoContextIsLeftWithNone) {
  const Chain chain = Chain::create("cuda+arena");
  std::thread([&] {
    EXPECT_NO_THROW({
      const Stream stream = chain.create_stream();
      chain.allocate({.size = kMiB}, stream.get()).fill(7, stream.get());
      chain.trim();
    });
    EXPECT_EQ(current_context(), nullptr);
  }).join();
  chain.allocate({.size = kMiB}).fill(7);
  EXPECT_EQ(current_context(), context);
}

TEST_F(Driver, AnImportUndoesOnlyItsOwnRegistration) {
  std::vector<uint32_t> words(64 * kKiB);
  const uint64_t size = words.size() * sizeof(uint32_t);
  const Chain chain = Chain::create("cuda");
  const auto import_and_paint = [&] {
    const lamina_external_t external = {.type = LAMINA_EXTERNAL_HOST_POINTER,
                                        .address = reinterpret_cast<uintptr_t>(words.data()),
                                        .size = size};
    lamina_buffer_t* handle = nullptr;
    check(api().buffer_import(chain.get(), nullptr, &external, nullptr, nullptr, &handle));
    const Buffer buffer(handle);
    words[1234] = 0;
    paint(buffer.info().device_address, size, 0, nullptr);
    MUST(cuStreamSynchronize, nullptr);
    EXPECT_EQ(words[1234], 1234U);
  };

  import_and_paint();
  ASSERT_EQ(CU(cuMemHostRegister)(words.data(), size, CU_MEMHOSTREGISTER_DEVICEMAP), CUDA_SUCCESS);
  import_and_paint();
  EXPECT_EQ(CU(cuMemHostUnregister)(words.data()), CUDA_SUCCESS);
}

TEST_F(Driver, TheNullStreamOfAHostsOwnContextIsAwaitedUntilThatIsDestroyed) {
  constexpr size_t kSize = 8 * kMiB;
  const Chain chain = Chain::default_for(0);
  CUcontext own = nullptr;
  // The name `cuCtxCreate` has another signature in each version of cuda.h.
  const auto create =
      reinterpret_cast<CUresult (*)(CUcontext*, unsigned, CUdevice)>(find("cuCtxCreate_v2"));
  require(create(&own, 0, 0), "cuCtxCreate");
  void* source = lamina_malloc(kSize, 0, nullptr);
  void* copy = lamina_malloc(kSize, 0, nullptr);
  const auto address = [](void* pointer) { return reinterpret_cast<CUdeviceptr>(pointer); };
  const auto dawdle = [](void* /*unused*/) { usleep(200'000); };
  MUST(cuLaunchHostFunc, nullptr, dawdle, nullptr);
  MUST(cuMemsetD8Async, address(source), 1, kSize, nullptr);
  MUST(cuMemcpyDtoDAsync, address(copy), address(source), kSize, nullptr);
  lamina_free(source, kSize, 0, nullptr);
  chain.trim();
  EXPECT_EQ(CU(cuStreamQuery)(nullptr), CUDA_SUCCESS) << "the trim has waited";
  std::vector<uint8_t> bytes(kSize);
  MUST(cuMemcpyDtoH, bytes.data(), address(copy), kSize);
  EXPECT_EQ(std::count(bytes.begin(), bytes.end(), 1), kSize);
  lamina_free(copy, kSize, 0, nullptr);

  MUST(cuCtxDestroy, own);
  chain.synchronize();
  chain.trim();
}

}  // namespace
}  // namespace lamina::test
