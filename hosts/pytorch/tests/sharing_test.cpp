#include "sharing.hpp"

#include <sys/wait.h>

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

class SharedPages : public Adapter {
 protected:
  static constexpr size_t kSize = 5 * kMiB + 512;

  // Block `n` is filled with `n`.
  void offer_neighbours(int count) {
    for (int index = 0; index < count; ++index) {
      blocks.push_back(device.allocate(kSize, {}));
      hip().fill(blocks.back(), index, kSize, nullptr);
      tickets += offer_to_other_processes(device, blocks.back()).ticket;
    }
    hip().synchronize(nullptr);
  }
  std::shared_ptr<const Offers::Run> run_from(void* block, size_t most) {
    lamina_span_t span{};
    device.with_allocation(block, [&](const Allocation& found) { span = found.block.span; });
    const Secret secret = device.offers().join(span).secret;
    device.offers().leave(span);
    return device.offers().export_run(device.chain(), secret, most);
  }
  static ptrdiff_t open_descriptors() {
    return std::distance(std::filesystem::directory_iterator("/proc/self/fd"), {});
  }

  std::vector<void*> blocks;
  std::string tickets;
};
INSTANTIATE_TEST_SUITE_P(Pages, SharedPages, testing::Values(kPages));

TEST_P(SharedPages, OnlyAReceiverThatKeepsItsTensorsMapsNeighboursTogether) {
  constexpr int kCount = 7;
  const char* file = std::getenv("TICKET");
  if (file == nullptr) {
    offer_neighbours(kCount);
    EXPECT_EQ(run_again_with(tickets), 0);
    return;
  }
  std::ifstream input(file, std::ios::binary);
  tickets.assign(std::istreambuf_iterator<char>(input), {});
  const size_t length = tickets.size() / kCount;
  const auto pages_mapped = [&](bool keeps) {
    const uint64_t before = hip().calls("hipMemMap");
    std::vector<std::shared_ptr<void>> held;
    for (int index = 0; index < kCount; ++index) {
      if (!keeps) held.clear();
      held.push_back(redeem(tickets.substr(index * length, length), device.chain()));
      EXPECT_TRUE(hip().holds(held.back().get(), index, kSize));
    }
    return hip().calls("hipMemMap") - before;
  };
  // They lie on 18 pages, and each shares one with the next. The runs have one, two and four.
  EXPECT_EQ(pages_mapped(/*keeps=*/false), 18 + 6);
  EXPECT_EQ(pages_mapped(/*keeps=*/true), 18 + 2);
}

TEST_P(SharedPages, ARunEndsAtAHole) {
  offer_neighbours(4);
  EXPECT_EQ(run_from(blocks[0], 8)->members.size(), 4);
  device.free(blocks[2]);
  device.empty_cache();
  EXPECT_EQ(run_from(blocks[0], 8)->members.size(), 2);
}

TEST_P(SharedPages, KeptDescriptorsOutliveNeitherAnOfferNorAFork) {
  offer_neighbours(3);
  // The simulator opens a file of its own when a page is first exported.
  run_from(blocks[0], 2);
  device.free(blocks[2]);
  const ptrdiff_t before = open_descriptors();
  const Offers::Run* kept = run_from(blocks[0], 2).get();
  EXPECT_GT(open_descriptors(), before);
  EXPECT_EQ(run_from(blocks[0], 2).get(), kept);
  const pid_t child = fork();
  if (child == 0) _exit(open_descriptors() <= before ? 0 : 1);
  int status = -1;
  waitpid(child, &status, 0);
  EXPECT_EQ(status, 0);
  device.free(blocks[1]);
  EXPECT_EQ(open_descriptors(), before);
}

}  // namespace
}  // namespace lamina::pytorch
