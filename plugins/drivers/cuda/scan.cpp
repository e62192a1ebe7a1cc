#include "scan.hpp"

#include <algorithm>
#include <lamina/block.hpp>

#include "gpu/span.hpp"
#include "scan_ptx.hpp"

using namespace lamina;

struct lamina_scanner_t {
 public:
  explicit lamina_scanner_t(const cuda::Scanning& scanning)
      : runtime_(scanning.runtime), own_(scanning.own), memory_(scanning.memory) {}
  lamina_scanner_t(const lamina_scanner_t&) = delete;
  lamina_scanner_t& operator=(const lamina_scanner_t&) = delete;

  ~lamina_scanner_t() {
    const gpu::Scope scope(runtime_);
    const gpu::Calls& calls = runtime_.calls();
    runtime_.call(calls.device_synchronize);
    if (private_stream_ != nullptr) runtime_.call(calls.stream_destroy, private_stream_);
    if (results_ != nullptr) runtime_.call(calls.host_free, results_);
    if (library_ != nullptr) runtime_.call(own_.unload_library, library_);
  }

  // Throws.
  lamina_scan_result_t* open(uint32_t result_count) {
    const gpu::Scope scope(runtime_);
    const gpu::Calls& calls = runtime_.calls();
    // Unlike a module's, a library's kernel also runs on the streams of green contexts.
    check(scope.call(own_.load_library, &library_, cuda::kScanPtx, nullptr, nullptr, 0, nullptr,
                     nullptr, 0));
    check(scope.call(own_.find_kernel, &kernel_, library_, "lamina_scan"));
    // Otherwise the first launch would load it, and might wait for the device.
    void* loaded = nullptr;
    check(scope.call(own_.load_kernel, &loaded, kernel_));
    check(scope.call(calls.host_allocate, &results_, result_count * sizeof(lamina_scan_result_t),
                     gpu::kHostPortable | gpu::kHostMapped));
    check(scope.call(calls.stream_create, &private_stream_, gpu::kStreamNonBlocking));
    return static_cast<lamina_scan_result_t*>(results_);
  }

  lamina_status_t scan(std::span<const lamina_pattern_t> patterns, lamina_scan_result_t& result,
                       const lamina_stream_t* stream) const {
    std::array<Part, LAMINA_SCAN_MAX_PATTERNS> parts{};
    if (patterns.size() > parts.size()) {
      return fail(LAMINA_INVALID_ARGUMENT, "a scan takes at most ", parts.size(), " patterns");
    }
    std::ranges::fill(result.offsets, LAMINA_SCAN_UNCHANGED);
    unsigned rows = 0;
    uint64_t largest = 0;
    for (size_t index = 0; index < patterns.size(); ++index) {
      const lamina_pattern_t& pattern = patterns[index];
      if (pattern.span.size == 0) continue;
      parts[rows++] = {gpu::address_of(pattern.span), pattern.span.size,
                       pattern.byte * uint64_t{0x0101010101010101}, &result.offsets[index]};
      largest = std::max(largest, pattern.span.size);
    }
    if (rows == 0) return LAMINA_OK;

    const bool on_host = stream == LAMINA_HOST_STREAM;
    void* const queue = on_host ? private_stream_ : stream->native;
    const gpu::Scope scope(runtime_, on_host ? gpu::Scope::kRelaxed : gpu::Scope::kQueue, queue);
    const auto blocks = static_cast<unsigned>(std::min(1 + largest / kBytesPerBlock, kMostBlocks));
    void* argument = parts.data();
    const lamina_status_t status = scope.call(own_.launch_kernel, kernel_, blocks, rows, 1,
                                              kThreadsPerBlock, 1, 1, 0, queue, &argument, nullptr);
    if (status != LAMINA_OK || !on_host) return status;
    return scope.call(runtime_.calls().stream_synchronize, queue);
  }

  HostMemory memory() const { return memory_; }

 private:
  // As scan.ptx reads it. The device reaches pinned memory at the host's address.
  struct Part {
    uint64_t address;
    uint64_t size;
    uint64_t pattern;
    uint64_t* result;
  };
  static_assert(sizeof(Part) * LAMINA_SCAN_MAX_PATTERNS == 128);

  // The kernel works with any grid. These fill the largest cards.
  static constexpr unsigned kThreadsPerBlock = 256;
  static constexpr uint64_t kBytesPerBlock = 16 * kKiB;
  static constexpr uint64_t kMostBlocks = 1024;

  const gpu::Runtime& runtime_;
  const cuda::Calls& own_;
  HostMemory memory_;
  void* library_ = nullptr;
  void* kernel_ = nullptr;
  void* results_ = nullptr;
  void* private_stream_ = nullptr;
};

namespace lamina::cuda {
namespace {

lamina_status_t create_scanner(void* context, uint32_t result_count, lamina_scanner_t** out_scanner,
                               lamina_scan_result_t** out_results) {
  return guard([&] {
    const Scanning& scanning = *static_cast<const Scanning*>(context);
    auto scanner = make_owned<lamina_scanner_t>(scanning.memory, scanning);
    *out_results = scanner->open(result_count);
    *out_scanner = scanner.release();
  });
}

void destroy_scanner(lamina_scanner_t* scanner) {
  HostDeleter<lamina_scanner_t>{scanner->memory()}(scanner);
}

lamina_status_t scan(lamina_scanner_t* scanner, const lamina_pattern_t* patterns,
                     uint32_t pattern_count, lamina_scan_result_t* result,
                     lamina_stream_t* stream) {
  return scanner->scan({patterns, pattern_count}, *result, stream);
}

}  // namespace

lamina_capability_t Scanning::capability() {
  static constexpr lamina_scan_table_t kTable = {sizeof(kTable), &create_scanner, &destroy_scanner,
                                                 &scan};
  const bool has_calls = own.load_library && own.unload_library && own.find_kernel &&
                         own.load_kernel && own.launch_kernel;
  return {has_calls ? &kTable : nullptr, this};
}

}  // namespace lamina::cuda
