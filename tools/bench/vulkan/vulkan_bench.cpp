// Replays traces through chains on `vulkan` and through the Vulkan Memory Allocator, on one device.
// Footprints count the bytes of VkDeviceMemory. VMA has no streams, so chains use the host stream.
#include <fmt/core.h>
#include <lamina/vulkan.h>
#include <vk_mem_alloc.h>

#include <CLI/CLI.hpp>
#include <chrono>
#include <cstdio>
#include <filesystem>
#include <lamina/host.hpp>
#include <lamina_traces/trace.hpp>

namespace lamina::bench {
namespace {

using Clock = std::chrono::steady_clock;
using traces::Event;
using traces::Trace;

constexpr size_t kEventsPerSample = 256;

struct Holding {
  uint64_t bytes = 0;
  uint64_t peak_bytes = 0;
  uint64_t driver_allocations = 0;
};

class ChainPlayer {
 public:
  ChainPlayer(const std::string& spec, uint32_t slots)
      : chain_(Chain::create(spec)), driver_(chain_.driver()), blocks_(slots) {}

  void allocate(const Event& event) {
    const lamina_request_t request{.size = event.size,
                                   .alignment = uint64_t{1} << event.alignment_log2};
    check(api().block_allocate(chain_.get(), &request, LAMINA_HOST_STREAM, &blocks_[event.slot]));
  }
  void free(uint32_t slot) { chain_.free_block(blocks_[slot]); }

  Holding holding() const {
    const lamina_counters_t counters = driver_.statistics().device;
    return {counters.held_bytes, counters.peak_held_bytes, counters.allocations};
  }

 private:
  Chain chain_;
  Chain driver_;
  std::vector<lamina_block_t> blocks_;
};

// With default settings and its cheapest call, which makes no VkBuffer.
class VmaPlayer {
 public:
  VmaPlayer(const Chain& driver, uint32_t slots)
      : min_alignment_(driver.heaps().front().min_alignment), allocations_(slots) {
    const Capability<lamina_vulkan_table_t> vulkan(
        api().chain_query_capability(driver.get(), LAMINA_CAPABILITY_VULKAN));
    if (!vulkan) throw Error(LAMINA_INVALID_ARGUMENT, "the first chain must start with vulkan");
    lamina_vulkan_device_t device{};
    vulkan->query_device(vulkan.context, &device);
    auto* instance = static_cast<VkInstance>(device.instance);

    const auto runtime = driver.capability<lamina_runtime_table_t>();
    void* address = nullptr;
    const lamina_symbol_t symbol = {"vkGetInstanceProcAddr", &address, 1};
    check(api().library_bind(runtime->library(runtime.context), &symbol, 1));
    const auto find = reinterpret_cast<PFN_vkGetInstanceProcAddr>(address);
    const VmaVulkanFunctions functions{
        find, reinterpret_cast<PFN_vkGetDeviceProcAddr>(find(instance, "vkGetDeviceProcAddr"))};
    const VmaDeviceMemoryCallbacks callbacks{count<true>, count<false>, &holding_};
    const VmaAllocatorCreateInfo info{
        .physicalDevice = static_cast<VkPhysicalDevice>(device.physical_device),
        .device = static_cast<VkDevice>(device.device),
        .pDeviceMemoryCallbacks = &callbacks,
        .pVulkanFunctions = &functions,
        .instance = instance,
        .vulkanApiVersion = VK_API_VERSION_1_2};
    require(vmaCreateAllocator(&info, &allocator_));
    uint32_t type = 0;
    require(vmaFindMemoryTypeIndex(allocator_, UINT32_MAX, &kOnDevice, &type));
    memory_types_ = 1U << type;
  }
  VmaPlayer(const VmaPlayer&) = delete;
  VmaPlayer& operator=(const VmaPlayer&) = delete;
  ~VmaPlayer() { vmaDestroyAllocator(allocator_); }

  void allocate(const Event& event) {
    const VkMemoryRequirements needs{
        event.size, std::max(min_alignment_, uint64_t{1} << event.alignment_log2), memory_types_};
    require(vmaAllocateMemory(allocator_, &needs, &kOnDevice, &allocations_[event.slot], nullptr));
  }
  void free(uint32_t slot) { vmaFreeMemory(allocator_, allocations_[slot]); }

  Holding holding() const { return holding_; }

 private:
  static constexpr VmaAllocationCreateInfo kOnDevice{.requiredFlags =
                                                         VK_MEMORY_PROPERTY_DEVICE_LOCAL_BIT};

  static void require(VkResult result) {
    if (result != VK_SUCCESS) throw Error(LAMINA_DEVICE_ERROR, "VMA gave VkResult ", int{result});
  }

  template <bool kAllocated>
  static void count(VmaAllocator /*allocator*/, uint32_t /*type*/, VkDeviceMemory /*memory*/,
                    VkDeviceSize size, void* user) {
    Holding& holding = *static_cast<Holding*>(user);
    holding.bytes = kAllocated ? holding.bytes + size : holding.bytes - size;
    holding.peak_bytes = std::max(holding.peak_bytes, holding.bytes);
    holding.driver_allocations += kAllocated ? 1 : 0;
  }

  uint64_t min_alignment_;
  std::vector<VmaAllocation> allocations_;
  VmaAllocator allocator_ = nullptr;
  uint32_t memory_types_ = 0;
  Holding holding_;
};

// Footprints are over the trace's peak live bytes. All but the first two are of the last pass.
struct Figures {
  double peak = 0;
  double first_pass_ms = 0;
  double average = 0;
  double ns_per_call = 0;
  double driver_allocations = 0;
};

// Returns how many events were played. Frees what is live at the end, also after a failure.
template <class Player>
size_t play_pass(Player& player, const Trace& trace, Clock::duration allowed, Figures& out) {
  const uint64_t allocations_before = player.holding().driver_allocations;
  Clock::duration elapsed{};
  double byte_events = 0;
  size_t now = 0;
  const auto free_the_rest = [&] {
    for (const uint32_t index : trace.live_at(now)) player.free(trace.events[index].slot);
  };
  try {
    while (now < trace.events.size() && elapsed < allowed) {
      const size_t first = now;
      const size_t stop = std::min(trace.events.size(), now + kEventsPerSample);
      const Clock::time_point start = Clock::now();
      for (; now < stop; ++now) {
        const Event& event = trace.events[now];
        event.is_free ? player.free(event.slot) : player.allocate(event);
      }
      elapsed += Clock::now() - start;
      byte_events += static_cast<double>(player.holding().bytes) * static_cast<double>(now - first);
    }
  } catch (const Error&) {
    free_the_rest();
    throw;
  }
  const Holding holding = player.holding();
  const auto live = static_cast<double>(trace.peak_live_bytes);
  const auto calls = static_cast<double>(now);
  out.peak = static_cast<double>(holding.peak_bytes) / live;
  out.average = byte_events / calls / live;
  out.ns_per_call = std::chrono::duration<double, std::nano>(elapsed).count() / calls;
  out.driver_allocations = static_cast<double>(holding.driver_allocations - allocations_before);
  free_the_rest();
  return now;
}

struct Settings {
  std::vector<std::string> files;
  std::vector<std::string> chains = {"vulkan+arena"};
  uint32_t passes = 3;
  uint32_t vma_passes = 3;
  double seconds = 60;
  uint64_t divisor = 1;
};

template <class Player>
Figures measure(Player&& player, const Trace& trace, uint32_t passes, double seconds) {
  const auto allowed =
      std::chrono::duration_cast<Clock::duration>(std::chrono::duration<double>(seconds));
  Figures figures;
  for (uint32_t pass = 0; pass < passes; ++pass) {
    const size_t played = play_pass(player, trace, allowed, figures);
    if (pass == 0) figures.first_pass_ms = figures.ns_per_call * static_cast<double>(played) / 1e6;
    if (played == trace.events.size()) continue;
    fmt::print("The next row covers only {} of {} calls of pass {}; raise --seconds.\n", played,
               trace.events.size(), pass + 1);
    break;
  }
  return figures;
}

Trace load(const std::string& file, uint64_t divisor) {
  Trace trace = traces::read_trace(file);
  if (trace.events.empty()) throw traces::BadTrace(file + " has no allocations to replay");
  uint64_t live = trace.peak_live_bytes = 0;
  for (Event& event : trace.events) {
    event.size = (event.size + divisor - 1) / divisor;
    live = event.is_free ? live - event.size : live + event.size;
    trace.peak_live_bytes = std::max(trace.peak_live_bytes, live);
  }
  return trace;
}

void print_row(std::string_view trace, std::string_view allocator, const Figures& figures) {
  fmt::print("{:<22} {:<16} {:>7.3f} {:>8.3f} {:>10.0f} {:>13.0f} {:>14.0f}\n", trace, allocator,
             figures.peak, figures.average, figures.ns_per_call, figures.driver_allocations,
             figures.first_pass_ms);
}

void run(const Settings& settings) {
  const Chain driver = Chain::create(settings.chains.front()).driver();
  lamina_device_info_t info{};
  if (const auto device = driver.capability<lamina_device_table_t>()) {
    device->query_info(device.context, &info);
  }
  fmt::print("{}, {}. Footprints are over peak live bytes; calls are those of the last pass.\n",
             info.name, info.runtime);
  fmt::print("{:<22} {:<16} {:>7} {:>8} {:>10} {:>13} {:>14}\n", "trace", "allocator", "peak",
             "average", "ns/call", "driver allocs", "first pass ms");

  std::vector<std::string> names = settings.chains;
  names.emplace_back("VMA");
  std::vector<Figures> means(names.size());
  for (const std::string& file : settings.files) {
    const Trace trace = load(file, settings.divisor);
    const std::string name = std::filesystem::path(file).stem().stem();
    for (size_t index = 0; index < names.size(); ++index) {
      const Figures figures = index < settings.chains.size()
                                  ? measure(ChainPlayer(names[index], trace.slot_count), trace,
                                            settings.passes, settings.seconds)
                                  : measure(VmaPlayer(driver, trace.slot_count), trace,
                                            settings.vma_passes, settings.seconds);
      print_row(traces::printable(name), names[index], figures);
      for (const auto field : {&Figures::peak, &Figures::first_pass_ms, &Figures::average,
                               &Figures::ns_per_call, &Figures::driver_allocations}) {
        means[index].*field += figures.*field / static_cast<double>(settings.files.size());
      }
    }
  }
  for (size_t index = 0; index < names.size(); ++index) {
    print_row("mean", names[index], means[index]);
  }
}

}  // namespace
}  // namespace lamina::bench

int main(int argc, char** argv) {
  // A run takes minutes on a card, so each line shows at once, also through a pipe.
  std::setvbuf(stdout, nullptr, _IOLBF, 0);
  lamina::bench::Settings settings;
  CLI::App app("Replays traces through chains on vulkan, and through the Vulkan Memory Allocator.");
  app.option_defaults()->always_capture_default();
  app.add_option("traces", settings.files, "Files as `lamina replay` reads them")->required();
  app.add_option("--chain", settings.chains, "A chain to measure; may repeat")
      ->allow_extra_args(false);
  app.add_option("--passes", settings.passes, "How often a chain plays each trace")
      ->check(CLI::Range(1, 1000));
  app.add_option("--vma-passes", settings.vma_passes, "How often VMA does")
      ->check(CLI::Range(1, 1000));
  app.add_option("--seconds", settings.seconds, "Gives up on a pass that takes longer")
      ->check(CLI::Range(0.001, 86400.0));
  app.add_option("--divide", settings.divisor, "Divides every size, for a device that is too small")
      ->check(CLI::Range(1, 1 << 20));
  try {
    app.parse(argc, argv);
    lamina::bench::run(settings);
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? 0 : 2;
  } catch (const lamina::traces::BadTrace& error) {
    fmt::print(stderr, "lamina-vulkan-bench: {}\n", error.what());
    return 2;
  } catch (const lamina::Error& error) {
    fmt::print(stderr, "lamina-vulkan-bench: {}\n", error.what());
    return error.status() == LAMINA_OUT_OF_MEMORY || error.status() == LAMINA_DEVICE_ERROR ? 1 : 2;
  }
}
