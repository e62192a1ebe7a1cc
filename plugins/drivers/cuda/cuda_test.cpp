// What is particular to the `cuda` plugin, over simulated_cuda.cpp. cts/system/gpu runs it on a
// real card.
#include <gmock/gmock.h>

#include <lamina/guards.hpp>
#include <lamina/host.hpp>
#include <lamina_sim/control.hpp>
#include <lamina_sim/hip.hpp>
#include <set>

namespace lamina {
namespace {

using testing::AllOf;
using testing::HasSubstr;
using testing::IsEmpty;

lamina_status_t count_devices() {
  const lamina_plugin_t* plugin = nullptr;
  check(api().plugin_find("cuda", &plugin));
  uint32_t count = 0;
  return plugin->count_devices(&count);
}

template <class Signature>
Signature* cuda_function(const Chain& chain, const char* name) {
  const auto runtime = chain.capability<lamina_runtime_table_t>();
  void* address = nullptr;
  const lamina_symbol_t symbol = {name, &address, 1};
  check(api().library_bind(runtime->library(runtime.context), &symbol, 1));
  return reinterpret_cast<Signature*>(address);
}

TEST(Cuda, SaysWhyItCannotStart) {
  const sim::Simulator simulator({.devices = 0});
  EXPECT_EQ(count_devices(), LAMINA_UNAVAILABLE);
  EXPECT_THAT(api().last_error(), AllOf(HasSubstr("CUDA 13.0"), HasSubstr("no device")));

  simulator.configure({.version = sim::kRocm52});
  EXPECT_EQ(count_devices(), LAMINA_INCOMPATIBLE);
  EXPECT_THAT(api().last_error(), AllOf(HasSubstr("CUDA 11.8"), HasSubstr("too old")));

  simulator.configure({});
  simulator.fail_call("hipGetDeviceCount");
  EXPECT_EQ(count_devices(), LAMINA_DEVICE_ERROR);
  EXPECT_THAT(api().last_error(), AllOf(HasSubstr("cuInit"), HasSubstr("(999)")));

  simulator.fail_call("hipGetDeviceCount", 1, 34);
  EXPECT_EQ(count_devices(), LAMINA_UNAVAILABLE);
  EXPECT_THAT(api().last_error(), HasSubstr("stub"));
}

TEST(Cuda, UsesItsOwnContextAndRestoresTheCallers) {
  const sim::Simulator simulator;
  const Chain chain = Chain::create("cuda:device=1+mempool");
  const auto set_context = cuda_function<int(uint64_t)>(chain, "cuCtxSetCurrent");
  const auto get_context = cuda_function<int(uint64_t*)>(chain, "cuCtxGetCurrent");
  for (const uint64_t callers : {2, 1, 0}) {
    set_context(callers);
    {
      const Stream stream = chain.create_stream();
      const Buffer buffer = chain.allocate({.size = kMiB}, stream.get());
      buffer.fill(7, stream.get());
      EXPECT_GE(simulator.used_bytes(1), kMiB);
    }
    chain.trim();
    uint64_t current = 9;
    get_context(&current);
    EXPECT_EQ(current, callers);
  }
  EXPECT_FALSE(simulator.has_context(0));
}

TEST(Cuda, PrefersPages) {
  const sim::Simulator simulator;
  const Chain chain = Chain::create("cuda");
  const auto memory = chain.capability<lamina_virtual_memory_table_t>();
  ASSERT_TRUE(memory);
  lamina_pages_t pages{};
  check(memory->query_pages(memory.context, 0, &pages));
  EXPECT_EQ(pages.flags, LAMINA_PAGES_PREFERRED | LAMINA_PAGES_MIXED_SIZES);
}

TEST(Cuda, ANetworkCardCanReachEveryPage) {
  const sim::Simulator simulator;
  const Chain chain = Chain::create("cuda+arena");
  chain.allocate({.size = 64});
  chain.allocate({.size = 64, .export_type = LAMINA_EXTERNAL_FD});
  EXPECT_EQ(simulator.calls("hipMemCreate"), 3U) << "the driver tries one first";
  EXPECT_EQ(cuda_function<int()>(chain, "simulated_pages_without_rdma")(), 0);
}

TEST(Cuda, ADeviceThatRefusesTheFirstPageFallsBackAndSaysSo) {
  const sim::Simulator simulator;
  const Chain keeper = Chain::create("cuda");
  const auto refuse_rdma = cuda_function<void(bool)>(keeper, "simulated_refuse_rdma");
  refuse_rdma(true);
  Chain chain = Chain::create("cuda+arena");
  EXPECT_THAT(chain.driver().info().fallbacks, HasSubstr("do not allow GPUDirect RDMA"));
  EXPECT_TRUE(chain.capability<lamina_paged_table_t>());
  chain.allocate({.size = 64});
  refuse_rdma(false);
  cuda_function<int()>(keeper, "simulated_pages_without_rdma")();

  simulator.fail_every_call("hipMemSetAccess");
  chain = Chain::create("cuda+arena");
  EXPECT_THAT(chain.driver().info().fallbacks,
              AllOf(HasSubstr("no pages"), HasSubstr("cuMemSetAccess")));
  EXPECT_FALSE(chain.capability<lamina_paged_table_t>());
  chain.allocate({.size = 64});
  cuda_function<int()>(keeper, "simulated_pages_without_rdma")();
}

class Contexts : public testing::Test {
 protected:
  // As simulated_cuda.cpp numbers those of device 0.
  static constexpr uint64_t kPrimary = 1;
  static constexpr uint64_t kOwn = 0x101;
  static constexpr uint64_t kGreen = 0x1001;

  void SetUp() override { waits_in_other_contexts(); }
  void TearDown() override { enter(0); }
  void enter(uint64_t context) const {
    cuda_function<int(uint64_t)>(chain, "cuCtxSetCurrent")(context);
  }
  BorrowedStream null_stream_of(uint64_t context) const {
    enter(context);
    return {chain.get(), nullptr};
  }
  int waits_in_other_contexts() const {
    return cuda_function<int()>(chain, "simulated_waits_in_other_contexts")();
  }

  sim::Simulator simulator;
  Chain chain = Chain::create("cuda+arena");
};

TEST_F(Contexts, EachHasANullStreamOfItsOwn) {
  const std::array streams = {null_stream_of(kPrimary), null_stream_of(kOwn),
                              null_stream_of(kGreen)};
  EXPECT_EQ((std::set{streams[0].get(), streams[1].get(), streams[2].get()}).size(), 3U);
  EXPECT_EQ(null_stream_of(0).get(), streams[0].get());
  EXPECT_EQ(null_stream_of(kPrimary + 1).get(), streams[0].get()) << "another device's context";
  EXPECT_EQ(null_stream_of(kGreen).get(), streams[2].get());
  EXPECT_EQ(chain.register_stream(nullptr).get(), streams[2].get());
}

TEST_F(Contexts, AWaitForTheDeviceCoversTheHostsOwnUntilItIsDestroyed) {
  null_stream_of(kGreen);
  null_stream_of(kOwn);
  enter(kPrimary);
  chain.synchronize();
  EXPECT_EQ(waits_in_other_contexts(), 1);
  const auto destroy = cuda_function<void(uint64_t)>(chain, "simulated_destroy_context");
  destroy(kOwn);
  chain.synchronize();
  destroy(0);
  chain.synchronize();
  EXPECT_EQ(waits_in_other_contexts(), 0);
}

TEST_F(Contexts, AFreeOnAnotherContextsNullStreamCrossesStreams) {
  setenv("LAMINA_CHAIN", "cuda+arena", 1);
  enter(kGreen);
  EXPECT_EQ(lamina_register_stream(0, nullptr), LAMINA_OK);
  void* first = lamina_malloc(256, 0, nullptr);
  lamina_free(first, 256, 0, nullptr);
  EXPECT_EQ(lamina_malloc(256, 0, nullptr), first);
  enter(2 * kGreen - 1);
  lamina_free(first, 256, 0, nullptr);
  enter(kGreen);
  void* second = lamina_malloc(256, 0, nullptr);
  EXPECT_NE(second, first);
  lamina_free(second, 256, 0, nullptr);
  EXPECT_EQ(lamina_unregister_stream(0, nullptr), LAMINA_OK);
  Chain::default_for(0).synchronize();
  Chain::default_for(0).trim();
}

TEST(Cuda, NeverAsksForTheIdOfACapturingStream) {
  const sim::Simulator simulator;
  {
    const Chain chain = Chain::create("cuda");
    void* native = nullptr;
    ASSERT_EQ(LAMINA_SIM_HIP(simulator, hipStreamCreateWithFlags)(&native, 1), 0);
    check(api().capture_begin(chain.get()));
    LAMINA_SIM_HIP(simulator, hipStreamBeginCapture)(native, sim::hipStreamCaptureModeGlobal);

    lamina_stream_t* stream = nullptr;
    ASSERT_EQ(api().stream_borrow(chain.get(), native, &stream), LAMINA_OK) << api().last_error();
    chain.free_block(chain.allocate_block({.size = kMiB}, stream), stream);
    api().stream_return(stream);

    void* graph = nullptr;
    EXPECT_EQ(LAMINA_SIM_HIP(simulator, hipStreamEndCapture)(native, &graph), 0);
    check(api().capture_end(chain.get()));
    LAMINA_SIM_HIP(simulator, hipGraphDestroy)(graph);
    LAMINA_SIM_HIP(simulator, hipStreamDestroy)(native);
  }
  EXPECT_THAT(simulator.leaks(), IsEmpty());
}

TEST(Cuda, TellsPointersApart) {
  const sim::Simulator simulator;
  const Chain chain = Chain::create("cuda");
  const auto import = [&](uint32_t type, uint64_t address) {
    const lamina_external_t external = {.type = type, .address = address, .size = 64};
    lamina_buffer_t* buffer = nullptr;
    const auto status =
        api().buffer_import(chain.get(), nullptr, &external, nullptr, nullptr, &buffer);
    api().buffer_release(buffer);
    return status;
  };
  const auto address = [](const Buffer& buffer) { return buffer.info().device_address; };
  const Buffer here = chain.allocate({.size = 64});
  const Buffer there = Chain::create("cuda:device=1").allocate({.size = 64});
  const Buffer pinned = chain.allocate({.size = 64, .memory_type = LAMINA_MEMORY_HOST_LOCAL});
  const Buffer managed = chain.allocate(
      {.size = 64, .memory_type = LAMINA_MEMORY_DEVICE_LOCAL | LAMINA_MEMORY_HOST_VISIBLE});

  EXPECT_EQ(import(LAMINA_EXTERNAL_DEVICE_POINTER, address(here)), LAMINA_OK);
  EXPECT_EQ(import(LAMINA_EXTERNAL_DEVICE_POINTER, address(there)), LAMINA_INVALID_ARGUMENT);
  EXPECT_EQ(import(LAMINA_EXTERNAL_HOST_POINTER, address(here)), LAMINA_INVALID_ARGUMENT);
  EXPECT_EQ(import(LAMINA_EXTERNAL_HOST_POINTER, address(managed)), LAMINA_OK);
  const auto host_address = reinterpret_cast<uintptr_t>(pinned.info().host_address);
  EXPECT_EQ(import(LAMINA_EXTERNAL_HOST_POINTER, host_address), LAMINA_OK);
  EXPECT_EQ(simulator.calls("hipHostRegister"), 0U);
}

}  // namespace
}  // namespace lamina
