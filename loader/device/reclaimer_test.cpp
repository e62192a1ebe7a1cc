// What happens when memory runs out (R8).
#include <deque>
#include <lamina/guards.hpp>
#include <lamina_test/background.hpp>
#include <lamina_test/failure.hpp>
#include <lamina_test/hooks.hpp>
#include <lamina_test/stall.hpp>

namespace lamina::test {
namespace {

class Reclaiming : public testing::Test {
 protected:
  // Allocates and frees, and returns whether there was room.
  static bool fits(const Chain& chain, uint64_t size) {
    const lamina_request_t request{.size = size};
    lamina_block_t block{};
    if (api().block_allocate(chain.get(), &request, nullptr, &block) != LAMINA_OK) return false;
    chain.free_block(block);
    return true;
  }
  static uint64_t held(const Chain& chain) { return chain.statistics().device.held_bytes; }
  static void free_behind(const Chain& chain, uint64_t size, const Stream& user) {
    const lamina_block_t block = chain.allocate_block({.size = size});
    lamina_stream_t* other = user.get();
    check(api().block_free_after(chain.get(), &block, LAMINA_HOST_STREAM, &other, 1));
  }

  // Each time that the requester's cache has been trimmed, another thread tries to fill it again.
  void refill_after_each_trim(const Chain& chain) {
    hooks_.on_trim = [&, requester = std::this_thread::get_id()] {
      if (std::this_thread::get_id() != requester) return;
      rivals_.emplace_back([&] { fits(chain, 60 * kMiB); });
    };
  }

  Hooks hooks_;
  Barrier barrier_;
  std::deque<Background> rivals_;
};

TEST_F(Reclaiming, WaitsForASlowFreeInTheDriverThoughAQuickOneEndsFirst) {
  const Chain chain = Chain::create("counter");
  const lamina_block_t large = chain.allocate_block({.size = Hooks::kCapacity - 1});
  const lamina_block_t tiny = chain.allocate_block({.size = 1});
  hooks_.in_driver_free = [&](const lamina_block_t& block) {
    if (block.span.size != 1) barrier_.pass();
  };
  const Background slow([&] { chain.free_block(large); });
  barrier_.await_arrival();
  const Background requester([&] { EXPECT_TRUE(fits(chain, kMiB)); });
  const Background quick([&] { chain.free_block(tiny); });
  EXPECT_FALSE(requester.finished());
  barrier_.open();
}

TEST_F(Reclaiming, WaitsUntilABudgetHasGotItsBytesBack) {
  const Chain chain = Chain::create("counter+hook+limit:100mib");
  const lamina_block_t block = chain.allocate_block({.size = 100 * kMiB});
  hooks_.after_free = [&] { barrier_.pass(); };
  const Background freeing([&] { chain.free_block(block); });
  barrier_.await_arrival();
  const Background requester([&] { EXPECT_TRUE(fits(chain, kMiB)); });
  barrier_.open();
}

TEST_F(Reclaiming, WaitsForADelayedFreeThatAnotherThreadIsCompleting) {
  for (const bool by_trim : {true, false}) {
    const Chain chain = Chain::create("host+trim-hook+limit:2mib");
    const Stream user = chain.create_stream();
    Stall stall(user.get());
    free_behind(chain, 2 * kMiB, user);
    stall.release();
    Barrier barrier;
    hooks_.after_free = [&] { barrier.pass(); };
    const Background completing([&] { by_trim ? chain.trim() : chain.synchronize(); });
    barrier.await_arrival();
    const Background requester([&] { EXPECT_TRUE(fits(chain, kMiB)) << by_trim; });
    barrier.open();
  }
}

TEST_F(Reclaiming, WaitsForAChainThatIsBeingDestroyed) {
  const Chain base = Chain::create("counter+trim-hook+limit:100mib");
  Chain leaving = base.extend("caching");
  ASSERT_TRUE(fits(leaving, 90 * kMiB));
  hooks_.after_free = [&] { barrier_.pass(); };
  const Background destroying([&] { leaving.reset(); });
  barrier_.await_arrival();
  const Background requester([&] { EXPECT_TRUE(fits(base, 50 * kMiB)); });
  barrier_.open();
}

TEST_F(Reclaiming, TakesTheIdleMemoryOfChainsBesideAndAbove) {
  const Chain base = Chain::create("host+limit:100mib+caching");
  for (const char* layers : {"arena", "arena:mode=slabs+caching"}) {
    const Chain idle = base.extend(layers);
    for (const Chain& requester : {base.extend("arena"), base}) {
      ASSERT_TRUE(fits(idle, 90 * kMiB));
      EXPECT_TRUE(fits(requester, 50 * kMiB)) << layers;
      EXPECT_EQ(held(idle), 0U);
    }
  }
}

TEST_F(Reclaiming, StopsAtTheFirstStageThatServes) {
  const Chain base = Chain::create("host+limit:100mib");
  const Chain own = base.extend("caching");
  const Chain sibling = base.extend("caching");
  ASSERT_TRUE(fits(own, 10 * kMiB) && fits(sibling, 10 * kMiB));
  const Stream user = base.create_stream();
  Stall stall(user.get());
  free_behind(base, 80 * kMiB, user);
  Background requester([&] { EXPECT_TRUE(fits(own, 70 * kMiB)); });
  stall.release();
  requester.join();
  EXPECT_EQ(held(own), 80 * kMiB);

  EXPECT_TRUE(fits(own, 90 * kMiB));
  EXPECT_EQ(held(sibling), 10 * kMiB);
}

TEST_F(Reclaiming, TakesNothingFromAHeldPool) {
  const Chain base = Chain::create("host+limit:100mib");
  const Chain pool = base.extend("arena:mode=slabs,hold=true+caching");
  ASSERT_TRUE(fits(pool, 90 * kMiB));
  EXPECT_FALSE(fits(base, 50 * kMiB));
  EXPECT_EQ(held(pool), 90 * kMiB);
}

TEST_F(Reclaiming, TakesNothingDuringCapture) {
  const Chain base = Chain::create("host+limit:100mib");
  const Chain idle = base.extend("caching");
  ASSERT_TRUE(fits(idle, 90 * kMiB));
  CaptureScope capture(base.get());
  EXPECT_FALSE(fits(base, 50 * kMiB));
  EXPECT_EQ(held(idle), 90 * kMiB);
  capture.end();
  EXPECT_TRUE(fits(base, 50 * kMiB));
}

TEST_F(Reclaiming, OtherThreadsCannotStarveARequestThatFits) {
  const Chain chain = Chain::create("counter+trim-hook+limit:100mib+caching");
  ASSERT_TRUE(fits(chain, 60 * kMiB));
  refill_after_each_trim(chain);
  EXPECT_TRUE(fits(chain, 70 * kMiB));
  EXPECT_GE(rivals_.size(), 1U);
  rivals_.clear();
}

TEST_F(Reclaiming, OtherThreadsCannotKeepAHopelessRequestTrying) {
  const Chain chain = Chain::create("counter+trim-hook+limit:100mib+caching");
  refill_after_each_trim(chain);
  EXPECT_FALSE(fits(chain, 101 * kMiB));
  EXPECT_LE(rivals_.size(), 4U);
  rivals_.clear();
}

TEST_F(Reclaiming, AnUndisturbedRequestIsTriedOnlyOnceMore) {
  const Chain chain = Chain::create("counter+hook");
  int tries = 0;
  hooks_.on_allocate = [&] { return ++tries, LAMINA_OUT_OF_MEMORY; };
  EXPECT_FALSE(fits(chain, 1));
  EXPECT_EQ(tries, 2);
}

// A host's callback, for as long as this lives.
class Callback {
 public:
  Callback(Chain chain, std::function<bool(uint64_t size)> body)
      : chain_(std::move(chain)), body_(std::move(body)) {
    check(api().reclaim_callback_add(chain_.get(), slot<&Callback::run>, this));
  }
  ~Callback() { remove(); }
  lamina_status_t remove() {
    return api().reclaim_callback_remove(chain_.get(), slot<&Callback::run>, this);
  }

 private:
  uint32_t run(const lamina_request_t* request) { return body_(request->size) ? 1 : 0; }

  Chain chain_;
  std::function<bool(uint64_t)> body_;
};

TEST_F(Reclaiming, CallbacksRunLastAndInOrderUntilTheRequestIsServed) {
  const Chain base = Chain::create("host+limit:100mib");
  const Chain owner = base.extend("caching");
  Buffer spare = owner.allocate({.size = 60 * kMiB});
  std::string calls;
  const Callback first(owner, [&](uint64_t size) { return calls += format_size(size), false; });
  const Callback second(owner, [&](uint64_t) { return calls += " second", spare.reset(), true; });
  const Callback third(base, [&](uint64_t) { return calls += " third", true; });
  ASSERT_TRUE(fits(owner, 30 * kMiB) && fits(base, 40 * kMiB));
  {
    const CaptureScope capture(base.get());
    EXPECT_FALSE(fits(base, 50 * kMiB));
  }
  EXPECT_EQ(calls, "");
  EXPECT_TRUE(fits(base, 50 * kMiB));
  EXPECT_EQ(calls, format_size(50 * kMiB) + " second");
}

TEST_F(Reclaiming, ACallbackHoldsUpNoOneAndIsNotReentered) {
  const Chain chain = Chain::create("host+limit:1mib");
  int calls = 0;
  const Callback callback(chain, [&](uint64_t) {
    ++calls;
    std::jthread([&] { chain.trim(), CaptureScope(chain.get()).end(); }).join();
    return fits(chain, 2 * kMiB);
  });
  EXPECT_FALSE(fits(chain, 2 * kMiB));
  EXPECT_EQ(calls, 1);
}

TEST_F(Reclaiming, RemovingACallbackWaitsForItsCalls) {
  const Chain chain = Chain::create("host+limit:1mib");
  std::atomic<int> calls = 0;
  Callback callback(chain, [&](uint64_t) { return ++calls, barrier_.pass(), false; });
  const Background requester([&] { fits(chain, 2 * kMiB); });
  barrier_.await_arrival();
  Background removing([&] { EXPECT_EQ(callback.remove(), LAMINA_OK); });
  EXPECT_FALSE(removing.finished());
  barrier_.open();
  removing.join();
  EXPECT_FALSE(fits(chain, 2 * kMiB));
  EXPECT_EQ(calls, 1);
  EXPECT_THAT(outcome(callback.remove()), says("not found", "no such callback"));
  EXPECT_THAT(outcome(api().reclaim_callback_add(chain.get(), nullptr, nullptr)), says("NULL"));
}

}  // namespace
}  // namespace lamina::test
