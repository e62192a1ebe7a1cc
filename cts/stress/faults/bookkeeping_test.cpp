// What happens when the host's allocator has no memory for Lamina's own bookkeeping.
#include <gtest/gtest.h>

#include <array>
#include <functional>
#include <lamina/host.hpp>
#include <lamina_test/counting_allocator.hpp>
#include <lamina_test/layers.hpp>
#include <lamina_test/stall.hpp>

namespace lamina {
namespace {

std::vector<std::string> chains() {
  std::vector<std::string> specs;
  for (const char* driver : {"host", "hip", "addressless"}) {
    specs.emplace_back(driver);
    for (const char* layer : test::kLayers) specs.push_back(concat(driver, "+", layer));
  }
  specs.emplace_back("host+debug:guard_page=true");
  specs.emplace_back("hip+mempool+caching+debug+caching");
  return specs;
}

// Runs a step that may meet the one refusal. It must then fail clearly, and work when repeated.
void step(const char* name, const std::function<void()>& body) {
  try {
    body();
  } catch (const Error& error) {
    EXPECT_EQ(error.status(), LAMINA_OUT_OF_HOST_MEMORY) << name << ": " << error.what();
    EXPECT_PRED_FORMAT2(testing::IsSubstring, "host memory", error.what()) << name;
    body();
  }
}

void expect_empty(const Chain& chain) {
  step("synchronize", [&] { chain.synchronize(); });
  step("trim", [&] { chain.trim(); });
  const lamina_statistics_t statistics = chain.driver().statistics();
  EXPECT_EQ(statistics.device.held_bytes + statistics.host.held_bytes, 0U)
      << chain.format_statistics();
}

void use_blocks(const Chain& chain, const Stream& first, const Stream& second) {
  // An arena has a path of its own for large blocks. Elsewhere they would only slow the test.
  const uint64_t largest = std::string_view(chain.info().name) == "arena" ? kMiB + 1 : 20'000;
  std::vector<lamina_block_t> blocks;
  // More blocks than the first chunk of a layer's records.
  for (uint64_t index = 0; index < 10; ++index) {
    const lamina_request_t request{.size = index == 0 ? largest : 300 * index,
                                   .flags = index == 1 ? LAMINA_REQUEST_DEDICATED : 0};
    step("allocate a block", [&] { blocks.push_back(chain.allocate_block(request, first.get())); });
  }
  lamina_stream_t* other = second.get();
  check(api().block_free_after(chain.get(), &blocks.back(), first.get(), &other, 1));
  blocks.pop_back();
  for (const lamina_block_t& block : blocks) chain.free_block(block, first.get());

  lamina_block_t reused{};
  step("reuse a block", [&] { reused = chain.allocate_block({.size = 600}, second.get()); });
  chain.free_block(reused, second.get());
}

void use_buffers(const Chain& chain, const Stream& first, const Stream& second) {
  const std::array<uint8_t, 8> data = {1, 2, 3, 4, 5, 6, 7, 8};
  Buffer source;
  Buffer target;
  Buffer view;
  step("allocate with data", [&] {
    source = chain.allocate({.size = 8, .usage = LAMINA_USAGE_TRANSFER}, first.get(), data.data());
  });
  step("allocate host memory", [&] {
    target = chain.allocate({.size = 64,
                             .memory_type = LAMINA_MEMORY_HOST_LOCAL,
                             .usage = LAMINA_USAGE_TRANSFER | LAMINA_USAGE_MAPPING});
  });
  step("view", [&] {
    view = target.subspan(8).view({LAMINA_ELEMENT_UINT, 16, 1}, std::array<uint64_t, 2>{2, 2});
  });
  step("fill", [&] { target.fill(0, first.get()); });
  step("copy", [&] { source.copy_to(view, second.get()); });
  for (const Buffer& buffer : {source, view}) {
    lamina_mapping_t mapping{};
    step("map", [&] {
      check(api().buffer_map(buffer.get(), LAMINA_MAP_SCOPED, LAMINA_ACCESS_READ, 0, 8, &mapping));
    });
    EXPECT_TRUE(std::equal(data.begin(), data.end(), static_cast<uint8_t*>(mapping.data)));
    check(api().buffer_unmap(&mapping));
  }
  source.free(second.get());
}

void use_import(const Chain& chain) {
  alignas(4096) static std::array<uint8_t, 4096> page;
  const lamina_external_t external{.type = LAMINA_EXTERNAL_HOST_POINTER,
                                   .address = reinterpret_cast<uintptr_t>(page.data()),
                                   .size = page.size()};
  int releases = 0;
  lamina_buffer_t* buffer = nullptr;
  step("import", [&] {
    check(api().buffer_import(
        chain.get(), nullptr, &external, [](void* user) { ++*static_cast<int*>(user); }, &releases,
        &buffer));
  });
  EXPECT_EQ(releases, 0);
  api().buffer_release(buffer);
  EXPECT_EQ(releases, 1);
}

class Bookkeeping : public testing::TestWithParam<std::string> {
 protected:
  Chain create() { return Chain::create(GetParam(), {.host_allocator = memory.get()}); }

  void run_scenario() {
    Chain chain;
    Stream first;
    Stream second;
    Stream null_stream;
    step("create", [&] { chain = create(); });
    step("create a stream", [&] { first = chain.create_stream(); });
    step("create another", [&] { second = chain.create_stream(); });
    step("register a stream", [&] { null_stream = chain.register_stream(nullptr); });
    use_blocks(chain, first, second);
    use_buffers(chain, first, second);
    use_import(chain);
    expect_empty(chain);
  }

  test::CountingAllocator memory;
};

TEST_P(Bookkeeping, EachAllocationMayFail) {
  for (uint64_t nth = 1;; ++nth) {
    SCOPED_TRACE(concat("refusing allocation ", nth));
    const uint64_t refusals = memory.refusals();
    memory.refuse_call(nth);
    ASSERT_NO_THROW(run_scenario());
    ASSERT_EQ(memory.live_bytes(), 0U);
    ASSERT_FALSE(HasFailure());
    if (memory.refusals() == refusals) break;
  }
  EXPECT_GT(memory.refusals(), 10U) << "the bookkeeping does not come from the host's allocator";
}

TEST_P(Bookkeeping, FreeingNeedsNoMemory) {
  {
    const Chain chain = create();
    const Stream first = chain.create_stream();
    const Stream second = chain.create_stream();
    std::vector<lamina_block_t> blocks;
    std::vector<Buffer> buffers;
    for (uint64_t index = 1; index <= 60; ++index) {
      blocks.push_back(chain.allocate_block({.size = 100 * index}, first.get()));
      buffers.push_back(chain.allocate({.size = 100 * index}, first.get()));
      buffers.back().use_on(second.get());
    }
    first.synchronize();
    // With no room to note a delayed free, the loader may wait instead.
    const test::Stall stall(second.get(), std::chrono::milliseconds(10));

    memory.refuse_all(true);
    const std::array streams = {first.get(), second.get(), LAMINA_HOST_STREAM};
    for (size_t index = 0; index < blocks.size(); ++index) {
      lamina_stream_t* stream = streams[index % streams.size()];
      check(api().block_free_after(chain.get(), &blocks[index], stream, streams.data(),
                                   index % 2 == 0 ? 0 : 2));
      if (index % 4 == 0) buffers[index].free(stream);
    }
    buffers.clear();
    expect_empty(chain);
  }
  EXPECT_EQ(memory.live_bytes(), 0U);
}

INSTANTIATE_TEST_SUITE_P(Chains, Bookkeeping, testing::ValuesIn(chains()));

}  // namespace
}  // namespace lamina
