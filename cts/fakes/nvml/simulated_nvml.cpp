// NVML's list of the processes on the simulator's first device. SIMULATED_NVML_PROCESSES has each
// one's id and bytes, separated by spaces.
#include <cstdlib>
#include <sstream>
#include <string_view>

namespace {

constexpr int kNotSupported = 3;
constexpr int kNotFound = 6;

struct ProcessInfo {
  unsigned pid;
  unsigned long long used_gpu_memory;  // NOLINT(google-runtime-int): as in nvml.h
  unsigned gpu_instance_id;
  unsigned compute_instance_id;
};

}  // namespace

// NOLINTBEGIN(readability-identifier-naming): the names are NVML's
extern "C" {

int nvmlInit_v2() { return 0; }

int nvmlDeviceGetHandleByUUID(const char* uuid, void** /*device*/) {
  return std::string_view(uuid) == "GPU-73696d2d-3000-0000-0000-000000000000" ? 0 : kNotFound;
}

int nvmlDeviceGetComputeRunningProcesses_v3(void* /*device*/, unsigned* count, ProcessInfo* infos) {
  const char* list = std::getenv("SIMULATED_NVML_PROCESSES");
  if (list == nullptr) return kNotSupported;
  std::istringstream words(list);
  unsigned found = 0;
  while (found < *count && words >> infos[found].pid >> infos[found].used_gpu_memory) ++found;
  *count = found;
  return 0;
}
}
// NOLINTEND(readability-identifier-naming)
