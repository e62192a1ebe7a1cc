// What the GPU drivers export and import, within one process.
#include "fixture.hpp"

namespace lamina::test {
namespace {

constexpr lamina_request_t kExportable = {
    .size = 5000, .usage = LAMINA_USAGE_DEFAULT | LAMINA_USAGE_SHARING_EXPORT};

uint32_t default_type(const Chain& chain) {
  return Shared::of(chain.allocate(kExportable)).pieces().front().type;
}

void import_pieces(const Chain& chain, const std::vector<lamina_external_t>& pieces) {
  const lamina_request_t request{.external_count = static_cast<uint32_t>(pieces.size())};
  lamina_buffer_t* made = nullptr;
  check(api().buffer_import(chain.get(), &request, pieces.data(), nullptr, nullptr, &made));
  api().buffer_release(made);
}

// The simulator takes any file for Vulkan's memory, so one of `host` can stand in.
Shared as_vulkan(const Buffer& of_host, uint8_t uuid = 0) {
  lamina_external_t piece{};
  check(api().buffer_export(of_host.get(), LAMINA_EXTERNAL_FD, &piece));
  piece.checksum = 0;
  piece.device_uuid[0] = uuid;
  set_format(piece, LAMINA_FORMAT_VULKAN);
  return Shared::of(piece);
}

class Drivers : public EitherDriver {};

TEST_P(Drivers, AnOrdinaryBlockInPagesIsOnePieceForEachPage) {
  const Chain chain = create("+arena:mode=pages");
  const Buffer before = chain.allocate({.size = kMiB + 256});
  const Buffer buffer = chain.allocate({.size = 4 * kMiB});
  const Shared shared = Shared::of(chain, buffer.info().span);
  ASSERT_EQ(shared.pieces().size(), 3U);
  EXPECT_EQ(shared.pieces().front().offset, kMiB + 256);

  const Buffer imported = shared.import_into(create());
  before.fill(1);
  buffer.fill(2);
  imported.subspan(kMiB).fill(3);
  EXPECT_TRUE(holds(before, 1) && holds(imported.subspan(0, kMiB), 2));
  EXPECT_TRUE(holds(buffer.subspan(kMiB), 3));

  const auto& pieces = shared.pieces();
  expect_error(LAMINA_INVALID_ARGUMENT, "do not join", [&] {
    import_pieces(chain, {pieces[1], pieces[0]});
  });
  expect_error(LAMINA_INVALID_ARGUMENT, "do not join", [&] {
    import_pieces(chain, {pieces[2], pieces[1]});
  });
  expect_error(LAMINA_UNSUPPORTED, "imported", [&] {
    const Buffer again = shared.import_into(chain);
    Shared::of(chain, again.info().span);
  });
}

TEST_P(Drivers, SharePagesOffLeavesOnlyBuffersThatAsk) {
  const Chain chain = create(":share_pages=false+arena:mode=pages");
  const Buffer ordinary = chain.allocate({.size = 64});
  expect_error(LAMINA_UNSUPPORTED, "share_pages", [&] { Shared::of(chain, ordinary.info().span); });
  EXPECT_EQ(default_type(chain), LAMINA_EXTERNAL_FD);
}

TEST_P(Drivers, WithoutVirtualMemoryThereAreOnlyIpcHandles) {
  const Shared pages = Shared::of(create().allocate(kExportable));
  hip.configure({.virtual_memory = false});
  const Chain chain = create();
  EXPECT_EQ(default_type(chain), LAMINA_EXTERNAL_IPC_HANDLE);
  expect_error(LAMINA_UNSUPPORTED, "no heap exports a file descriptor",
               [&] { chain.allocate({.size = 1, .export_type = LAMINA_EXTERNAL_FD}); });
  expect_error(LAMINA_UNSUPPORTED, "LAMINA_EXTERNAL_IPC_HANDLE", [&] { pages.import_into(chain); });
}

TEST_P(Drivers, TheWrongTypeIsRefusedWithTheRemedy) {
  const Chain chain = create();
  const Buffer buffer = chain.allocate(kExportable);
  const lamina_span_t span = buffer.info().span;
  lamina_external_t out{};
  expect_error(LAMINA_UNSUPPORTED, "export_type",
               [&] { check(api().buffer_export(buffer.get(), LAMINA_EXTERNAL_IPC_HANDLE, &out)); });
  expect_error(LAMINA_UNSUPPORTED, "export_type", [&] {
    check(api().span_export(chain.get(), &span, LAMINA_EXTERNAL_IPC_HANDLE, &out));
  });
  expect_error(LAMINA_INVALID_ARGUMENT, "export_type",
               [&] { chain.allocate({.size = 1, .export_type = LAMINA_EXTERNAL_SHARED}); });
  expect_error(LAMINA_INVALID_ARGUMENT, "one byte", [&] { Shared::of(buffer.subspan(0, 0)); });
}

TEST_P(Drivers, NoExportableBlockIsMadeDuringCapture) {
  const Chain chain = create();
  check(api().capture_begin(chain.get()));
  expect_error(LAMINA_FAILED_PRECONDITION, "capture", [&] { chain.allocate(kExportable); });
  check(api().capture_end(chain.get()));
}

TEST_P(Drivers, APeerImportsAnotherDevicesMemory) {
  const Buffer buffer = create().allocate(kExportable);
  Shared::of(buffer).import_into(create(":device=1")).fill(7);
  EXPECT_TRUE(holds(buffer, 7));
}

TEST_P(Drivers, AnotherDriverOrADeviceOutOfReachIsForeign) {
  hip.configure({.device_bytes = kDeviceBytes, .peer_access = false});
  const Buffer buffer = create().allocate(kExportable);
  const Chain host = Chain::create("host");
  expect_error(LAMINA_INVALID_ARGUMENT, "not on device 1",
               [&] { Shared::of(buffer).import_into(create(":device=1")); });
  expect_error(LAMINA_UNSUPPORTED, GetParam(), [&] { Shared::of(buffer).import_into(host); });
  expect_error(LAMINA_UNSUPPORTED, "'file'",
               [&] { Shared::of(host.allocate(kExportable)).import_into(create()); });
}

TEST_P(Drivers, ADescriptorThatTheVendorRefusesGetsAMessage) {
  const Chain chain = create();
  const Shared other = Shared::of(Chain::create("host").allocate(kExportable));
  lamina_external_t piece = Shared::of(chain.allocate(kExportable)).pieces().front();
  piece.checksum = piece.file_id = 0;
  piece.fd = other.pieces().front().fd;
  expect_error(LAMINA_INVALID_ARGUMENT, "stale or foreign", [&] { import_pieces(chain, {piece}); });
}

TEST_P(Drivers, ADescriptorThatIsNotVulkansIsNotTakenForAFullDevice) {
  const Shared shared = as_vulkan(Chain::create("host").allocate(kExportable));
  lamina_external_t piece = shared.pieces().front();
  piece.object_size += kMiB;
  expect_error(LAMINA_INVALID_ARGUMENT, "Vulkan memory", [&] { import_pieces(create(), {piece}); });
}

TEST_P(Drivers, AnIpcHandleDoesNotOpenInItsOwnProcess) {
  const Chain chain = create();
  const Buffer buffer = chain.allocate({.size = 1, .export_type = LAMINA_EXTERNAL_IPC_HANDLE});
  expect_error(LAMINA_INVALID_ARGUMENT, "another process",
               [&] { Shared::of(buffer).import_into(chain); });
}

TEST_P(Drivers, VulkansMemoryIsImportedWithoutACopy) {
  const Chain chain = create("+arena");
  const Buffer theirs = Chain::create("host").allocate(kExportable);
  const Shared shared = as_vulkan(theirs.subspan(100));
  const auto descriptors = [] {
    return std::distance(std::filesystem::directory_iterator("/proc/self/fd"), {});
  };
  const auto before = descriptors();
  {
    const Buffer imported = shared.import_into(chain);
    theirs.fill(1);
    EXPECT_TRUE(holds(imported, 1));
    imported.fill(2);
    EXPECT_TRUE(holds(theirs.subspan(0, 100), 1) && holds(theirs.subspan(100), 2));
    EXPECT_EQ(hip.used_bytes(), 0U);
  }
  EXPECT_EQ(descriptors(), before);
  // Vulkan and HIP do not agree on a device's UUID.
  EXPECT_EQ(error_of([&] { as_vulkan(theirs, 9).import_into(chain); }).has_value(), !is_hip());
}

// The simulator's list of leaks leaves address ranges out, since `hip` keeps them.
TEST_P(Drivers, CudaFreesEveryAddressRangeAndHipNone) {
  {
    const Chain chain = create();
    Shared::of(chain.allocate(kExportable)).import_into(chain);
    chain.extend("arena:mode=pages").allocate({.size = 3 * kMiB});
  }
  EXPECT_GT(hip.calls("hipMemMap"), 0U);
  EXPECT_EQ(hip.calls("hipMemAddressFree"), is_hip() ? 0 : hip.calls("hipMemAddressReserve"));
}

TEST_P(Drivers, AFailedCallLeavesNothingBehind) {
  const sim::Config config = {.device_bytes = kDeviceBytes,
                              .version = is_hip() ? sim::kRocm10 : sim::kRocm71};
  hip.configure(config);
  const Buffer theirs = Chain::create("host").allocate(kExportable);
  const Chain chain = create();
  const Chain arena = chain.extend("arena:mode=pages");
  const Buffer ordinary = arena.allocate({.size = 3 * kMiB});
  for (const char* function :
       {"hipMalloc", "hipMemCreate", "hipMemAddressReserve", "hipMemMap", "hipMemSetAccess",
        "hipMemsetD8Async", "hipMemUnmap", "hipDeviceGetUuid", "hipIpcGetMemHandle",
        "hipMemExportToShareableHandle", "hipMemImportFromShareableHandle",
        "hipImportExternalMemory", "hipExternalMemoryGetMappedBuffer"}) {
    // `hip` keeps its address ranges, and would reserve only in the first round.
    if (is_hip() && function == std::string_view("hipMemAddressReserve")) continue;
    for (uint64_t nth = 1;; ++nth) {
      SCOPED_TRACE(concat(function, ", call ", nth));
      hip.configure(config);
      hip.fail_call(function, nth);
      const auto error = error_of([&] {
        Shared::of(chain.allocate(kExportable)).import_into(chain);
        Shared::of(chain.allocate({.size = 1, .export_type = LAMINA_EXTERNAL_IPC_HANDLE}));
        Shared::of(arena, ordinary.info().span).import_into(chain);
        as_vulkan(theirs).import_into(chain);
      });
      EXPECT_THAT(hip.leaks(), testing::IsEmpty());
      if (!hip.failed_function().empty()) continue;
      EXPECT_GT(nth, 1U) << "it is never called";
      EXPECT_FALSE(error.has_value());
      break;
    }
  }
}

INSTANTIATE_TEST_SUITE_P(, Drivers, testing::Values("hip", "cuda"), spec_as_name);

class HipVersions : public HipTest {};

TEST_F(HipVersions, DescriptorsNeedSoundPages) {
  for (const int version : {sim::kRocm60, sim::kRocm63, sim::kRocm640, sim::kRocm642}) {
    act_as(version);
    EXPECT_EQ(default_type(Chain::create("hip")),
              version < sim::kRocm642 ? LAMINA_EXTERNAL_IPC_HANDLE : LAMINA_EXTERNAL_FD);
  }
}

TEST_F(HipVersions, TheDefaultTypeLosesNoMemory) {
  for (const int version : {sim::kRocm63, sim::kRocm640, sim::kRocm71, sim::kRocm72}) {
    act_as(version);
    default_type(Chain::create("hip"));
    EXPECT_EQ(hip.used_bytes(), 0U) << version;
  }
  Shared::of(Chain::create("hip").allocate({.size = 1, .export_type = LAMINA_EXTERNAL_IPC_HANDLE}));
  EXPECT_EQ(hip.used_bytes(), 2 * kMiB) << "ROCm 7 keeps what had an IPC handle";
}

TEST(Sockets, AShortMessageOrALostDescriptorIsRefused) {
  const Shared shared = Shared::of(Chain::create("host").allocate(kExportable));
  std::array<char, sizeof(lamina_external_t) + sizeof(uint64_t)> bytes{};
  std::memcpy(bytes.data(), shared.pieces().data(), sizeof(lamina_external_t));
  for (const size_t length : {size_t{0}, size_t{100}, bytes.size()}) {
    std::array<int, 2> ends{};
    ASSERT_EQ(socketpair(AF_UNIX, SOCK_STREAM, 0, ends.data()), 0);
    const Descriptor receiver(ends[0]);
    ASSERT_EQ(write(Descriptor(ends[1]).get(), bytes.data(), length), length);
    expect_error(LAMINA_INVALID_ARGUMENT,
                 length < bytes.size() ? "truncated" : "without its descriptor",
                 [&] { Shared::receive(receiver.get()); });
  }
}

TEST(HostFiles, AnImporterCannotCutOneShortAndAShortOneIsRefused) {
  const Chain host = Chain::create("host");
  const Shared shared = Shared::of(host.allocate(kExportable));
  lamina_external_t piece = shared.pieces().front();
  EXPECT_NE(ftruncate(piece.fd, 0), 0);
  piece.checksum = 0;
  piece.object_size *= 2;
  expect_error(LAMINA_OUT_OF_RANGE, "file is truncated", [&] { import_pieces(host, {piece}); });
}

}  // namespace
}  // namespace lamina::test
