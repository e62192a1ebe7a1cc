// What the HIP simulator offers beside HIP itself. Tests use it through control.hpp.
#pragma once

#include <cstdint>

namespace lamina::sim {

// As hipRuntimeGetVersion encodes them.
constexpr int kRocm52 = 50221153;
constexpr int kRocm60 = 60032831;
constexpr int kRocm63 = 60342134;
constexpr int kRocm640 = 60443482;
constexpr int kRocm642 = 60443484;
constexpr int kRocm71 = 70125424;
constexpr int kRocm72 = 70226015;
constexpr int kRocm721 = 70253211;  // and 7.2.4
constexpr int kRocm711 = 71100000;
constexpr int kRocm714 = 71400000;
constexpr int kRocm10 = 71500000;

// Faults of real runtimes. Each is on in the versions named, and in any other on request.
enum Fault : uint32_t {
  // 6.3: a pool runs out of memory at half of the device.
  kPoolStopsAtHalf = 1,
  // 6.4 before 6.4.2: hipMemRelease frees nothing.
  kReleaseFreesNothing = 2,
  // 7.2: an unmapped page stays in use until its range is freed, or the host maps something else at
  // its address. So do the steps that a pool unmaps, until the pool is destroyed.
  kUnmapLeavesHostMapping = 4,
  // 7.2: a pool that maps steps keeps all free memory after a request that fails.
  kFailedPoolRequestHoards = 8,
  // 7.2: a free on another stream zeroes a pool's live blocks, unless its threshold is the maximum.
  kCrossStreamFreeZeroes = 16,
  // 7.0 to 7.2.0: hipEventQuery fails while another thread captures.
  kEventQueryFailsInCapture = 32,
  // On request only: once exit handlers have run, every call gives hipErrorDeinitialized.
  kTornDownAtExit = 64,
  // 7.2 to 7.13: memory that has an IPC handle stays in use after hipFree.
  kIpcMemorySurvivesFree = 128,
  // 7.0 to 7.2: hipMemSetAccess takes only a size that the range's oldest mappings add up to.
  kAccessNeedsEqualPages = 256,
  // All with pools but 7.1, which the fake of CUDA stands on: freeing a pool's block waits for that
  // block's previous free.
  kFreeWaitsForPreviousFree = 512,
  // 6.4, 7.0: freeing a range that has had mappings may crash a later call. Here it is misuse.
  kFreedRangesLinger = 1024,
  // 6.4, 7.0: exit crashes if a page is still mapped, unless the program has called hsa_init.
  kShutdownCrashesOnMappings = 2048,
  // 6.4, 7.0: hipMemRelease leaves ROCr's reference to an imported page, and so its memory.
  kImportedPagesAreLost = 4096,
};

struct Config {
  uint32_t devices = 2;
  uint64_t device_bytes = uint64_t{192} << 30;
  uint64_t host_bytes = uint64_t{64} << 30;  // pinned and managed memory together
  int version = 0;                           // 0 keeps the one that the process started with
  uint32_t faults = 0;                       // added to the version's own
  // False takes a feature from a version that has it.
  bool pools = true;
  bool virtual_memory = true;
  bool managed_memory = true;
  bool peer_access = true;
  // Keeps misuse for `take_misuse`, instead of aborting at once.
  bool collect_misuse = false;
  // If set, the device is an APU that reports only this much of `device_bytes`.
  uint64_t carve_out_bytes = 0;
  // Of device memory, exactly. The default is all that vendors promise; real ones give more.
  uint64_t alignment = 256;
};

using TextVisitor = void (*)(void* user, const char* text);

// `function` is a HIP function's name, or empty for all of them.
struct ControlTable {
  void (*configure)(const Config* config);  // NULL restores the environment's settings
  void (*fail_calls)(const char* function, uint64_t nth, uint64_t count, int error);
  const char* (*failed_function)();
  uint64_t (*calls)(const char* function);
  void (*take_misuse)(TextVisitor visit, void* user);
  void (*list_leaks)(TextVisitor visit, void* user);
  uint64_t (*used_bytes)(int device);  // -1 is the host
  uint64_t (*free_bytes)(int device);
  bool (*has_context)(int device);
};

}  // namespace lamina::sim

extern "C" [[gnu::visibility("default")]] const lamina::sim::ControlTable* lamina_sim_control();
