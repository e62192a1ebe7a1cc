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

// Faults of real runtimes. Each is on in the versions named, and in any other on request.
enum Fault : uint32_t {
  // 6.3: a pool runs out of memory at half of the device.
  kPoolStopsAtHalf = 1,
  // 6.4 before 6.4.2: hipMemRelease frees nothing.
  kReleaseFreesNothing = 2,
  // 7.2: a released page stays in use until the last range that mapped it is freed.
  kReleaseWaitsForRange = 4,
  // 7.2: a pool request that fails keeps all free memory in the pool.
  kFailedPoolRequestHoards = 8,
  // 7.2: a free on another stream zeroes a pool's live blocks, unless its threshold is the maximum.
  kCrossStreamFreeZeroes = 16,
  // 7.0 to 7.2: hipEventQuery fails while another thread captures.
  kEventQueryFailsInCapture = 32,
  // On request only: once exit handlers have run, every call gives hipErrorDeinitialized.
  kTornDownAtExit = 64,
  // 7: memory that has an IPC handle stays in use after hipFree.
  kIpcMemorySurvivesFree = 128,
  // 7.0 to 7.2: hipMemSetAccess takes only a size that the range's oldest mappings add up to.
  kAccessNeedsEqualPages = 256,
  // On request only, though 6.4 and 7 do it: freeing a pool's block waits for its previous free.
  kFreeWaitsForPreviousFree = 512,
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
