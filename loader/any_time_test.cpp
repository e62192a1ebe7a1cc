// Calls at awkward times: from a plugin's `create`, and in a forked child.
#include <sys/wait.h>

#include <lamina/guards.hpp>
#include <lamina_test/background.hpp>
#include <lamina_test/failure.hpp>
#include <lamina_test/hooks.hpp>
#include <lamina_test/stall.hpp>
#include <latch>

namespace lamina::test {
namespace {

// Default chains last, so each test has devices of its own.
class AnyTime : public testing::Test {
 protected:
  AnyTime() { setenv("LAMINA_CHAIN", "counter+hook", 1); }
  ~AnyTime() override { setenv("LAMINA_CHAIN", "host+arena", 1); }

  static std::string default_chain(uint32_t device) {
    lamina_chain_t* chain = nullptr;
    return outcome(api().chain_default(device, &chain));
  }

  // A child that hangs is ended by its alarm.
  template <class Body>
  static bool holds_in_a_child(Body body) {
    const pid_t child = fork();
    if (child == 0) {
      alarm(20);
      _exit(body() ? 0 : 1);
    }
    int status = -1;
    waitpid(child, &status, 0);
    return status == 0;
  }

  Hooks hooks_;
  Barrier barrier_;
};

TEST_F(AnyTime, CreateMayAskForAnotherDevicesChainButNotItsOwn) {
  hooks_.on_create = [](const lamina_create_info_t& info) {
    if (info.device != 10) return;
    EXPECT_EQ(default_chain(11), "ok");
    EXPECT_THAT(default_chain(10), says("failed precondition", "device 10 is still being made"));
  };
  EXPECT_EQ(default_chain(10), "ok");
}

TEST_F(AnyTime, OfTwoCreatesThatAskForEachOtherOneIsRefused) {
  std::latch both_creating(2);
  std::atomic<int> refused = 0;
  hooks_.on_create = [&](const lamina_create_info_t& info) {
    both_creating.arrive_and_wait();
    if (default_chain(info.device ^ 1) != "ok") ++refused;
  };
  std::jthread other([] { EXPECT_EQ(default_chain(13), "ok"); });
  EXPECT_EQ(default_chain(12), "ok");
  other.join();
  EXPECT_EQ(refused, 1);
}

TEST_F(AnyTime, CreateMayMakeUseAndReleaseChainsOnItsOwnDriver) {
  const Chain base = Chain::create("host+limit:1mib");
  hooks_.on_create = [&](const lamina_create_info_t& /*info*/) {
    const Chain inner = base.extend("caching");
    inner.allocate({.size = kMiB});
    EXPECT_EQ(base.allocate({.size = kMiB}).size(), kMiB);
  };
  EXPECT_NO_THROW(base.extend("hook"));
}

TEST_F(AnyTime, AChildMakesTheDefaultChainThatItsParentWasMaking) {
  hooks_.on_create = [&, parent = getpid()](const lamina_create_info_t& /*info*/) {
    if (getpid() == parent) barrier_.pass();
  };
  const Background making([] { EXPECT_EQ(default_chain(14), "ok"); });
  barrier_.await_arrival();
  const Background waiting([] { EXPECT_EQ(default_chain(14), "ok"); });
  EXPECT_TRUE(holds_in_a_child([] { return lamina_malloc(1, 14, nullptr) != nullptr; }));
  barrier_.open();
}

TEST_F(AnyTime, AChildCanQueryAndReleaseABufferWhoseLockWasHeld) {
  const Chain chain = Chain::create("host+hook");
  const Stream stream = chain.create_stream();
  Buffer buffer = chain.allocate({.size = 4096}, stream.get());
  hooks_.after_free = [&] { barrier_.pass(); };
  const Background freeing([&] { buffer.free(stream.get()); });
  barrier_.await_arrival();
  EXPECT_TRUE(holds_in_a_child([&] {
    lamina_external_t pointer{};
    api().buffer_export(buffer.get(), LAMINA_EXTERNAL_DEVICE_POINTER, &pointer);
    char byte = 0;
    const bool right = buffer.size() == 4096 && api().buffer_read(buffer.get(), 0, &byte, 1) != 0;
    buffer.reset();
    return right;
  }));
  barrier_.open();
}

// The loader asks for host memory under the stream table's lock, and under a timeline's.
TEST_F(AnyTime, AChildCanUseStreamsWhoseLocksWereHeld) {
  static std::atomic<Barrier*> stop_at = nullptr;
  const lamina_host_allocator_t stopping{nullptr,
                                         [](void*, size_t size) {
                                           if (Barrier* at = stop_at.exchange(nullptr)) at->pass();
                                           return std::malloc(size);
                                         },
                                         kMallocMemory.free};
  const Chain chain = Chain::create("host", {.host_allocator = &stopping});
  const auto natives = chain.capability<lamina_streams_table_t>();
  std::array<void*, 2> handles{};
  for (void*& handle : handles) check(natives->create_stream(natives.context, &handle));
  const Stream first = chain.create_stream();
  const Stream second = chain.create_stream();
  BorrowedStream borrowed(chain.get(), handles[0]);
  // Only a busy stream needs an event, whose memory is where the second call stops.
  const Stall stall(first.get());

  const std::vector<std::function<void()>> calls = {[&] { chain.register_stream(handles[1]); },
                                                    [&] { second.wait_for(first); }};
  for (const auto& call : calls) {
    Barrier barrier;
    stop_at = &barrier;
    const Background stopped(call);
    barrier.await_arrival();
    EXPECT_TRUE(holds_in_a_child([&] {
      borrowed = {};
      const lamina_fence_t fence = api().fence_mark(first.get());
      return api().fence_precedes(fence, second.get()) == 0 &&
             api().fence_wait(fence) == LAMINA_FAILED_PRECONDITION;
    }));
    barrier.open();
  }
  for (void* handle : handles) natives->destroy_stream(natives.context, handle);
}

}  // namespace
}  // namespace lamina::test
