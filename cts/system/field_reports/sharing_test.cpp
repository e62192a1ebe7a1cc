// All-reduce and MPI failed with "invalid argument" once an allocator mapped pages, which have no
// IPC handle. R10Processes in lamina-cts reads such blocks from a second process, on every chain.
#include <lamina/sharing.hpp>

#include "chains.hpp"

namespace lamina::test {
namespace {

class SharingReports : public HipChainTest {};

TEST_P(SharingReports, ACutBlockHasAnIpcHandleAtItsOffsetOrAClearRefusal) {
  const std::string_view spec = GetParam();
  const Chain chain = Chain::create(GetParam());
  const Buffer neighbour = chain.allocate({.size = 1024});
  const Buffer buffer = chain.allocate({.size = 3000});
  const lamina_span_t span = buffer.subspan(8).info().span;
  lamina_external_t handle{};
  const auto get_handle = [&] {
    check(api().span_export(chain.get(), &span, LAMINA_EXTERNAL_IPC_HANDLE, &handle));
  };

  if (spec.find("mempool") != std::string_view::npos) {
    expect_error(LAMINA_UNSUPPORTED, "pooled", get_handle);
  } else if (spec.ends_with("pages")) {
    expect_error(LAMINA_UNSUPPORTED, "only a descriptor", get_handle);
    EXPECT_EQ(Shared::of(chain, span).pieces().front().offset, 1024 + 8);
  } else {
    get_handle();
    void* base = nullptr;
    size_t size = 0;
    sim::succeed(LAMINA_SIM_HIP(hip, hipMemGetAddressRange)(&base, &size, device_pointer(buffer)));
    EXPECT_EQ(static_cast<char*>(base) + handle.offset, device_pointer(buffer.subspan(8)));
    EXPECT_EQ(handle.object_size, size);
  }
}

TEST_P(SharingReports, ABufferThatAsksForAnIpcHandleGetsOne) {
  const Buffer buffer =
      Chain::create(GetParam()).allocate({.size = 3000, .export_type = LAMINA_EXTERNAL_IPC_HANDLE});
  sim::hipIpcMemHandle_t native{};
  sim::succeed(LAMINA_SIM_HIP(hip, hipIpcGetMemHandle)(&native, device_pointer(buffer)));
  EXPECT_EQ(std::memcmp(Shared::of(buffer).pieces().front().handle, &native, sizeof(native)), 0);
}

INSTANTIATE_TEST_SUITE_P(, SharingReports, testing::ValuesIn(kChains), spec_as_name);

}  // namespace
}  // namespace lamina::test
