// Faults of IREE's HIP allocator and of its way of releasing buffers, none of which may recur.
#include <array>
#include <lamina_test/hip_fixture.hpp>
#include <thread>

namespace lamina::test {
namespace {

constexpr uint32_t kMappableOnDevice = LAMINA_MEMORY_DEVICE_LOCAL | LAMINA_MEMORY_HOST_VISIBLE;

class HipAllocator : public HipTest {
 protected:
  sim::hipPointerAttribute_t attributes_of(const void* pointer) const {
    sim::hipPointerAttribute_t attributes{};
    sim::succeed(LAMINA_SIM_HIP(hip, hipPointerGetAttributes)(&attributes, pointer));
    return attributes;
  }
  Buffer import(const Chain& chain, uint32_t type, void* pointer, uint64_t size) {
    const lamina_external_t external{
        .type = type, .address = reinterpret_cast<uintptr_t>(pointer), .size = size};
    lamina_buffer_t* buffer = nullptr;
    check(api().buffer_import(
        chain.get(), nullptr, &external, [](void* count) { ++*static_cast<int*>(count); },
        &releases, &buffer));
    return Buffer(buffer);
  }
  Buffer import_host(const Chain& chain) {
    return import(chain, LAMINA_EXTERNAL_HOST_POINTER, host.data(), host.size());
  }
  static uint32_t compatibility(const Chain& chain, const lamina_request_t& request) {
    return api().chain_query_compatibility(chain.get(), &request, nullptr);
  }

  std::array<uint8_t, 4096> host{};
  int releases = 0;
};

TEST_F(HipAllocator, DefaultParametersGiveDeviceMemory) {
  const Buffer buffer = Chain::create("hip").allocate({.size = 64});
  EXPECT_EQ(buffer.info().memory_type, LAMINA_MEMORY_DEVICE_LOCAL);
  EXPECT_EQ(attributes_of(device_pointer(buffer)).type, sim::hipMemoryTypeDevice);
}

TEST_F(HipAllocator, AFailedRegistrationIsNotUndone) {
  const Chain chain = Chain::create("hip");
  hip.fail_call("hipHostRegister");
  expect_error(LAMINA_DEVICE_ERROR, "hipHostRegister", [&] { import_host(chain); });
  EXPECT_EQ(hip.calls("hipHostUnregister"), 0);
  EXPECT_EQ(releases, 0);
}

TEST_F(HipAllocator, SomeoneElsesRegistrationOutlivesAnImport) {
  sim::succeed(LAMINA_SIM_HIP(hip, hipHostRegister)(host.data(), host.size(), 0));
  import_host(Chain::create("hip")).fill(7);
  EXPECT_EQ(releases, 1);
  EXPECT_THAT(host, testing::Each(7));
  EXPECT_EQ(LAMINA_SIM_HIP(hip, hipHostUnregister)(host.data()), sim::hipSuccess);
}

TEST_F(HipAllocator, ImportsOfOneRangeShareOneRegistration) {
  Buffer first = import_host(Chain::create("hip"));
  const Buffer second = import_host(Chain::create("hip:device=1"));
  first.reset();
  second.fill(3);
  EXPECT_THAT(host, testing::Each(3));
  EXPECT_EQ(hip.calls("hipHostRegister"), 1);
}

TEST_F(HipAllocator, StatisticsAreExactUnderThreads) {
  const Chain chain = Chain::create("hip");
  std::vector<std::thread> threads(4);
  for (std::thread& thread : threads) {
    thread = std::thread([&] {
      for (int i = 0; i < 500; ++i) chain.free_block(chain.allocate_block({.size = 1000}));
    });
  }
  for (std::thread& thread : threads) thread.join();
  const lamina_counters_t device = chain.statistics().device;
  EXPECT_EQ(device.allocations, 2000);
  EXPECT_EQ(device.frees, 2000);
  EXPECT_EQ(device.live_bytes + device.held_bytes, 0);
}

TEST_F(HipAllocator, OnlyWhatCanBeServedIsCalledAllocatable) {
  const Chain chain = Chain::create("hip");
  const uint32_t both_local = LAMINA_MEMORY_DEVICE_LOCAL | LAMINA_MEMORY_HOST_LOCAL;
  for (const lamina_request_t& request :
       {lamina_request_t{.size = 64, .memory_type = both_local},
        lamina_request_t{.size = kGiB << 20, .memory_type = LAMINA_MEMORY_DEVICE_LOCAL}}) {
    const bool promised = (compatibility(chain, request) & LAMINA_COMPATIBILITY_ALLOCATABLE) != 0;
    EXPECT_EQ(promised, !error_of([&] { chain.allocate(request); })) << request.size;
  }
  EXPECT_EQ(compatibility(chain, {.size = LAMINA_MAX_SIZE}) & LAMINA_COMPATIBILITY_ALLOCATABLE, 0);
}

TEST_F(HipAllocator, DeviceMemoryForMappingHasAHostPointerWithOrWithoutManagedMemory) {
  for (const bool managed : {true, false}) {
    hip.configure({.managed_memory = managed});
    const Buffer buffer = Chain::create("hip").allocate(
        {.size = 64,
         .memory_type = LAMINA_MEMORY_DEVICE_LOCAL,
         .usage = LAMINA_USAGE_TRANSFER | LAMINA_USAGE_MAPPING_PERSISTENT});
    buffer.fill(5);
    const auto* bytes = static_cast<const uint8_t*>(buffer.info().host_address);
    ASSERT_NE(bytes, nullptr);
    EXPECT_EQ(bytes[63], 5);
    EXPECT_EQ(attributes_of(bytes).type,
              managed ? sim::hipMemoryTypeManaged : sim::hipMemoryTypeHost);
    EXPECT_EQ(hip.calls("hipMemPrefetchAsync"), managed ? 1 : 0);
  }
}

TEST_F(HipAllocator, AnyBufferCanBeExportedAndSaysSo) {
  const Chain chain = Chain::create("hip+arena");
  EXPECT_NE(compatibility(chain, {.size = 64}) & LAMINA_COMPATIBILITY_EXPORTABLE, 0);
  const Buffer buffer = chain.allocate({.size = 64});
  buffer.fill(9);
  lamina_external_t external{};
  check(api().buffer_export(buffer.get(), LAMINA_EXTERNAL_DEVICE_POINTER, &external));
  EXPECT_TRUE(hip.holds(reinterpret_cast<void*>(external.address), 9, external.size));
}

TEST_F(HipAllocator, AllocatesOnItsOwnDeviceAndRestoresTheCallers) {
  const Chain chain = Chain::create("hip:device=1");
  const Buffer buffer = chain.allocate({.size = kMiB});
  EXPECT_EQ(hip.used_bytes(0), 0);
  EXPECT_EQ(hip.used_bytes(1), kMiB);
  EXPECT_EQ(hip.device(), 0);
}

TEST_F(HipAllocator, HonoursAlignmentInEveryHeap) {
  const Chain chain = Chain::create("hip");
  for (const lamina_heap_t& heap : chain.heaps()) {
    for (uint64_t alignment = 1; alignment <= 16 * kMiB; alignment *= 2) {
      const Buffer buffer =
          chain.allocate({.size = 100, .alignment = alignment, .memory_type = heap.memory_type});
      EXPECT_EQ(buffer.info().device_address % alignment, 0) << heap.name;
      buffer.fill(1);
    }
  }
}

TEST_F(HipAllocator, RandomReadsGetNoWriteCombinedMemory) {
  const Chain chain = Chain::create("hip");
  const auto is_write_combined = [&](uint32_t access) {
    const Buffer buffer = chain.allocate({.size = 64,
                                          .memory_type = LAMINA_MEMORY_HOST_LOCAL,
                                          .usage = LAMINA_USAGE_MAPPING_SCOPED | access});
    const unsigned flags = attributes_of(buffer.info().host_address).allocationFlags;
    return (flags & sim::hipHostMallocWriteCombined) != 0;
  };
  EXPECT_FALSE(is_write_combined(LAMINA_USAGE_MAPPING_ACCESS_RANDOM));
  EXPECT_TRUE(is_write_combined(LAMINA_USAGE_MAPPING_ACCESS_SEQUENTIAL_WRITE));
}

TEST_F(HipAllocator, AnErrorOnFreeIsReported) {
  const Chain chain = Chain::create("hip");
  const lamina_block_t block = chain.allocate_block({.size = 64});
  hip.fail_call("hipFree", 1, sim::hipErrorIllegalAddress);
  expect_error(LAMINA_DEVICE_ERROR, "hipErrorIllegalAddress", [&] { chain.free_block(block); });
  hip.free(reinterpret_cast<void*>(block.device_address));
}

TEST_F(HipAllocator, AnEmptyBufferIsEmpty) {
  const Buffer buffer = Chain::create("hip").allocate({.size = 0});
  EXPECT_EQ(buffer.size(), 0);
  EXPECT_EQ(hip.calls("hipMalloc"), 0);
}

TEST_F(HipAllocator, EveryDispatchUsageIsCompatibleWithDispatch) {
  const Chain chain = Chain::create("hip");
  for (const uint32_t usage : {LAMINA_USAGE_DISPATCH_INDIRECT_PARAMETERS,
                               LAMINA_USAGE_DISPATCH_UNIFORM_READ, LAMINA_USAGE_DISPATCH_IMAGE}) {
    EXPECT_NE(
        compatibility(chain, {.size = 64, .usage = usage}) & LAMINA_COMPATIBILITY_QUEUE_DISPATCH,
        0);
  }
}

using ReleasingBuffers = HipAllocator;

TEST_F(ReleasingBuffers, ABufferKeepsItsWholeChainAlive) {
  Buffer buffer = Chain::create("hip+mempool+caching+arena").allocate({.size = kMiB});
  buffer.fill(4);
  EXPECT_TRUE(holds(buffer, 4));
  buffer.reset();
  EXPECT_EQ(hip.used_bytes(), 0);
}

TEST_F(ReleasingBuffers, ALayerWithAnOlderShorterTableStillFrees) {
  static constexpr lamina_allocator_vtable_t kShortTable{
      .struct_size = offsetof(lamina_allocator_vtable_t, allocate),
      .free = [](const lamina_allocator_t*, const lamina_block_t*, lamina_stream_t*) {
        return LAMINA_INTERNAL;
      }};
  static constexpr lamina_plugin_t kPlugin{
      .struct_size = sizeof(lamina_plugin_t),
      .abi_version = LAMINA_ABI_VERSION,
      .kind = LAMINA_PLUGIN_LAYER,
      .name = "short-table",
      .summary = "has slots past the end of its table",
      .create = [](const lamina_create_info_t*, const lamina_allocator_vtable_t** table, void**) {
        *table = &kShortTable;
        return LAMINA_OK;
      }};
  static const lamina_status_t registered = api().plugin_register(&kPlugin);
  ASSERT_EQ(registered, LAMINA_OK);
  const Chain chain = Chain::create("hip+short-table");
  chain.free_block(chain.allocate_block({.size = kMiB}));
  EXPECT_EQ(hip.calls("hipFree"), 1);
}

TEST_F(ReleasingBuffers, TheFreeCallFollowsTheOriginAndNotTheMemoryType) {
  const Chain chain = Chain::create("hip+mempool");
  const auto expect_freed_by = [&](Buffer buffer, const std::string& function) {
    constexpr std::array names{"hipFree", "hipFreeAsync", "hipHostFree", "hipHostUnregister"};
    std::array<uint64_t, names.size()> before{};
    for (size_t i = 0; i < names.size(); ++i) before[i] = hip.calls(names[i]);
    buffer.reset();
    for (size_t i = 0; i < names.size(); ++i) {
      EXPECT_EQ(hip.calls(names[i]) - before[i], names[i] == function ? 1 : 0) << names[i];
    }
  };
  void* foreign = hip.malloc(64);
  expect_freed_by(chain.allocate({.size = 64}), "hipFreeAsync");
  expect_freed_by(chain.allocate({.size = 64, .usage = LAMINA_USAGE_SHARING_IMMUTABLE}), "hipFree");
  expect_freed_by(chain.allocate({.size = 64, .export_type = LAMINA_EXTERNAL_IPC_HANDLE}),
                  "hipFree");
  expect_freed_by(chain.allocate({.size = 64, .memory_type = kMappableOnDevice}), "hipFree");
  expect_freed_by(import(chain, LAMINA_EXTERNAL_DEVICE_POINTER, foreign, 64), "none");
  expect_freed_by(chain.allocate({.size = 64, .memory_type = LAMINA_MEMORY_HOST_LOCAL}),
                  "hipHostFree");
  expect_freed_by(import_host(chain), "hipHostUnregister");
  hip.free(foreign);
}

TEST_F(ReleasingBuffers, AnotherChainsStreamCannotFreeABuffer) {
  const Chain chain = Chain::create("hip+mempool");
  const Stream own = chain.create_stream();
  const Stream foreign = Chain::create("hip:device=1+mempool").create_stream();
  const Buffer buffer = chain.allocate({.size = 64}, own.get());
  expect_error(LAMINA_INVALID_ARGUMENT, "stream", [&] { buffer.free(foreign.get()); });
  buffer.fill(2, own.get());
  EXPECT_TRUE(holds(buffer, 2));
}

}  // namespace
}  // namespace lamina::test
