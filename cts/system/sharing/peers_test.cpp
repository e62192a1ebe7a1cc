// Peer access. A fill on a stream of the peer stands for a kernel there.
#include "fixture.hpp"

namespace lamina::test {
namespace {

constexpr std::array kPeerLayers{
    "", "+mempool", "+caching", "+arena:mode=slabs", "+arena:mode=pages", "+debug:guard_page=true"};

class Peers : public EitherDriver {
 protected:
  void SetUp() override { reset(); }
  void reset(bool peer_access = true) const {
    hip.configure({.devices = 3,
                   .device_bytes = kDeviceBytes,
                   .peer_access = peer_access,
                   .collect_misuse = true});
  }

  static void enable(const Chain& chain, uint32_t peer) {
    const auto peers = chain.capability<lamina_peers_table_t>();
    check(peers->enable_access(peers.context, peer));
  }
  static bool is_possible(const Chain& chain, uint32_t peer) {
    const auto peers = chain.capability<lamina_peers_table_t>();
    uint32_t possible = 2;
    check(peers->query_access(peers.context, peer, &possible));
    return possible == 1;
  }

  bool can_write(int device, const Buffer& buffer) {
    hip.set_device(device);
    const sim::hipError_t error = LAMINA_SIM_HIP(hip, hipMemsetAsync)(
        device_pointer(buffer), ++byte_, buffer.size(), nullptr);
    hip.synchronize(nullptr);
    hip.set_device(0);
    hip.take_last_error();
    EXPECT_EQ(hip.take_misuse().size(), error == sim::hipSuccess ? 0 : 1);
    return error == sim::hipSuccess && holds(buffer.subspan(buffer.size() - 1), byte_);
  }

 private:
  uint8_t byte_ = 0;
};

TEST_P(Peers, OldAndNewMemoryOpensToThatPeerAlone) {
  for (const char* layer : kPeerLayers) {
    SCOPED_TRACE(layer);
    reset();
    const Chain chain = create(layer);
    std::vector<Buffer> buffers;
    const auto add_buffers = [&] {
      for (const uint32_t type : {0U, LAMINA_EXTERNAL_FD, LAMINA_EXTERNAL_IPC_HANDLE}) {
        buffers.push_back(chain.allocate({.size = 3 * kMiB, .export_type = type}));
      }
    };
    add_buffers();
    for (const Buffer& buffer : buffers) EXPECT_FALSE(can_write(1, buffer));
    enable(chain, 1);
    enable(chain, 1);
    add_buffers();
    for (const Buffer& buffer : buffers) {
      EXPECT_TRUE(can_write(0, buffer));
      EXPECT_TRUE(can_write(1, buffer));
      EXPECT_FALSE(can_write(2, buffer));
    }
    enable(chain, 2);
    for (const Buffer& buffer : buffers) EXPECT_TRUE(can_write(1, buffer) && can_write(2, buffer));
    buffers.clear();
    chain.trim();
    EXPECT_THAT(hip.take_misuse(), testing::IsEmpty());
  }
}

TEST_P(Peers, APageThatTheArenaMovesStaysReachable) {
  const Chain chain = create("+arena:mode=pages");
  Buffer hole = chain.allocate({.size = 4 * kMiB});
  const Buffer wall = chain.allocate({.size = 2 * kMiB});
  enable(chain, 1);
  hole.reset();

  const uint64_t created = hip.calls("hipMemCreate");
  const uint64_t mapped = hip.calls("hipMemMap");
  const Buffer larger = chain.allocate({.size = 6 * kMiB});
  ASSERT_LT(hip.calls("hipMemCreate") - created, hip.calls("hipMemMap") - mapped) << "none moved";
  EXPECT_TRUE(can_write(1, larger));
}

TEST_P(Peers, AMappingThatWasIdleDuringTheGrantIsReachable) {
  const Chain chain = create("+arena:mode=pages");
  chain.allocate({.size = 4 * kMiB});
  enable(chain, 1);
  const uint64_t mapped = hip.calls("hipMemMap");
  const Buffer again = chain.allocate({.size = 4 * kMiB});
  ASSERT_EQ(hip.calls("hipMemMap"), mapped);
  EXPECT_TRUE(can_write(1, again));
}

TEST_P(Peers, APoolMadeLaterIsReachable) {
  const Chain chain = create();
  enable(chain, 1);
  const Buffer pooled = chain.extend("mempool").allocate({.size = 64});
  ASSERT_EQ(hip.calls("hipMallocFromPoolAsync"), 1U);
  EXPECT_TRUE(can_write(1, pooled));
}

TEST_P(Peers, AccessGoesOneWay) {
  const Chain owner = create(":device=1");
  enable(owner, 0);
  EXPECT_TRUE(can_write(0, owner.allocate({.size = 64})));
  EXPECT_FALSE(can_write(1, create().allocate({.size = 64})));
}

TEST_P(Peers, AFailedGrantCanBeRepeated) {
  for (const char* function :
       {"hipDeviceEnablePeerAccess", "hipMemPoolSetAccess", "hipMemSetAccess"}) {
    SCOPED_TRACE(function);
    reset();
    const Chain chain = create();
    const std::array buffers{chain.allocate({.size = 64}),
                             chain.extend("mempool").allocate({.size = 64}),
                             chain.extend("arena:mode=pages").allocate({.size = 64})};
    hip.fail_call(function);
    expect_error(LAMINA_DEVICE_ERROR, "Access", [&] { enable(chain, 1); });
    EXPECT_TRUE(!is_hip() || hip.device() == 0) << "the thread was left on the peer";
    enable(chain, 1);
    for (const Buffer& buffer : buffers) EXPECT_TRUE(can_write(1, buffer));
  }
}

TEST_P(Peers, AMissingPathOrDeviceIsRefused) {
  EXPECT_TRUE(is_possible(create(), 1));
  reset(false);
  const Chain chain = create();
  EXPECT_FALSE(is_possible(chain, 1));
  expect_error(LAMINA_UNSUPPORTED, "no path", [&] { enable(chain, 1); });
  expect_error(LAMINA_OUT_OF_RANGE, "no device 3", [&] { enable(chain, 3); });
  EXPECT_TRUE(is_possible(chain, 0));
  enable(chain, 0);
}

INSTANTIATE_TEST_SUITE_P(, Peers, testing::Values("hip", "cuda"), spec_as_name);

}  // namespace
}  // namespace lamina::test
