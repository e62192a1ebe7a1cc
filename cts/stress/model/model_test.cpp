// Random chains and random calls, against a model that is just the bytes of each live buffer.
// RC_PARAMS sets the seed and the number of runs; RapidCheck shrinks a failure to a short one.
#include <gtest/gtest.h>
#include <rapidcheck.h>
#include <rapidcheck/state.h>

#include <array>
#include <lamina/host.hpp>
#include <lamina_test/counting_allocator.hpp>
#include <lamina_test/layers.hpp>

namespace lamina {
namespace {

constexpr size_t kStreams = 4;  // the host stream, and three more

struct Model {
  uint64_t live_bytes() const {
    uint64_t total = 0;
    for (const std::string& bytes : buffers) total += bytes.size();
    return total;
  }

  std::vector<std::string> buffers;
};

struct System {
  explicit System(const std::string& spec)
      : chain(Chain::create(spec, {.host_allocator = memory.get()})) {
    for (size_t index = 1; index < kStreams; ++index) streams[index] = chain.create_stream();
  }

  void expect_bytes(size_t index, const std::string& expected) const {
    std::string actual(expected.size(), '\0');
    buffers[index].read(0, actual.data(), actual.size());
    const bool same = actual == expected;
    RC_ASSERT(same);
  }

  // Lamina orders work only after a buffer's own stream; order among its other users is ours.
  lamina_stream_t* next_user(size_t index, size_t stream) {
    lamina_stream_t* user = streams[stream].get();
    const size_t last = std::exchange(last_users[index], stream);
    if (stream != 0) check(api().fence_order(api().fence_mark(streams[last].get()), user));
    return user;
  }

  test::CountingAllocator memory;
  Chain chain;
  std::array<Stream, kStreams> streams;
  std::vector<Buffer> buffers;
  std::vector<size_t> last_users;  // a stream for each buffer
};

// Uniform, however small the run.
size_t pick(size_t count) { return *rc::gen::resize(100, rc::gen::inRange<size_t>(0, count)); }

using Command = rc::state::Command<Model, System>;

struct Allocate : Command {
  // Few sizes, so that they recur.
  static constexpr std::array<uint64_t, 7> kSizes = {0, 1, 256, 256, 1000, 4096, 20'000};
  static constexpr uint64_t kLargeForAnArena = kMiB + 1;

  void apply(Model& model) const override { model.buffers.emplace_back(size, byte); }
  void run(const Model&, System& system) const override {
    const Buffer buffer =
        system.chain.allocate({.size = size, .alignment = alignment, .memory_type = memory_type},
                              system.streams[stream].get());
    const lamina_buffer_info_t info = buffer.info();
    RC_ASSERT(position({info.device_address, info.host_address, info.span}) % alignment == 0U);
    buffer.fill(byte, system.streams[stream].get());
    system.buffers.push_back(buffer);
    system.last_users.push_back(stream);
  }
  void show(std::ostream& out) const override {
    out << concat("allocate ", size, " of type ", memory_type, ", aligned to ", alignment, ", on ",
                  stream);
  }

  uint64_t size = pick(24) == 23 ? kLargeForAnArena : kSizes[pick(kSizes.size())];
  uint64_t alignment = pick(4) == 0 ? uint64_t{1} << pick(15) : 1;
  uint32_t memory_type = pick(5) == 0 ? LAMINA_MEMORY_HOST_LOCAL : 0;
  size_t stream = pick(kStreams);
  char byte = static_cast<char>(pick(100));
};

// A command on one live buffer and one stream.
struct OnBuffer : Command {
  explicit OnBuffer(const Model& model, const char* name)
      : verb(name), index(pick(std::max<size_t>(model.buffers.size(), 1))) {}
  void checkPreconditions(const Model& model) const override {
    RC_PRE(index < model.buffers.size());
  }
  void show(std::ostream& out) const override { out << concat(verb, " #", index, " on ", stream); }

  const char* verb;
  size_t index;
  size_t stream = pick(kStreams);
};

struct Fill : OnBuffer {
  explicit Fill(const Model& model) : OnBuffer(model, "fill the second half of") {}
  void apply(Model& model) const override {
    std::string& bytes = model.buffers[index];
    bytes.replace(bytes.size() / 2, std::string::npos, bytes.size() - bytes.size() / 2, byte);
  }
  void run(const Model& model, System& system) const override {
    const Buffer half = system.buffers[index].subspan(model.buffers[index].size() / 2);
    half.fill(byte, system.next_user(index, stream));
  }

  char byte = static_cast<char>(pick(100));
};

struct CopyToNewest : OnBuffer {
  explicit CopyToNewest(const Model& model) : OnBuffer(model, "copy to the newest from") {}
  void checkPreconditions(const Model& model) const override {
    RC_PRE(index + 1 < model.buffers.size());
  }
  void apply(Model& model) const override {
    model.buffers.back().replace(0, size(model), model.buffers[index], 0, size(model));
  }
  void run(const Model& model, System& system) const override {
    const Buffer source = system.buffers[index].subspan(0, size(model));
    system.next_user(system.buffers.size() - 1, stream);
    source.copy_to(system.buffers.back(), system.next_user(index, stream));
  }
  size_t size(const Model& model) const {
    return std::min(model.buffers[index].size(), model.buffers.back().size());
  }
};

struct Read : OnBuffer {
  explicit Read(const Model& model) : OnBuffer(model, "read") {}
  void run(const Model& model, System& system) const override {
    system.expect_bytes(index, model.buffers[index]);
  }
};

// The buffer goes with work still queued on it.
template <bool Explicitly>
struct Release : OnBuffer {
  explicit Release(const Model& model) : OnBuffer(model, Explicitly ? "free" : "drop") {}
  void apply(Model& model) const override {
    model.buffers.erase(model.buffers.begin() + static_cast<ptrdiff_t>(index));
  }
  void run(const Model&, System& system) const override {
    system.buffers[index].fill(0xFF, system.next_user(index, stream));
    if (Explicitly) system.buffers[index].free(system.streams[stream].get());
    system.buffers.erase(system.buffers.begin() + static_cast<ptrdiff_t>(index));
    system.last_users.erase(system.last_users.begin() + static_cast<ptrdiff_t>(index));
  }
};

struct ReplaceStream : Command {
  void run(const Model&, System& system) const override {
    system.streams[stream] = system.chain.create_stream();
  }
  void show(std::ostream& out) const override { out << "replace stream " << stream; }

  size_t stream = 1 + pick(kStreams - 1);
};

struct TrimAndCount : Command {
  void run(const Model& model, System& system) const override {
    system.chain.trim(target);
    const lamina_statistics_t statistics = system.chain.statistics();
    RC_ASSERT(statistics.device.live_bytes + statistics.host.live_bytes == model.live_bytes());
  }
  void show(std::ostream& out) const override { out << "trim to " << target; }

  uint64_t target = pick(3) * kMiB;
};

void behaves_like_the_model(const char* driver) {
  std::string spec = driver;
  for (size_t depth = pick(4); depth > 0; --depth) {
    spec += concat("+", test::kLayers[pick(test::kLayers.size())]);
  }
  RC_LOG() << spec << '\n';

  System system(spec);
  Model model;
  const auto commands = *rc::state::gen::commands(
      model, rc::state::gen::execOneOfWithArgs<Allocate, Allocate, Allocate, Allocate, Fill,
                                               CopyToNewest, Read, Release<true>, Release<false>,
                                               ReplaceStream, TrimAndCount>());
  rc::state::runAll(commands, model, system);
  rc::state::applyAll(commands, model);
  for (size_t index = 0; index < model.buffers.size(); ++index) {
    system.expect_bytes(index, model.buffers[index]);
  }

  system.buffers.clear();
  system.chain.trim();
  const lamina_statistics_t statistics = system.chain.driver().statistics();
  RC_ASSERT(statistics.device.held_bytes + statistics.host.held_bytes == 0U);
  system.streams = {};
  system.chain.reset();
  RC_ASSERT(system.memory.live_bytes() == 0U);
}

TEST(Model, AgreesWithRandomChainsOnEachDriver) {
  for (const char* driver : {"host", "hip", "addressless"}) {
    EXPECT_TRUE(rc::check(driver, [&] { behaves_like_the_model(driver); }));
  }
}

}  // namespace
}  // namespace lamina
