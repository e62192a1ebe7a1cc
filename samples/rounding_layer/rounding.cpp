// A layer that changes sizes: `host+rounding` asks its upstream only for multiples of 4 KiB.
#include <lamina/plugin.hpp>
#include <lamina/statistics.hpp>
#include <mutex>

namespace {

class Rounding {
 public:
  explicit Rounding(const lamina_create_info_t& info) : upstream_(info) {}

  lamina_status_t allocate(const lamina_request_t& request, lamina_stream_t* stream,
                           lamina_block_t& out) {
    lamina_request_t larger = request;
    larger.size = rounded(request.size, request.flags);
    lamina_block_t whole{};
    if (const auto status = upstream_.allocate(larger, stream, whole)) return status;
    out = lamina::slice(whole, 0, request.size);  // exactly the size that was asked for
    const std::lock_guard lock(mutex_);
    statistics_.acquired(whole);
    statistics_.allocated(out, /*hit=*/false);
    return LAMINA_OK;
  }

  lamina_status_t free(const lamina_block_t& block, lamina_stream_t* stream) {
    // The upstream gets back exactly the block that it gave (R5).
    const lamina_block_t whole = lamina::slice(block, 0, rounded(block.span.size, block.flags));
    std::unique_lock lock(mutex_);
    statistics_.freed(block);
    statistics_.released(whole);
    lock.unlock();
    return upstream_.free(whole, stream);
  }

  // The upstream's figures would count the padding as live.
  void query_statistics(uint32_t flags, lamina_statistics_t& out) {
    const std::lock_guard lock(mutex_);
    statistics_.query(flags, out);
  }

 private:
  // A request with any flag goes upstream unchanged (R4).
  static uint64_t rounded(uint64_t size, uint32_t flags) {
    return flags == 0 ? lamina::align_up(size, 4 * lamina::kKiB) : size;
  }

  lamina::Upstream upstream_;
  std::mutex mutex_;
  lamina::Statistics statistics_;
};

}  // namespace

LAMINA_PLUGIN(lamina::describe<Rounding>(LAMINA_PLUGIN_LAYER, "rounding", "rounds sizes up"))
