// What each layer costs, through `block_allocate` and `block_free` on the `host` driver. The
// counter `per_call` is CPU time for one allocation or one free.
#include <benchmark/benchmark.h>
#include <unistd.h>

#include <algorithm>
#include <filesystem>
#include <lamina/host.hpp>
#include <lamina/plugin.hpp>
#include <random>
#include <vector>

namespace {

using lamina::api;
using lamina::Chain;
using lamina::concat;

// Passes each call on through code of its own, as a layer with nothing to add would.
class Forward {
 public:
  explicit Forward(const lamina_create_info_t& info) : upstream_(info) {}

  lamina_status_t allocate(const lamina_request_t& request, lamina_stream_t* stream,
                           lamina_block_t& out) {
    return upstream_.allocate(request, stream, out);
  }
  lamina_status_t free(const lamina_block_t& block, lamina_stream_t* stream) {
    return upstream_.free(block, stream);
  }

 private:
  lamina::Upstream upstream_;
};

// Answers every request with one block, so that the layers above are all that is measured.
class Stub {
 public:
  explicit Stub(const lamina_create_info_t& /*info*/) {}

  lamina_status_t allocate(const lamina_request_t& request, lamina_stream_t* /*stream*/,
                           lamina_block_t& out) {
    out = {.device_address = lamina::kGiB,
           .span = {.size = request.size},
           .memory_type = LAMINA_MEMORY_DEVICE_LOCAL};
    return LAMINA_OK;
  }
  lamina_status_t free(const lamina_block_t& /*block*/, lamina_stream_t* /*stream*/) {
    return LAMINA_OK;
  }
};

Chain make_chain(const std::string& spec) {
  static constexpr std::array kPlugins = {
      lamina::describe<Forward>(LAMINA_PLUGIN_LAYER, "forward", "passes each call on"),
      lamina::describe<Stub>(LAMINA_PLUGIN_LAYER, "stub", "costs next to nothing")};
  [[maybe_unused]] static const bool registered = [] {
    for (const lamina_plugin_t& plugin : kPlugins) lamina::check(api().plugin_register(&plugin));
    return true;
  }();
  return Chain::create(spec);
}

void count_calls(benchmark::State& state, int calls_each) {
  state.counters["per_call"] = {2.0 * calls_each, benchmark::Counter::kIsIterationInvariantRate |
                                                      benchmark::Counter::kInvert};
}

// Allocates and frees each of `sizes` in turn, and counts `calls_each` calls for every call made.
void measure(benchmark::State& state, const Chain& chain, const std::vector<uint64_t>& sizes,
             int calls_each = 1) {
  const lamina::Stream stream = chain.create_stream();
  lamina_request_t request{};
  lamina_block_t block{};
  size_t next = 0;
  for ([[maybe_unused]] auto iteration : state) {
    request.size = sizes[next];
    if (++next == sizes.size()) next = 0;
    lamina::check(api().block_allocate(chain.get(), &request, stream.get(), &block));
    lamina::check(api().block_free(chain.get(), &block, stream.get()));
  }
  count_calls(state, calls_each);
}

void layers(benchmark::State& state, const char* spec) { measure(state, make_chain(spec), {4096}); }

// One layer is too cheap to time alone. The figure includes a share of the loader's own cost.
void forwarding_layer(benchmark::State& state) {
  constexpr int kLayers = 8;
  std::string spec = "host+stub";
  for (int layer = 0; layer < kLayers; ++layer) spec += "+forward";
  measure(state, make_chain(spec), {4096}, kLayers);
}

// Hits in random order among `state.range(0)` idle blocks, about `step` bytes apart in size. Each
// request is `shortfall` bytes smaller than its block.
void caching_hit(benchmark::State& state, uint64_t step, uint64_t shortfall) {
  const Chain chain = make_chain(concat("host+caching:device_local=*;*;", state.range(0)));
  std::vector<lamina_block_t> blocks;
  std::vector<uint64_t> sizes;
  std::mt19937 random;
  for (int64_t index = 0; index < state.range(0); ++index) {
    // Evenly spaced sizes would flatter a hash table.
    const uint64_t jitter = random() % (step / 2 + 1);
    blocks.push_back(chain.allocate_block({.size = 4096 + index * step + jitter}));
    sizes.push_back(blocks.back().span.size - shortfall);
  }
  for (const lamina_block_t& block : blocks) chain.free_block(block);
  std::shuffle(sizes.begin(), sizes.end(), random);
  measure(state, chain, sizes);
  if (chain.statistics().device.misses != blocks.size()) state.SkipWithError("a request missed");
}

void trace_to_file(benchmark::State& state) {
  const auto path = std::filesystem::temp_directory_path() / concat("lamina-bench.", getpid());
  const Chain chain = make_chain(concat("host+stub+trace:file=\"", path.string(), '"'));
  std::filesystem::remove(path);
  measure(state, chain, {4096});
}

// Through `lamina_malloc` and `lamina_free`, whose chain LAMINA_CHAIN names.
void pointer_api(benchmark::State& state) {
  lamina_free(lamina_malloc(1, 0, nullptr), 0, 0, nullptr);  // starts the driver
  for ([[maybe_unused]] auto iteration : state) {
    void* pointer = lamina_malloc(static_cast<size_t>(state.range(0)), 0, nullptr);
    if (pointer == nullptr) return state.SkipWithError(lamina_last_error());
    lamina_free(pointer, 0, 0, nullptr);
  }
  count_calls(state, 1);
}

// One stream's whole life, among `state.range(0)` others that are open and have a live buffer.
void stream_among_many(benchmark::State& state) {
  const Chain chain = make_chain("host+stub");
  std::vector<lamina::Stream> open(static_cast<size_t>(state.range(0)));
  std::vector<lamina::Buffer> buffers;
  for (lamina::Stream& stream : open) {
    stream = chain.create_stream();
    buffers.push_back(chain.allocate({.size = 1}, stream.get()));
  }
  for ([[maybe_unused]] auto iteration : state) {
    const lamina::Stream stream = chain.create_stream();
    buffers.push_back(chain.allocate({.size = 1}, stream.get()));
  }
  count_calls(state, 1);
}

BENCHMARK_CAPTURE(layers, none, "host+stub");
BENCHMARK(forwarding_layer);
BENCHMARK_CAPTURE(caching_hit, one_size, 0, 0)->Arg(1)->Arg(4096);
BENCHMARK_CAPTURE(caching_hit, exact_sizes, 64, 0)->Arg(64)->Arg(1024)->Arg(4096);
BENCHMARK_CAPTURE(caching_hit, near_sizes, 64, 1)->Arg(64)->Arg(1024)->Arg(4096);
BENCHMARK_CAPTURE(layers, arena_pages, "host+arena:mode=pages");
BENCHMARK_CAPTURE(layers, arena_slabs, "host+arena:mode=slabs");
BENCHMARK(pointer_api)->Arg(4096)->Arg(64 << 20);
BENCHMARK_CAPTURE(layers, limit, "host+stub+limit:1gib");
BENCHMARK_CAPTURE(layers, spill, "host+stub+spill");
BENCHMARK_CAPTURE(layers, arena_pages_and_spill, "host+arena:mode=pages+spill");
BENCHMARK(stream_among_many)->Arg(10)->Arg(10'000)->Iterations(10'000);
BENCHMARK(trace_to_file);
BENCHMARK_CAPTURE(layers, debug, "host+caching+debug:quarantine=128kib");

}  // namespace
