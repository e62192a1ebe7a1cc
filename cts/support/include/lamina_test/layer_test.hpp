// For tests: layers over a spy, over the driver that LAMINA_TEST_DRIVER names.
#pragma once

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <cstdlib>
#include <lamina/host.hpp>
#include <lamina_test/counting_allocator.hpp>
#include <lamina_test/spy.hpp>
#include <lamina_test/stall.hpp>
#include <random>
#include <thread>

#define SKIP_WITHOUT(Table) \
  if (!driver_.capability<Table>()) GTEST_SKIP() << "the driver lacks " << kCapabilityId<Table>

namespace lamina::test {

using testing::HasSubstr;

inline std::string driver_name() {
  const char* name = std::getenv("LAMINA_TEST_DRIVER");
  return name != nullptr ? name : "host";
}

// Tells blocks apart, whether or not they have addresses.
inline std::pair<uint64_t, uint64_t> place(const lamina_block_t& block) {
  return {block.span.handle, block.span.offset};
}

class LayerTest : public testing::Test {
 protected:
  static void SetUpTestSuite() {
    static constexpr lamina_plugin_t kSpy = describe<Spy>(LAMINA_PLUGIN_LAYER, "spy", "watches");
    // Never released, so that a GPU's context is not rebuilt for each test.
    static lamina_chain_t* keeper = nullptr;
    if (keeper != nullptr) return;
    check(api().plugin_register(&kSpy));
    const lamina_status_t status = api().chain_create(driver_name().c_str(), nullptr, &keeper);
    if (status == LAMINA_OK) return;
    std::fprintf(stderr, "%s\n", api().last_error());
    std::exit(status == LAMINA_UNAVAILABLE && driver_name() == "cuda" ? 77 : 1);
  }

  LayerTest() {
    Spy::log = &spy_;
    driver_ = Chain::create(driver_name());
    base_ = driver_.extend("spy");
  }

  // Every test also shows that each block and all bookkeeping went back.
  void TearDown() override {
    chain_.reset();
    EXPECT_EQ(spy_.bytes, 0U);
    EXPECT_EQ(spy_.allocations.size(), spy_.frees.size());
    EXPECT_EQ(bookkeeping_.live_bytes(), 0U);
  }

  void stack(const std::string& layers) {
    chain_ = Chain::create(layers, {.base = base_.get(), .host_allocator = bookkeeping_.get()});
  }
  std::string refusal(const std::string& layers) {
    try {
      stack(layers);
    } catch (const Error& error) {
      return error.what();
    }
    return "accepted";
  }

  lamina_block_t get(uint64_t size, lamina_stream_t* stream = LAMINA_HOST_STREAM) {
    return chain_.allocate_block({.size = size}, stream);
  }
  void put(const lamina_block_t& block, lamina_stream_t* stream = LAMINA_HOST_STREAM) {
    chain_.free_block(block, stream);
  }
  // Allocates and frees, and returns the block that it was.
  lamina_block_t cycle(const lamina_request_t& request,
                       lamina_stream_t* stream = LAMINA_HOST_STREAM) {
    const lamina_block_t block = chain_.allocate_block(request, stream);
    put(block, stream);
    return block;
  }
  lamina_status_t try_cycle(uint64_t size) {
    const lamina_request_t request{.size = size};
    lamina_block_t block{};
    const lamina_status_t status = api().block_allocate(chain_.get(), &request, nullptr, &block);
    if (status == LAMINA_OK) put(block);
    return status;
  }
  lamina_counters_t counters() const { return chain_.statistics().device; }

  // Empty if the driver imports no host memory.
  Buffer import(std::span<std::byte> memory) {
    const auto heaps = driver_.heaps();
    if (std::none_of(heaps.begin(), heaps.end(), [](const lamina_heap_t& heap) {
          return (heap.import_types & LAMINA_EXTERNAL_HOST_POINTER) != 0;
        })) {
      return {};
    }
    const lamina_external_t external{.type = LAMINA_EXTERNAL_HOST_POINTER,
                                     .address = reinterpret_cast<uintptr_t>(memory.data()),
                                     .size = memory.size()};
    lamina_buffer_t* buffer = nullptr;
    check(api().buffer_import(chain_.get(), nullptr, &external, nullptr, nullptr, &buffer));
    return Buffer(buffer);
  }

  // A request for one page of device memory.
  lamina_request_t page_request() const {
    const auto virtual_memory = driver_.capability<lamina_virtual_memory_table_t>();
    lamina_pages_t pages{};
    check(virtual_memory->query_pages(virtual_memory.context, 0, &pages));
    return {.size = pages.granularity, .flags = LAMINA_REQUEST_PAGE, .source = pages.source};
  }

  std::vector<lamina_extent_t> walk() const {
    std::vector<lamina_extent_t> extents;
    const auto walker = chain_.capability<lamina_walk_table_t>();
    walker->walk(
        walker.context,
        [](void* user, const lamina_extent_t* extent) {
          static_cast<std::vector<lamina_extent_t>*>(user)->push_back(*extent);
        },
        &extents);
    return extents;
  }

  // Four threads allocate and free at random, each on a stream of its own where there are any.
  void churn(int calls_each) {
    const bool has_streams = static_cast<bool>(driver_.capability<lamina_streams_table_t>());
    std::vector<std::jthread> threads;
    threads.reserve(4);
    for (unsigned seed = 0; seed < 4; ++seed) {
      threads.emplace_back([this, seed, calls_each, has_streams] {
        const Stream stream = has_streams && seed > 0 ? driver_.create_stream() : Stream();
        std::mt19937 random(seed);
        std::array<lamina_block_t, 8> blocks{};
        for (int call = 0; call < calls_each; ++call) {
          lamina_block_t& block = blocks[random() % blocks.size()];
          put(block, stream.get());
          block = get(1000 + 100 * (random() % 16), stream.get());
        }
        for (const lamina_block_t& block : blocks) put(block, stream.get());
      });
    }
  }

  // Each block that the trim gives back is followed by a new free, which it must not chase.
  void trim_while_others_free() {
    cycle({.size = 1000});
    int refills = 0;
    bool refilling = false;
    spy_.on_call = [&] {
      if (refills < 100 && !std::exchange(refilling, true)) {
        ++refills;
        cycle({.size = 1000});
        refilling = false;
      }
      return LAMINA_OK;
    };
    chain_.trim();
    spy_.on_call = nullptr;
    EXPECT_THAT(refills, testing::AnyOf(1, 2));
  }

  void place_a_freed_block_again() {
    const lamina_block_t freed = cycle({.size = 1000});
    const lamina_request_t again{
        .size = 1000, .flags = LAMINA_REQUEST_PLACED, .place = &freed.span};
    EXPECT_EQ(place(cycle(again)), place(freed));
  }

  // Refuses each bookkeeping allocation in turn, and all of them during frees.
  void survive_without_bookkeeping(const std::string& layers) {
    for (uint64_t nth = 1, refusals = UINT64_MAX; refusals != bookkeeping_.refusals(); ++nth) {
      refusals = bookkeeping_.refusals();
      bookkeeping_.refuse_call(nth);
      std::vector<lamina_block_t> blocks;
      try {
        stack(layers);
        for (uint64_t size = 1000; size < 13000; size += 1000) blocks.push_back(get(size));
      } catch (const Error& error) {
        EXPECT_EQ(error.status(), LAMINA_OUT_OF_HOST_MEMORY) << error.what();
        if (chain_) blocks.push_back(get(100));
      }
      const uint64_t calls = bookkeeping_.calls();
      for (const lamina_block_t& block : blocks) put(block);
      EXPECT_EQ(bookkeeping_.calls(), calls) << "a free asked for memory";
      chain_.reset();
      ASSERT_EQ(spy_.bytes, 0U) << nth;
      ASSERT_EQ(bookkeeping_.live_bytes(), 0U) << nth;
    }
    EXPECT_GT(bookkeeping_.refusals(), 1U);
  }

  SpyLog spy_;
  CountingAllocator bookkeeping_;
  Chain driver_;
  Chain base_;
  Chain chain_;
};

// A native stream that the loader knows only as a borrowed handle.
class UnregisteredStream {
 public:
  explicit UnregisteredStream(const Chain& driver)
      : streams_(driver.capability<lamina_streams_table_t>()) {
    check(streams_->create_stream(streams_.context, &native_));
    check(api().stream_borrow(driver.get(), native_, &stream_));
  }
  UnregisteredStream(const UnregisteredStream&) = delete;
  UnregisteredStream& operator=(const UnregisteredStream&) = delete;
  ~UnregisteredStream() {
    destroy_native();
    api().stream_return(stream_);
  }

  lamina_stream_t* get() const { return stream_; }
  void destroy_native() {
    if (native_ == nullptr) return;
    streams_->synchronize_stream(streams_.context, native_);
    streams_->destroy_stream(streams_.context, std::exchange(native_, nullptr));
  }

 private:
  Capability<lamina_streams_table_t> streams_;
  void* native_ = nullptr;
  lamina_stream_t* stream_ = nullptr;
};

}  // namespace lamina::test
