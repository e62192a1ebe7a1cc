// What lamina-cts cannot reach through one chain: storage of the host's own, and two drivers.
#include <future>
#include <lamina/plugin.hpp>
#include <lamina_test/failure.hpp>

namespace lamina::test {
namespace {

struct OwnStorage {
  lamina_status_t map(lamina_mapping_t* mapping) {
    mapping->data = bytes.data() + mapping->offset;
    return LAMINA_OK;
  }
  void destroy() { ++destroyed; }

  Buffer wrap() {
    // As an older host's table would, it ends early.
    const lamina_buffer_vtable_t vtable = {offsetof(lamina_buffer_vtable_t, unmap),
                                           slot<&OwnStorage::destroy>, slot<&OwnStorage::map>};
    const lamina_request_t request{.size = bytes.size()};
    lamina_buffer_t* buffer = nullptr;
    check(api().buffer_wrap(&vtable, this, &request, &buffer));
    return Buffer(buffer);
  }

  std::string bytes = "abcdefgh";
  int destroyed = 0;
};

TEST(WrappedBuffer, WorksThroughItsTableUntilTheLastSubspanGoes) {
  OwnStorage storage;
  Buffer tail = storage.wrap().subspan(2).subspan(2);
  EXPECT_EQ(api().buffer_fill(tail.get(), 0, 4, 'x' | 'y' << 8, 2, nullptr), LAMINA_OK);
  EXPECT_EQ(storage.bytes, "abcdxyxy");

  const Chain chain = Chain::create("host");
  const Stream stream = chain.create_stream();
  EXPECT_THAT(outcome(api().buffer_fill(tail.get(), 0, 4, 0, 1, stream.get())),
              says("host stream"));
  EXPECT_THAT(outcome(api().buffer_use_on(tail.get(), stream.get())), says("host stream"));
  EXPECT_EQ(storage.destroyed, 0);
  tail.reset();
  EXPECT_EQ(storage.destroyed, 1);
}

TEST(BufferCopy, CrossesDriversOnTheHostStream) {
  OwnStorage storage;
  const Buffer on_gpu = Chain::create("hip+arena").allocate({.size = 8});
  const Buffer without_address = Chain::create("addressless").allocate({.size = 8});
  storage.wrap().copy_to(on_gpu);
  on_gpu.copy_to(without_address);
  std::string back(8, ' ');
  without_address.read(0, back.data(), back.size());
  EXPECT_EQ(back, "abcdefgh");
}

TEST(BufferImport, IsCheckedOnEveryWayIn) {
  const Chain chain = Chain::create("host");
  lamina_buffer_t* buffer = nullptr;
  std::array<char, 256> bytes{};
  const lamina_external_t external{.type = LAMINA_EXTERNAL_HOST_POINTER,
                                   .address = reinterpret_cast<uintptr_t>(bytes.data()),
                                   .size = bytes.size()};
  const lamina_request_t longer{
      .size = 2 * bytes.size(), .flags = LAMINA_REQUEST_IMPORT, .external = &external};
  EXPECT_THAT(outcome(api().buffer_allocate(chain.get(), &longer, nullptr, nullptr, &buffer)),
              says("that of its external memory"));
  EXPECT_THAT(
      outcome(api().buffer_import(chain.get(), nullptr, nullptr, nullptr, nullptr, &buffer)),
      says("needs external memory"));
}

// The callback may want a lock of the host's, such as Python's, that a capturing thread holds.
TEST(BufferImport, ItsReleaseDoesNotHoldUpACapture) {
  struct Owner {
    void release() {
      capture = std::async(std::launch::async, [this] {
        check(api().capture_begin(chain.get()));
        check(api().capture_end(chain.get()));
      });
      EXPECT_EQ(capture.wait_for(std::chrono::seconds(10)), std::future_status::ready);
    }

    Chain chain = Chain::create("host");
    std::future<void> capture;
  };
  std::array<char, 256> bytes{};
  const lamina_external_t external{.type = LAMINA_EXTERNAL_HOST_POINTER,
                                   .address = reinterpret_cast<uintptr_t>(bytes.data()),
                                   .size = bytes.size()};
  for (const bool postponed : {false, true}) {
    Owner owner;
    lamina_chain_t* chain = owner.chain.get();
    lamina_buffer_t* buffer = nullptr;
    check(api().buffer_import(chain, nullptr, &external, slot<&Owner::release>, &owner, &buffer));
    if (postponed) check(api().capture_begin(chain));
    api().buffer_release(buffer);
    EXPECT_EQ(owner.capture.valid(), !postponed);
    if (postponed) check(api().capture_end(chain));
    EXPECT_TRUE(owner.capture.valid());
  }
}

}  // namespace
}  // namespace lamina::test
