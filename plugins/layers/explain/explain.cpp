// The `explain` layer: keeps a history with call stacks, and writes a report when memory runs out.
//
// Chains that are stacked on each other may each have this layer. A block is recorded by the one
// that its request reaches first, so a pool's blocks count, and the slabs beneath them do not.
#include <lamina/region.h>
#include <pthread.h>

#include <atomic>
#include <filesystem>
#include <lamina/plugin.hpp>
#include <set>

#include "reporter.hpp"

namespace lamina::explain {
namespace {

constexpr uint32_t kNativeFrames = 24;
// The driver's held bytes are read again once requests add up to this part of them.
constexpr uint64_t kHeldBytesDivisor = 256;

class Explain;

// Never destroyed, since blocks are freed until the very end.
struct Process {
  // A forked child starts afresh, because another thread may have held one of the locks.
  static Process& get() {
    static Process* const process = [] {
      pthread_atfork(nullptr, nullptr, [] { std::construct_at(&get()); });
      std::atexit([] { guard([] { get().reporter.finish(); }); });
      return new Process;
    }();
    return *process;
  }

  History history;
  Reporter reporter{history};
  std::atomic<bool> has_had_regions{false};
  std::mutex mutex;  // guards all that follows
  std::set<Explain*> layers;
  uint16_t driver_count = 0;
  uint32_t pool_count = 0;
};

// Tells the layers beneath that one above has seen this thread's call.
class Call {
 public:
  Call() : is_nested_(std::exchange(is_under_way_, true)) {}
  Call(const Call&) = delete;
  Call& operator=(const Call&) = delete;
  ~Call() { is_under_way_ = is_nested_; }
  bool is_nested() const { return is_nested_; }

 private:
  static inline thread_local bool is_under_way_ = false;
  bool is_nested_;
};

std::string choose_folder(const Options& options) {
  const char* named = secure_getenv("LAMINA_EXPLAIN");
  const char* otherwise = named != nullptr && *named != '\0' ? named : ".";
  const std::filesystem::path folder = options.text("folder").value_or(otherwise);
  return (std::filesystem::absolute(folder) / "").lexically_normal().parent_path();
}

bool is_recorded(const lamina_block_t& block) {
  return (has_all(block.memory_type, LAMINA_MEMORY_DEVICE_LOCAL) || is_spilled(block)) &&
         (block.flags & (LAMINA_REQUEST_IMPORT | LAMINA_REQUEST_PAGE)) == 0;
}

class Explain {
 public:
  explicit Explain(const lamina_create_info_t& info)
      : upstream_(info),
        driver_(upstream_.driver()),
        held_pool_(upstream_.capability<lamina_hold_table_t>().context),
        region_(upstream_.capability<lamina_region_table_t>()),
        device_(info.device),
        folder_(choose_folder(Options(info))) {
    const std::lock_guard lock(process_.mutex);
    for (const Explain* other : process_.layers) {
      if (other->driver_ == driver_) driver_number_ = other->driver_number_;
      if (other->held_pool_ == held_pool_) pool_number_ = other->pool_number_;
    }
    if (driver_number_ == 0) driver_number_ = ++process_.driver_count;
    if (pool_number_ == 0 && held_pool_ != nullptr) pool_number_ = ++process_.pool_count;
    process_.layers.insert(this);
    if (region_) process_.has_had_regions = true;
  }
  Explain(const Explain&) = delete;
  Explain& operator=(const Explain&) = delete;
  ~Explain() {
    const std::lock_guard lock(process_.mutex);
    process_.layers.erase(this);
    if (upstream_.statistics().device.live_bytes == 0) return;
    guard([&] { process_.history.forget(this); });
  }

  lamina_status_t allocate(const lamina_request_t& request, lamina_stream_t* stream,
                           lamina_block_t& out) {
    const Call call;
    const lamina_status_t status = upstream_.allocate(request, stream, out);
    if (call.is_nested()) return status;
    const auto number = static_cast<uint16_t>(stream != nullptr ? stream->index + 1 : 0);
    if (status != LAMINA_OK) {
      refused_stream_ = number;
    } else if (is_recorded(out)) {
      note_held_if_due(request.size);
      Event allocation = event(out.device_address, request.size, number);
      allocation.can_sleep = out.flags == 0;
      process_.history.allocated(key_of(out), allocation);
    }
    return status;
  }

  lamina_status_t free(const lamina_block_t& block, lamina_stream_t* stream) {
    const Call call;
    if (is_recorded(block)) {
      process_.history.freed(key_of(block), driver_number_, block.span.size, call.is_nested());
    }
    return upstream_.free(block, stream);
  }

  // Unchanged, so that a program's figures are the same with this layer and without.
  void query_statistics(uint32_t flags, lamina_statistics_t& out) const {
    out = upstream_.statistics(flags);
  }

  lamina_capability_t query_capability(const char* id) {
    static constexpr lamina_explain_table_t kTable{sizeof(kTable), slot<&Explain::explain>};
    if (is_capability<lamina_explain_table_t>(id)) return {&kTable, this};
    return upstream_.query_capability(id);
  }

 private:
  // A region sleeps and wakes without a call to this layer, so each is asked.
  void note_sleeping_regions() {
    if (!process_.has_had_regions) return;
    const std::lock_guard lock(process_.mutex);
    for (Explain* layer : process_.layers) {
      if (!layer->region_) continue;
      lamina_region_info_t region{};
      layer->region_->query(layer->region_.context, &region);
      const bool is_asleep = region.asleep != 0;
      if (std::exchange(layer->is_asleep_, is_asleep) == is_asleep) continue;
      process_.history.note_sleep(layer, is_asleep);
    }
  }

  // Returns what the driver holds.
  uint64_t note_held() {
    const lamina_counters_t counters = driver_.statistics().device;
    // A history that lacks memory must not fail the job.
    guard([&] {
      note_sleeping_regions();
      process_.history.note_held(driver_number_, counters);
    });
    return counters.held_bytes;
  }

  // Asking the driver takes its locks, which is too slow for every small request. Threads that
  // race here may lose a request's bytes, which only puts the next reading off.
  void note_held_if_due(uint64_t request_bytes) {
    uint64_t left = excess(bytes_until_reading_.load(std::memory_order_relaxed), request_bytes);
    if (left == 0) left = note_held() / kHeldBytesDivisor;
    bytes_until_reading_.store(left, std::memory_order_relaxed);
  }

  BlockKey key_of(const lamina_block_t& block) const {
    return {this, block.span.handle, block.span.offset};
  }

  Event event(uint64_t address, uint64_t size, uint16_t stream) const {
    return {address,      size,   api().stacks->capture(kNativeFrames, 0),
            pool_number_, stream, driver_number_};
  }

  uint32_t explain(const lamina_refusal_t* figures, char* out_text, size_t capacity) {
    Refusal refusal{.figures = *figures,
                    .request = event(0, figures->request_bytes, refused_stream_),
                    .device = device_,
                    .held_bytes = note_held()};
    {
      const std::lock_guard lock(process_.mutex);
      for (const Explain* layer : process_.layers) {
        if (layer->driver_ != driver_ || layer->pool_number_ == 0 || layer->is_asleep_) continue;
        const lamina_counters_t pool = layer->upstream_.statistics().device;
        uint64_t& idle = refusal.idle_bytes_by_pool[layer->pool_number_];
        idle = std::max(idle, excess(pool.held_bytes, pool.live_bytes));
      }
    }
    process_.history.refused(refusal);
    const Explanation explanation = process_.reporter.report(refusal, folder_);
    std::snprintf(out_text, capacity, "%s", explanation.text.c_str());
    return explanation.has_verdict ? 1 : 0;
  }

  static inline thread_local uint16_t refused_stream_ = 0;

  Process& process_ = Process::get();
  Upstream upstream_;
  Upstream driver_;
  const void* held_pool_;  // tells the graphs' pools apart; NULL outside one
  Capability<lamina_region_table_t> region_;
  bool is_asleep_ = false;  // as the history has it; the process's mutex guards it
  uint32_t device_;
  std::string folder_;
  uint16_t driver_number_ = 0;
  uint32_t pool_number_ = 0;
  std::atomic<uint64_t> bytes_until_reading_{0};
};

constexpr std::array kOptions = {
    lamina_option_help_t{"folder", "PATH",
                         "where reports go (default: LAMINA_EXPLAIN, or the current folder)"},
};

}  // namespace
}  // namespace lamina::explain

LAMINA_PLUGIN_USING(stacks, lamina::describe<lamina::explain::Explain>(
                                LAMINA_PLUGIN_LAYER, "explain",
                                "keeps a history, and writes a report when memory runs out",
                                lamina::explain::kOptions, LAMINA_PLUGIN_BARE_VALUE))
