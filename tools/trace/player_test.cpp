#include <gmock/gmock.h>

#include <lamina_traces/chain_target.hpp>
#include <lamina_traces/player.hpp>

namespace lamina::traces {
namespace {

// The second allocation does not fit in 2 MiB beside the first. The last two are never freed.
Trace two_streams() {
  return {.events = {{kMiB, 0, 0, 0, false},
                     {2 * kMiB, 1, 1, 0, false},
                     {2 * kMiB, 1, 1, 0, true},
                     {kMiB, 0, 1, 0, true},
                     {64, 1, 1, 0, false},
                     {64, 0, 0, 12, false}},
          .slot_count = 2,
          .stream_count = 2};
}

uint64_t live_bytes(const ChainTarget& target) {
  return target.chain().statistics().device.live_bytes;
}

TEST(Player, APassCanBeEndedAndPlayedAgain) {
  const Trace trace = two_streams();
  ChainTarget target(Chain::create("host+arena"), trace);
  EXPECT_NE(target.stream_of(trace.events[0]), target.stream_of(trace.events[1]));
  Player player(trace, target);
  for (int pass = 0; pass < 2; ++pass) {
    ASSERT_TRUE(player.play_all());
    EXPECT_EQ(player.blocks()[0].span.size, 64);
    EXPECT_EQ(position(player.blocks()[0]) % 4096, 0);
    player.free_live(trace.events.size());
    EXPECT_EQ(live_bytes(target), 0);
  }
}

TEST(Player, StopsAtAFailureAndCanGoOnPastIt) {
  const Trace trace = two_streams();
  ChainTarget target(Chain::create("host+limit:2mib"), trace, ChainTarget::Streams::kHostOnly);
  EXPECT_EQ(target.stream_of(trace.events[1]), LAMINA_HOST_STREAM);
  Player player(trace, target);
  ASSERT_EQ(player.play(0, 4), 1);
  EXPECT_EQ(target.failure().status(), LAMINA_OUT_OF_MEMORY);
  EXPECT_EQ(live_bytes(target), kMiB);
  EXPECT_EQ(player.play(2, 4), 4);
  EXPECT_EQ(live_bytes(target), 0);
}

}  // namespace
}  // namespace lamina::traces
