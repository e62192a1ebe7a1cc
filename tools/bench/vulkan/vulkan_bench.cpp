// Replays traces through chains on `vulkan` and through the Vulkan Memory Allocator, on one device.
// Footprints count the bytes of VkDeviceMemory. VMA has no streams, so chains use the host stream.
#include <fmt/core.h>
#include <lamina/vulkan.h>
#include <vk_mem_alloc.h>

#include <CLI/CLI.hpp>
#include <chrono>
#include <cstdio>
#include <filesystem>
#include <lamina_traces/chain_target.hpp>
#include <lamina_traces/player.hpp>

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

class LaminaTarget : public traces::ChainTarget {
 public:
  LaminaTarget(const std::string& spec, const Trace& trace)
      : ChainTarget(Chain::create(spec), trace, Streams::kHostOnly), driver_(chain().driver()) {}

  Holding holding() const {
    const lamina_counters_t counters = driver_.statistics().device;
    return {counters.held_bytes, counters.peak_held_bytes, counters.allocations};
  }

 private:
  Chain driver_;
};

// With default settings and its cheapest call, which makes no VkBuffer.
class VmaTarget {
 public:
  using Block = VmaAllocation;

  explicit VmaTarget(const Chain& driver) : min_alignment_(driver.heaps().front().min_alignment) {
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
  VmaTarget(const VmaTarget&) = delete;
  VmaTarget& operator=(const VmaTarget&) = delete;
  ~VmaTarget() { vmaDestroyAllocator(allocator_); }

  bool allocate(const Event& event, Block& block) {
    const VkMemoryRequirements needs{
        event.size, std::max(min_alignment_, uint64_t{1} << event.alignment_log2), memory_types_};
    result_ = vmaAllocateMemory(allocator_, &needs, &kOnDevice, &block, nullptr);
    return result_ == VK_SUCCESS;
  }
  void free(const Event& /*event*/, Block block) { vmaFreeMemory(allocator_, block); }

  Error failure() const { return error_of(result_); }
  Holding holding() const { return holding_; }

 private:
  static constexpr VmaAllocationCreateInfo kOnDevice{.requiredFlags =
                                                         VK_MEMORY_PROPERTY_DEVICE_LOCAL_BIT};

  static Error error_of(VkResult result) {
    return Error(LAMINA_DEVICE_ERROR, "VMA gave VkResult ", int{result});
  }
  static void require(VkResult result) {
    if (result != VK_SUCCESS) throw error_of(result);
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
  VkResult result_ = VK_SUCCESS;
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
template <class Target>
size_t measure_pass(Target& target, const Trace& trace, Clock::duration allowed, Figures& out) {
  traces::Player player(trace, target);
  const uint64_t allocations_before = target.holding().driver_allocations;
  Clock::duration elapsed{};
  double byte_events = 0;
  size_t now = 0;
  while (now < trace.events.size() && elapsed < allowed) {
    const size_t first = now;
    const size_t stop = std::min(trace.events.size(), now + kEventsPerSample);
    const Clock::time_point start = Clock::now();
    now = player.play(now, stop);
    elapsed += Clock::now() - start;
    if (now != stop) {
      Error failure = target.failure();
      player.free_live(now);
      throw failure;
    }
    byte_events += static_cast<double>(target.holding().bytes) * static_cast<double>(now - first);
  }
  const Holding holding = target.holding();
  const auto live = static_cast<double>(trace.peak_live_bytes);
  const auto calls = static_cast<double>(now);
  out.peak = static_cast<double>(holding.peak_bytes) / live;
  out.average = byte_events / calls / live;
  out.ns_per_call = std::chrono::duration<double, std::nano>(elapsed).count() / calls;
  out.driver_allocations = static_cast<double>(holding.driver_allocations - allocations_before);
  player.free_live(now);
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

template <class Target>
Figures measure(Target&& target, const Trace& trace, uint32_t passes, double seconds) {
  const auto allowed =
      std::chrono::duration_cast<Clock::duration>(std::chrono::duration<double>(seconds));
  Figures figures;
  for (uint32_t pass = 0; pass < passes; ++pass) {
    const size_t played = measure_pass(target, trace, allowed, figures);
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
      const Figures figures =
          index < settings.chains.size()
              ? measure(LaminaTarget(names[index], trace), trace, settings.passes, settings.seconds)
              : measure(VmaTarget(driver), trace, settings.vma_passes, settings.seconds);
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
