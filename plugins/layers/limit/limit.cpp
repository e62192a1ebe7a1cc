// The `limit` layer: a byte budget for device-local memory.
#include <array>
#include <cmath>
#include <lamina/lock.hpp>
#include <lamina/plugin.hpp>
#include <lamina/statistics.hpp>
#include <locale>
#include <mutex>
#include <optional>
#include <sstream>

namespace lamina::limit {
namespace {

// The share of the device that `text` names, such as "80%" or "0.8", or nothing if it is a size.
std::optional<long double> read_share(std::string_view text) {
  const bool percent = text.ends_with('%');
  const bool plain_number = text.find_first_not_of("0123456789.- ") == std::string_view::npos;
  if (text == "1") {
    throw Error(LAMINA_INVALID_ARGUMENT,
                "the budget '1' could be the whole device or one byte; write '100%' or '1b'");
  }
  if (!percent && !(plain_number && text.find('.') != std::string_view::npos)) return std::nullopt;

  std::istringstream input(std::string(text.substr(0, text.size() - (percent ? 1 : 0))));
  input.imbue(std::locale::classic());
  const long double whole = percent ? 100 : 1;
  long double number = 0;
  char extra = 0;
  if (!(input >> number) || input >> extra || number < 0 || number > whole) {
    throw Error(LAMINA_INVALID_ARGUMENT, "the budget '", text,
                "' is no share of the device; write 0% to 100%, 0.0 to 1.0, or a size with its "
                "unit, such as '1.5gib'");
  }
  return number / whole;
}

uint64_t read_budget(const lamina_create_info_t& info) {
  const Options options(info);
  const std::optional<long double> share = read_share(options.text("size").value_or(""));
  if (!share) return options.size("size", UINT64_MAX);

  const auto device = Upstream(info).capability<lamina_device_table_t>();
  if (!device) {
    throw Error(LAMINA_UNSUPPORTED,
                "the device does not tell its size, so the budget cannot be a share of it; write "
                "a size, such as '8gib'");
  }
  uint64_t free_bytes = 0;
  uint64_t total_bytes = 0;
  check(device->query_memory(device.context, &free_bytes, &total_bytes));
  return static_cast<uint64_t>(std::round(*share * static_cast<long double>(total_bytes)));
}

class Limit {
 public:
  explicit Limit(const lamina_create_info_t& info)
      : upstream_(info),
        heaps_(upstream_.heaps(info.host_allocator)),
        spill_(upstream_.capability<lamina_spill_table_t>()),
        budget_(read_budget(info)) {}

  // Bytes are charged before the upstream has them and refunded after it has them back, so that no
  // interleaving of threads takes it over the budget.
  lamina_status_t allocate(const lamina_request_t& request, lamina_stream_t* stream,
                           lamina_block_t& out) {
    const uint64_t cost = cost_of(heaps_[request.heap].memory_type, request.flags, request.size);
    if (cost > 0 && !charge(cost)) return LAMINA_OUT_OF_MEMORY;
    const lamina_status_t status = upstream_.allocate(request, stream, out);

    const std::lock_guard lock(lock_);
    if (status != LAMINA_OK || is_spilled(out)) used_ -= cost;
    if (status == LAMINA_OK) statistics_.allocated(out, /*hit=*/false);
    return status;
  }

  lamina_status_t free(const lamina_block_t& block, lamina_stream_t* stream) {
    const lamina_status_t status = upstream_.free(block, stream);
    // Refunding a bad free, such as a second one, would let the budget be passed.
    if (status == LAMINA_INVALID_ARGUMENT) return status;
    const std::lock_guard lock(lock_);
    if (!is_spilled(block)) used_ -= cost_of(block.memory_type, block.flags, block.span.size);
    statistics_.freed(block);
    return status;
  }

  void query_statistics(uint32_t flags, lamina_statistics_t& out) {
    const std::lock_guard lock(lock_);
    statistics_.query(flags, out);
    // It keeps nothing idle.
    for (lamina_counters_t* counters : {&out.device, &out.host}) {
      counters->held_bytes = counters->live_bytes;
      counters->peak_held_bytes = counters->peak_live_bytes;
    }
  }

  lamina_capability_t query_capability(const char* id) {
    static constexpr lamina_budget_table_t kBudget{sizeof(kBudget), slot<&Limit::query_budget>,
                                                   slot<&Limit::set_budget>};
    if (is_capability<lamina_budget_table_t>(id)) return {&kBudget, this};
    return upstream_.query_capability(id);
  }

 private:
  static uint64_t cost_of(uint32_t memory_type, uint32_t flags, uint64_t size) {
    const bool counts = has_all(memory_type, LAMINA_MEMORY_DEVICE_LOCAL) &&
                        (flags & (LAMINA_REQUEST_IMPORT | LAMINA_REQUEST_SPILL)) == 0;
    return counts ? size : 0;
  }

  bool charge(uint64_t bytes) {
    const std::lock_guard lock(lock_);
    if (used_ > budget_ || bytes > budget_ - used_) return false;
    used_ += bytes;
    return true;
  }

  void query_budget(uint64_t* out_budget, uint64_t* out_used) {
    const std::lock_guard lock(lock_);
    *out_budget = budget_;
    *out_used = used_;
  }

  void set_budget(uint64_t budget) {
    std::unique_lock lock(lock_);
    const bool changes = std::exchange(budget_, budget) != budget;
    lock.unlock();
    if (changes && spill_) spill_->forget_capacity(spill_.context);
  }

  Upstream upstream_;
  Vector<lamina_heap_t> heaps_;
  Capability<lamina_spill_table_t> spill_;
  SpinLock lock_;  // guards all that follows
  uint64_t budget_;
  uint64_t used_ = 0;
  Statistics statistics_;
};

constexpr std::array kOptions = {
    lamina_option_help_t{"size", "SIZE|SHARE",
                         "the budget, such as 20gib, 80% or 0.8 (default: none until it is set)"},
};

}  // namespace
}  // namespace lamina::limit

LAMINA_PLUGIN(lamina::describe<lamina::limit::Limit>(LAMINA_PLUGIN_LAYER, "limit",
                                                     "a byte budget for device-local memory",
                                                     lamina::limit::kOptions,
                                                     LAMINA_PLUGIN_BARE_VALUE))
