#include "sharing.hpp"

#include <filesystem>
#include <fstream>

#include "fixture.hpp"

namespace lamina::pytorch {
namespace {

// Runs the present test in a second process, where TICKET names a file with the ticket.
int run_again_with(const std::string& ticket) {
  std::ofstream("ticket", std::ios::binary) << ticket;
  const std::string again =
      concat("TICKET=ticket '", std::filesystem::read_symlink("/proc/self/exe").string(),
             "' --gtest_filter=*", testing::UnitTest::GetInstance()->current_test_info()->name());
  return std::system(again.c_str());  // NOLINT(bugprone-command-processor): our own path
}

TEST_P(Adapter, BadTicketsSayWhy) {
  void* block = device.allocate(1000, stream);
  const std::string ticket = offer_to_other_processes(device, block).ticket;
  EXPECT_EQ(offer_to_other_processes(device, block).ticket, ticket);
  const auto refused = [&](const std::string& text, const char* why) {
    EXPECT_THAT([&] { redeem(text, device.chain()); }, ThrowsMessage<c10::Error>(HasSubstr(why)));
  };
  refused(ticket.substr(1), "foreign or truncated");
  refused(std::string(ticket).replace(8, 16, 16, 'x'), "does not answer");
  device.free(block);
  EXPECT_EQ(device.allocate(1000, stream), block);
  refused(ticket, "stale");
}

TEST_P(Adapter, AnotherProcessRedeemsATicket) {
  constexpr size_t kSize = 9 * kMiB;
  if (const char* file = std::getenv("TICKET")) {
    std::ifstream input(file, std::ios::binary);
    auto mapped = redeem({std::istreambuf_iterator<char>(input), {}}, device.chain());
    EXPECT_TRUE(hip().holds(mapped.get(), 1, kSize));
    // As in PyTorch, the mapping goes while work on it is still queued.
    const sim::Hold hold(hip(), of(stream), std::chrono::milliseconds(100));
    hip().fill(mapped.get(), 2, kSize, of(stream));
    return mapped.reset();
  }
  device.allocate(3 * kMiB, {});
  void* block = device.allocate(kSize, {});
  hip().fill(block, 1, kSize, nullptr);
  hip().synchronize(nullptr);
  EXPECT_EQ(run_again_with(offer_to_other_processes(device, block).ticket), 0);
  EXPECT_TRUE(hip().holds(block, 2, kSize));
}

TEST_P(Adapter, SmallNeighboursCostTheReceiverOneMapping) {
  constexpr size_t kSize = 128 * kKiB;
  if (const char* file = std::getenv("TICKET")) {
    std::ifstream input(file, std::ios::binary);
    const std::string ticket(std::istreambuf_iterator<char>(input), {});
    // On the other device, too.
    for (const Chain& chain : {device.chain(), open(1).chain()}) {
      hip().set_device(static_cast<int>(chain.info().device));
      const auto mapped = redeem(ticket, chain);
      EXPECT_EQ(redeem(ticket, chain), mapped);
      EXPECT_TRUE(hip().holds(static_cast<char*>(mapped.get()) + 2 * kSize, 2, kSize));
    }
    return;
  }
  device.allocate(kSize, {});
  void* first = device.allocate(kSize, {});
  void* second = device.allocate(kSize, {});
  hip().fill(second, 2, kSize, nullptr);
  hip().synchronize(nullptr);
  const std::string ticket = offer_to_other_processes(device, first).ticket;
  const SharedBlock shared = offer_to_other_processes(device, second);
  EXPECT_EQ(shared.ticket, ticket);
  EXPECT_EQ(shared.offset, 2 * kSize);
  device.free(first);
  EXPECT_EQ(run_again_with(ticket), 0);
}

}  // namespace
}  // namespace lamina::pytorch
