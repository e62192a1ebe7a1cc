// What this process holds on the card. Only NVML, which comes with NVIDIA's driver, can say.
#pragma once

#include <unistd.h>

#include <array>
#include <cstdio>
#include <vector>

#include "gpu/runtime.hpp"

namespace lamina::cuda {

inline constexpr uint64_t kNvmlNotAvailable = UINT64_MAX;

// nvmlProcessInfo_v2_t.
struct NvmlProcess {
  unsigned pid;
  uint64_t bytes;
  std::array<unsigned, 2> instance_ids;
};

template <class... Parameters>
gpu::Function<Parameters...> require_symbol(const lamina_library_t* library, const char* name) {
  gpu::Function<Parameters...> function{.name = name};
  const lamina_symbol_t symbol{name, &function.address, 1};
  check(api().library_bind(library, &symbol, 1));
  return function;
}

// Throws if NVML is missing, and is empty if it does not answer.
inline std::vector<NvmlProcess> list_processes(const gpu::Uuid& uuid) {
  constexpr unsigned kMostProcesses = 256;
  static constexpr std::array<const char*, 2> kSonames = {"libnvidia-ml.so.1", nullptr};
  const lamina_library_search_t search{sizeof(search), nullptr, "libnvidia-ml", kSonames.data()};
  const lamina_library_t* nvml = nullptr;
  check(api().library_open(&search, &nvml));
  static const int start_error = require_symbol<>(nvml, "nvmlInit_v2")();
  const auto find = require_symbol<const char*, void**>(nvml, "nvmlDeviceGetHandleByUUID");
  const auto list = require_symbol<void*, unsigned*, NvmlProcess*>(
      nvml, "nvmlDeviceGetComputeRunningProcesses_v3");

  std::string name = "GPU";
  for (size_t i = 0; i < uuid.size(); ++i) {
    std::array<char, 3> digits{};
    std::snprintf(digits.data(), digits.size(), "%02x", uuid[i]);
    name.append(i == 0 || i == 4 || i == 6 || i == 8 || i == 10 ? "-" : "").append(digits.data());
  }
  void* device = nullptr;
  std::vector<NvmlProcess> processes(kMostProcesses);
  unsigned count = kMostProcesses;
  if (start_error != 0 || find(name.c_str(), &device) != 0 ||
      list(device, &count, processes.data()) != 0) {
    return {};
  }
  processes.resize(count);
  return processes;
}

// 0 if NVML does not say. `held_bytes` is what the driver holds, so the process has at least that.
inline uint64_t process_bytes(const gpu::Runtime& runtime, uint64_t held_bytes) {
  const auto& read_uuid = runtime.calls().device_uuid;
  gpu::Uuid uuid{};
  if (!read_uuid || read_uuid(&uuid, runtime.native_device()) != gpu::kSuccess) return 0;

  std::vector<NvmlProcess> candidates = list_processes(uuid);
  std::erase_if(candidates, [&](const NvmlProcess& process) {
    return process.bytes < held_bytes || process.bytes == kNvmlNotAvailable;
  });
  for (const NvmlProcess& process : candidates) {
    if (process.pid == static_cast<unsigned>(getpid())) return process.bytes;
  }
  // In a container NVML may give the host's process ids. Then only the size tells.
  return candidates.size() == 1 ? candidates.front().bytes : 0;
}

}  // namespace lamina::cuda
