// Connects to this process's own Tracy client as a viewer would, and reads what the layer reported.
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <common/TracyProtocol.hpp>
#include <common/TracyQueue.hpp>
#include <common/TracySocket.hpp>
#include <common/tracy_lz4.hpp>
#include <cstring>
#include <lamina/host.hpp>
#include <thread>

namespace lamina::test {
namespace {

using testing::ElementsAre;
using tracy::QueueType;

constexpr int kPatienceMs = 10'000;

class Viewer {
 public:
  bool connect() {
    for (int tries = 0; !socket_.ConnectBlocking("127.0.0.1", 8086); ++tries) {
      if (tries == kPatienceMs / 10) return false;
      std::this_thread::sleep_for(std::chrono::milliseconds(10));
    }
    const uint32_t version = tracy::ProtocolVersion;
    socket_.Send(tracy::HandshakeShibboleth, tracy::HandshakeShibbolethSize);
    socket_.Send(&version, sizeof(version));
    tracy::HandshakeStatus status{};
    tracy::WelcomeMessage welcome{};
    return socket_.Read(&status, sizeof(status), kPatienceMs) &&
           status == tracy::HandshakeWelcome &&
           socket_.Read(&welcome, sizeof(welcome), kPatienceMs);
  }

  // Frames are LZ4 blocks, which may refer to those before them.
  bool read_frame() {
    tracy::lz4sz_t size = 0;
    if (!socket_.Read(&size, sizeof(size), kPatienceMs)) return false;
    std::vector<char> packed(size);
    if (!socket_.Read(packed.data(), static_cast<int>(size), kPatienceMs)) return false;
    std::vector<char> frame(tracy::TargetFrameSize);
    const int length = tracy::LZ4_decompress_safe_usingDict(
        packed.data(), frame.data(), static_cast<int>(size), tracy::TargetFrameSize,
        history_.data(), static_cast<int>(history_.size()));
    if (length < 0) return false;
    history_.append(frame.data(), length);
    for (int offset = 0; offset < length;) offset += read_item(&frame[offset]);
    return true;
  }

  std::vector<std::string> memory;
  std::vector<int64_t> plot;
  int zones = 0;

 private:
  // Names arrive as addresses in this very process. Returns the item's length.
  int read_item(const char* bytes) {
    tracy::QueueItem item{};
    size_t length = tracy::QueueDataSize[static_cast<uint8_t>(bytes[0])];
    std::memcpy(&item, bytes, length);
    const QueueType type = item.hdr.type;
    if (type == QueueType::MemNamePayload) pool_ = reinterpret_cast<const char*>(item.memName.name);
    if (type == QueueType::MemAllocNamed) {
      uint64_t size = 0;
      std::memcpy(&size, item.memAlloc.size, sizeof(item.memAlloc.size));
      memory.push_back(concat(pool_, ": ", size, " at ", uint64_t{item.memAlloc.ptr}));
    }
    if (type == QueueType::MemFreeNamed) {
      memory.push_back(concat(pool_, ": free ", uint64_t{item.memFree.ptr}));
    }
    if (type == QueueType::PlotDataInt) plot.push_back(int64_t{item.plotDataInt.val});
    if (type == QueueType::ZoneEnd) ++zones;
    if (type == QueueType::SingleStringData || type == QueueType::SecondStringData ||
        type >= QueueType::StringData) {
      uint16_t text_length = 0;
      std::memcpy(&text_length, bytes + length, sizeof(text_length));
      length += sizeof(text_length) + text_length;
    }
    return static_cast<int>(length);
  }

  tracy::Socket socket_;
  std::string history_;
  std::string pool_;
};

TEST(Tracy, GetsNamedAllocationsZonesAndAPlot) {
  Viewer viewer;
  ASSERT_TRUE(viewer.connect());
  check(api().plugin_open(std::getenv("LAMINA_TRACY_PLUGIN"), "profiled"));
  const Chain chain = Chain::create("host+caching+profiled:/dev/null");
  const lamina_block_t block = chain.allocate_block({.size = kMiB});
  chain.free_block(block);

  // An idle client sends a frame every few seconds, so missing reports end the loop too.
  for (int frames = 0; frames < 10 && (viewer.memory.size() < 2 || viewer.zones < 2); ++frames) {
    ASSERT_TRUE(viewer.read_frame());
  }
  EXPECT_THAT(viewer.memory,
              ElementsAre(concat("lamina trace 1, device 0: 1048576 at ", block.device_address),
                          concat("lamina trace 1, device 0: free ", block.device_address)));
  EXPECT_EQ(viewer.zones, 2);
  EXPECT_THAT(viewer.plot, ElementsAre(kMiB, kMiB)) << "the cache still holds the block";
}

}  // namespace
}  // namespace lamina::test
