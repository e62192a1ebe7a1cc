// What is particular to Vulkan, and so not in lamina-cts. These run on any device.
#include <array>
#include <lamina/sharing.hpp>
#include <lamina_test/stall.hpp>

#include "fixture.hpp"

namespace lamina::test {
namespace {

using Driver = OnVulkan;
using Misuse = OnVulkan;

constexpr lamina_request_t kExportable = {
    .size = 70'001, .usage = LAMINA_USAGE_DEFAULT | LAMINA_USAGE_SHARING_EXPORT};

void record_fill(void* user, void* commands) {
  const auto& target = *static_cast<lamina_vulkan_buffer_t*>(user);
  vkCmdFillBuffer(static_cast<VkCommandBuffer>(commands), reinterpret_cast<VkBuffer>(target.buffer),
                  target.offset, target.size, 0x07070707);
}

TEST_F(Driver, FillsEveryOffsetAndSizeAndNothingElse) {
  constexpr uint64_t kCell = 32;
  constexpr std::array<uint8_t, 4> kPattern = {0xA1, 0xB2, 0xC3, 0xD4};
  const Stream stream = chain.create_stream();
  for (const uint32_t width : {1, 2, 4}) {
    Bytes expected = ramp(kCell * 8 * 12);
    const Buffer buffer = chain.allocate({.size = expected.size()}, nullptr, expected.data());
    uint64_t cell = 0;
    for (uint64_t offset = 0; offset < 8; offset += width) {
      for (uint64_t size = width; size <= 12; size += width, cell += kCell) {
        check(
            api().buffer_fill(buffer.get(), cell + offset, size, 0xD4C3B2A1, width, stream.get()));
        for (uint64_t at = 0; at < size; ++at) expected[cell + offset + at] = kPattern[at % width];
      }
    }
    EXPECT_EQ(read_all(buffer), expected) << "with a pattern of " << width;
  }
}

TEST_F(Driver, MovesMoreThanItsStagingAreaAtOddOffsetsInEveryHeap) {
  const Bytes bytes = ramp(2 * kMiB + 3);
  for (const lamina_heap_t& heap : chain.heaps()) {
    const lamina_request_t request{.size = bytes.size() + 7, .memory_type = heap.memory_type};
    const Buffer source = chain.allocate(request).subspan(7);
    const Buffer target = chain.allocate(request).subspan(1, bytes.size());
    source.write(0, bytes.data(), bytes.size());
    source.copy_to(target);
    EXPECT_TRUE(read_all(target) == bytes) << heap.name;
  }
}

TEST_F(Driver, AStallHoldsBackOnlyItsStreamAndThoseThatWaitForIt) {
  const std::array streams = {chain.create_stream(), chain.create_stream(), chain.create_stream()};
  const auto& [stalled, follower, bystander] = streams;
  const std::array buffers = {chain.allocate({.size = 64}), chain.allocate({.size = 64}),
                              chain.allocate({.size = 64})};
  Stall stall(stalled.get());
  buffers[0].fill(1, stalled.get());
  follower.wait_for(stalled);
  buffers[0].copy_to(buffers[1], follower.get());

  buffers[2].fill(2, bystander.get());
  EXPECT_EQ(read_all(buffers[2]), Bytes(64, 2));
  buffers[2].fill(3);
  EXPECT_EQ(api().fence_order(api().fence_mark(follower.get()), nullptr), LAMINA_NOT_READY);
  EXPECT_FALSE(stall.expired());
  stall.release();
  EXPECT_EQ(read_all(buffers[1]), Bytes(64, 1));
}

TEST_F(Driver, AHostFunctionSeesEarlierWorkAndNotLaterWork) {
  const Stream stream = chain.create_stream();
  const Buffer buffer = chain.allocate({.size = 4 * kMiB, .memory_type = LAMINA_MEMORY_HOST_LOCAL});
  struct Look {
    const uint8_t* last_byte;
    Bytes seen;
  } look{static_cast<uint8_t*>(buffer.info().host_address) + 4 * kMiB - 1};
  for (uint8_t value = 1; value <= 4; ++value) {
    buffer.fill(value, stream.get());
    check(api().stream_call(
        stream.get(),
        [](void* user) {
          auto& own = *static_cast<Look*>(user);
          own.seen.push_back(*own.last_byte);
        },
        &look));
  }
  stream.synchronize();
  EXPECT_EQ(look.seen, (Bytes{1, 2, 3, 4}));
}

TEST_F(Driver, RecordedCommandsReachAnArenasBlockInStreamOrder) {
  const Chain arena = chain.extend("arena");
  const Stream stream = arena.create_stream();
  const Buffer neighbour = arena.allocate({.size = 256}, stream.get());
  const Buffer buffer = arena.allocate({.size = 256}, stream.get());
  lamina_vulkan_buffer_t native = native_of(arena, buffer);
  EXPECT_EQ(native.buffer, native_of(arena, neighbour).buffer);

  const auto vulkan = vulkan_of(arena);
  Stall stall(stream.get());
  neighbour.fill(1, stream.get());
  buffer.fill(1, stream.get());
  check(vulkan->record(vulkan.context, record_fill, &native, stream.get()));
  stall.release();
  EXPECT_EQ(read_all(buffer), Bytes(256, 7));
  EXPECT_EQ(read_all(neighbour), Bytes(256, 1));
}

TEST_F(Driver, RefusesStreamsAndSpansThatAreNotItsOwn) {
  int other = 0;
  EXPECT_THAT([&] { chain.register_stream(&other); }, fails_with("no live stream"));
  EXPECT_THAT([&] { native_of(chain, chain.allocate({})); }, fails_with("span is empty"));
  EXPECT_THAT([&] { native_of(chain, Chain::create("host").allocate({.size = 8})); },
              fails_with("another driver's"));
}

TEST_F(Driver, ImportsHostMemoryThatIsNotAligned) {
  const lamina_request_t request{.size = 1, .memory_type = LAMINA_MEMORY_HOST_LOCAL};
  if (!has_all(api().chain_query_compatibility(chain.get(), &request, nullptr),
               LAMINA_COMPATIBILITY_IMPORTABLE)) {
    GTEST_SKIP() << "the device imports nothing";
  }
  Bytes bytes(20'000, 1);
  const Buffer buffer = import_into(chain, &bytes[4999], 6);
  check(api().buffer_fill(buffer.get(), 0, 6, 0x0302, 2, LAMINA_HOST_STREAM));
  EXPECT_EQ(Bytes(&bytes[4998], &bytes[5006]), (Bytes{1, 2, 3, 2, 3, 2, 3, 1}));
}

TEST_F(Driver, SharesOnlyWhatAskedForItAndOnlyWithItsOwnDevice) {
  if (!chain.capability<lamina_sharing_table_t>()) GTEST_SKIP() << "the device shares nothing";
  const Buffer plain = chain.allocate({.size = 64});
  EXPECT_THAT([&] { Shared::of(chain, plain.info().span); }, fails_with("SHARING_EXPORT"));

  const Buffer buffer = chain.allocate(kExportable, nullptr, ramp(kExportable.size).data());
  lamina_external_t external{};
  check(api().buffer_export(buffer.get(), LAMINA_EXTERNAL_FD, &external));
  const Descriptor descriptor(external.fd);
  const auto import = [&] { return import_into(chain, external); };
  EXPECT_TRUE(read_all(import()) == ramp(kExportable.size));
  external.checksum = external.file_id = 0;
  external.object_size += kMiB;
  EXPECT_THAT(import, fails_with("pass the allocationSize"));
  external.device_uuid[0] ^= 1;
  EXPECT_THAT(import, fails_with("foreign"));

  const Buffer of_host = Chain::create("host").allocate({.size = 8});
  EXPECT_THAT([&] { Shared::of(chain, of_host.info().span); }, fails_with("another driver's"));
}

TEST_F(Driver, AnExporterAndItsImporterSeeEachOthersFillsAndCopies) {
  if (!chain.capability<lamina_sharing_table_t>()) GTEST_SKIP() << "the device shares nothing";
  const Buffer buffer = chain.allocate(kExportable);
  const Chain importer = Chain::create("vulkan");
  const Buffer imported = Shared::of(buffer).import_into(importer);
  buffer.subspan(1, 101).fill(9);
  imported.subspan(1, 101).copy_to(imported.subspan(303, 101));

  Bytes expected(kExportable.size);
  std::fill_n(&expected[1], 101, 9);
  std::fill_n(&expected[303], 101, 9);
  EXPECT_TRUE(read_all(buffer) == expected);
}

TEST_F(Driver, ImportsOnlyIntoABufferLikeTheExporters) {
  if (!chain.capability<lamina_sharing_table_t>()) GTEST_SKIP() << "the device shares nothing";
  const Buffer buffer = chain.allocate(kExportable, nullptr, ramp(kExportable.size).data());
  if (buffer.info().device_address == 0) GTEST_SKIP() << "the device has no addresses";
  const lamina_vulkan_device_t device = device_of(chain);
  const auto read_through = [&](const char* device_address) {
    const Chain adopted =
        Chain::create(concat(spec_of(device), ",queue_family=", device.queue_family,
                             ",device_address=", device_address));
    return read_all(Shared::of(buffer).import_into(adopted));
  };
  EXPECT_TRUE(read_through("true") == ramp(kExportable.size));
  EXPECT_THAT([&] { read_through("false"); }, fails_with("the same device_address="));
}

// For the validation layers to catch: two writes with no barrier between them.
TEST_F(Misuse, TwoFillsRace) {
  const Buffer buffer = chain.allocate({.size = 64});
  lamina_vulkan_buffer_t native = native_of(chain, buffer);
  const auto vulkan = vulkan_of(chain);
  const auto fill_twice = [](void* user, void* commands) {
    record_fill(user, commands);
    record_fill(user, commands);
  };
  check(vulkan->record(vulkan.context, fill_twice, &native, LAMINA_HOST_STREAM));
  EXPECT_EQ(read_all(buffer), Bytes(64, 7));
}

}  // namespace
}  // namespace lamina::test
