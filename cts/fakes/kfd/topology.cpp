#include "topology.hpp"

#include <unistd.h>

#include <algorithm>
#include <sstream>

#include "abi.hpp"
#include "system.hpp"

namespace lamina::kfd {
namespace {

constexpr uint64_t kFirstProcessorId = uint64_t{1} << 31;

std::string properties(std::initializer_list<std::pair<const char*, uint64_t>> rows) {
  std::ostringstream text;
  for (const auto& [name, value] : rows) text << name << ' ' << value << '\n';
  return text.str();
}

std::string describe_link(uint64_t node, uint64_t index) {
  constexpr uint64_t kPcie = 2;
  constexpr uint64_t kXgmi = 11;
  const uint64_t other = index < node ? index : index + 1;
  const bool between_gpus = node != 0 && other != 0;
  return properties({{"type", between_gpus ? kXgmi : kPcie},
                     {"node_from", node},
                     {"node_to", other},
                     {"weight", between_gpus ? 15 : 20},
                     {"min_bandwidth", 64000},
                     {"max_bandwidth", 64000},
                     {"flags", 1}});
}

std::string describe_memory(uint64_t node) {
  enum Heap : uint64_t { kSystem, kVisibleToHost, kPrivate };
  const Heap on_gpu = settings().large_bar ? kVisibleToHost : kPrivate;
  return properties({{"heap_type", node == 0 ? kSystem : on_gpu},
                     {"size_in_bytes", node == 0 ? kHostBytes : settings().device_bytes},
                     {"flags", 0},
                     {"width", 8192},
                     {"mem_clk_max", 1300}});
}

std::string describe_cache(uint64_t index) {
  constexpr uint64_t kGpuDataCache = 9;
  return properties({{"processor_id_low", kFirstProcessorId},
                     {"level", index + 1},
                     {"size", index == 0 ? 32 : 4096},
                     {"cache_line_size", 128},
                     {"type", kGpuDataCache}});
}

std::string describe_cpu() {
  return properties({{"cpu_cores_count", sysconf(_SC_NPROCESSORS_ONLN)},
                     {"mem_banks_count", 1},
                     {"io_links_count", settings().large_bar ? settings().gpus : 0}});
}

std::string describe_gpu(uint64_t node) {
  constexpr uint64_t kAqlDoorbells = 2 << 12;
  constexpr uint64_t kSharedVirtualMemory = 1 << 27;
  constexpr uint64_t kFirstRdna = 100000;
  const Settings& all = settings();
  return properties(
      {{"simd_count", 32},
       {"mem_banks_count", 1},
       {"caches_count", 2},
       {"io_links_count", all.gpus},
       {"simd_id_base", kFirstProcessorId},
       {"max_waves_per_simd", 8},
       {"lds_size_in_kb", 64},
       {"wave_front_size", all.gfx_version < kFirstRdna ? 64 : 32},
       {"array_count", 1},
       {"simd_arrays_per_engine", 1},
       {"cu_per_simd_array", 8},
       {"simd_per_cu", 4},
       {"max_slots_scratch_cu", 32},
       {"gfx_target_version", all.gfx_version},
       {"vendor_id", 0x1002},
       {"device_id", 0x74A1},
       {"location_id", node << 8},
       {"drm_render_minor", kFirstRenderMinor + node - 1},
       {"hive_id", all.gpus > 1 ? 1 : 0},
       {"num_sdma_engines", 2},
       {"num_sdma_xgmi_engines", all.gpus > 1 ? 14 : 0},
       {"num_sdma_queues_per_engine", 8},
       {"num_cp_queues", 24},
       {"max_engine_clk_fcompute", 2100},
       {"fw_version", 177},
       {"capability", kAqlDoorbells | (all.shared_virtual_memory ? kSharedVirtualMemory : 0)},
       {"sdma_fw_version", 24},
       {"unique_id", 0x1000 + node},
       {"num_xcc", 1}});
}

}  // namespace

std::string read_topology(const std::string& path) {
  if (path == "generation_id") return "1\n";
  if (path == "system_properties") {
    return properties({{"platform_oem", 0}, {"platform_id", 0}, {"platform_rev", 0}});
  }
  // The rest are nodes/NODE/FILE and nodes/NODE/PART/INDEX/properties.
  std::string spaced = path;
  std::replace(spaced.begin(), spaced.end(), '/', ' ');
  std::istringstream words(spaced);
  std::string folder;
  std::string part;
  uint64_t node = 0;
  uint64_t index = 0;
  words >> folder >> node >> part >> index;
  if (folder != "nodes" || node > static_cast<uint64_t>(settings().gpus)) return {};
  if (part == "gpu_id") return std::to_string(node == 0 ? 0 : kFirstGpuId + node - 1) + "\n";
  if (part == "properties") return node == 0 ? describe_cpu() : describe_gpu(node);
  if (part == "io_links") return describe_link(node, index);
  if (part == "mem_banks") return describe_memory(node);
  if (part == "caches") return describe_cache(index);
  return {};
}

std::string node_folder() { return LAMINA_KFD_NODES "/" + std::to_string(settings().gpus); }

}  // namespace lamina::kfd
