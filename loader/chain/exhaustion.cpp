// The text of the out-of-memory error: the verdict, and who holds what.
#include <algorithm>
#include <lamina/verdict.hpp>
#include <map>

#include "base/errors.hpp"
#include "chain/chain.hpp"
#include "chain/reports.hpp"

namespace lamina::loader {
namespace {

constexpr const char* kNextLine = "\n  ";
constexpr size_t kSizesListed = 4;
// A job may fail again and again, and a walk takes time for each block.
constexpr uint64_t kMostBlocksWalked = 200'000;
constexpr size_t kMostExplanationBytes = 8192;

lamina_counters_t counters_of(const lamina_allocator_t& link, bool on_device) {
  const lamina_statistics_t statistics = Upstream(&link).statistics();
  return on_device ? statistics.device : statistics.host;
}

bool is_asleep(const lamina_allocator_t& link) {
  const auto region = Upstream(&link).capability<lamina_region_table_t>();
  lamina_region_info_t info{};
  if (region) region->query(region.context, &info);
  return info.asleep != 0;
}

// Counts all the chains on the driver, since graphs' pools are chains of their own.
Shortage count_holdings(lamina_chain_t& chain, bool on_device) {
  Shortage shortage;
  uint64_t idle = 0;
  chain.device().reclaimer.for_each_link([&](const ChainLink& link) {
    const lamina_counters_t own = counters_of(link, on_device);
    if (link.upstream == nullptr) {
      shortage.held = own.held_bytes;
    } else if (own.live_bytes == counters_of(*link.upstream, on_device).live_bytes) {
      return;  // it keeps nothing, so what it shows as idle is counted beneath it
    }
    if (is_asleep(link)) return;  // what it shows as idle is off the device
    const uint64_t own_idle = excess(own.held_bytes, own.live_bytes);
    idle += own_idle;
    if (Upstream(&link).capability<lamina_hold_table_t>()) shortage.idle_in_pools += own_idle;
  });
  shortage.live = excess(shortage.held, idle);
  return shortage;
}

// Such as "8 GiB, 12 x 64 MiB". Sizes include their padding.
std::string largest_blocks(lamina_chain_t& chain, uint32_t heap) {
  struct Tally {
    uint32_t heap;
    bool skips_pages;  // those of a pool above, which have no address here
    std::map<uint64_t, uint64_t> counts;
  } tally{heap, static_cast<bool>(chain.capability<lamina_paged_table_t>())};
  const auto walk = chain.capability<lamina_walk_table_t>();
  const lamina_counters_t counters = counters_of(chain, true);
  if (!walk || counters.allocations - counters.frees > kMostBlocksWalked) return "";
  const auto visit = [](void* user, const lamina_extent_t* extent) {
    auto& into = *static_cast<Tally*>(user);
    if (extent->state != LAMINA_EXTENT_LIVE || extent->heap != into.heap) return;
    if (into.skips_pages && extent->device_address == 0) return;
    guard([&] { ++into.counts[extent->span.size]; });
  };
  walk->walk(walk.context, visit, &tally);

  std::vector<std::pair<uint64_t, uint64_t>> sizes(tally.counts.begin(), tally.counts.end());
  std::sort(sizes.begin(), sizes.end(), [](const auto& one, const auto& other) {
    return std::pair(one.first * one.second, one.first) >
           std::pair(other.first * other.second, other.first);
  });
  sizes.resize(std::min(sizes.size(), kSizesListed));
  std::string text;
  for (const auto& [size, count] : sizes) {
    text +=
        concat(text.empty() ? "" : ", ", count > 1 ? concat(count, " x ") : "", format_size(size));
  }
  return text;
}

std::string holdings_line(lamina_chain_t& chain, const Shortage& shortage, bool on_device) {
  std::string names = chain.name();
  for (lamina_chain_t* link = chain.beneath(); link != nullptr; link = link->beneath()) {
    names.insert(0, concat(link->name(), '+'));
  }
  std::string text = concat(kNextLine, names, " holds ", format_size(shortage.held), ", with ",
                            format_size(shortage.live), " live");
  // The rest is padding, or belongs to other chains on the driver.
  if (const uint64_t own = counters_of(chain, on_device).live_bytes; own < shortage.live) {
    text += concat(" (", format_size(own), " through this chain)");
  }
  if (shortage.idle_in_pools != 0) {
    text += concat(" and ", format_size(shortage.idle_in_pools), " idle in graphs' pools");
  }
  return text;
}

std::string spill_line(lamina_chain_t& chain) {
  const auto spill = chain.capability<lamina_spill_table_t>();
  if (!spill) return "";
  lamina_spill_statistics_t spilled{};
  spill->query(spill.context, 0, &spilled);
  return concat(kNextLine, format_size(spilled.live_bytes),
                " is spilled to host memory, where the cap is ", format_size(spilled.max_bytes));
}

void read_device(lamina_chain_t& chain, Shortage& shortage) {
  const auto device = chain.capability<lamina_device_table_t>();
  uint64_t free = 0;
  uint64_t total = 0;
  // R7 forbids asking the device during capture.
  if (!shortage.in_capture && device &&
      device->query_memory(device.context, &free, &total) == LAMINA_OK) {
    shortage.free = free;
    shortage.card = total;
  }
}

std::optional<uint64_t> process_bytes(lamina_chain_t& chain) {
  const auto process = chain.capability<lamina_process_memory_table_t>();
  const uint64_t bytes = process ? process->query(process.context) : 0;
  return bytes != 0 ? std::optional(bytes) : std::nullopt;
}

std::string device_line(const Shortage& shortage) {
  if (shortage.in_capture) {
    return concat(kNextLine, "idle memory cannot be given back during graph capture");
  }
  if (!shortage.card) return "";
  const std::string text =
      concat(kNextLine, "the device has ", format_size(shortage.free), " free of ",
             format_size(*shortage.card), "; the rest of this process ");
  if (!shortage.process) {
    return concat(text, "and other processes hold ", format_size(shortage.outside()));
  }
  return concat(text, "holds ", format_size(shortage.rest_of_process()), ", and other processes ",
                format_size(shortage.other_processes()));
}

// Returns a line for the error. If a budget has less left than the device, `shortage` then has the
// budget's figures.
std::string read_budget(lamina_chain_t& chain, Shortage& shortage) {
  uint64_t allowed = UINT64_MAX;
  uint64_t used = 0;
  // Of several, the one that has least left.
  for (lamina_chain_t* link = &chain; link != nullptr; link = link->beneath()) {
    const auto budget = link->capability<lamina_budget_table_t>();
    if (!budget) continue;
    uint64_t its_allowed = 0;
    uint64_t its_used = 0;
    budget->query(budget.context, &its_allowed, &its_used);
    if (excess(its_allowed, its_used) >= excess(allowed, used)) continue;
    allowed = its_allowed;
    used = its_used;
  }
  if (allowed == UINT64_MAX) return "";
  if (!shortage.card || excess(allowed, used) <= shortage.free) {
    shortage.limit = allowed;
    shortage.free = excess(allowed, used);
    // What is idle beneath the budget does not count against it.
    shortage.held = std::min(shortage.held, used);
    shortage.live = std::min(shortage.live, used);
  }
  return concat(kNextLine, "the budget is ", format_size(allowed), ", with ", format_size(used),
                " used");
}

// A layer that keeps a history knows more than the figures do.
std::string verdict_lines(lamina_chain_t& chain, const Shortage& shortage) {
  std::string own = kNextLine + verdict(shortage);
  const auto explainer = chain.capability<lamina_explain_table_t>();
  if (!explainer) return own;
  const lamina_refusal_t refusal{.struct_size = sizeof(refusal),
                                 .request_bytes = shortage.request,
                                 .flags = (shortage.limit ? LAMINA_REFUSAL_BUDGET : 0) |
                                          (shortage.in_capture ? LAMINA_REFUSAL_CAPTURE : 0),
                                 .free_bytes = shortage.free,
                                 .total_bytes = shortage.limit.value_or(shortage.card.value_or(0)),
                                 .process_bytes = shortage.process.value_or(0)};
  std::string lines(kMostExplanationBytes, '\0');
  const bool has_verdict =
      explainer->explain(explainer.context, &refusal, lines.data(), lines.size()) != 0;
  std::string text = has_verdict ? "" : own;
  for (std::string_view rest = lines.c_str(); !rest.empty();) {
    const std::string_view line = rest.substr(0, rest.find('\n'));
    if (!line.empty()) text += concat(kNextLine, line);
    rest.remove_prefix(std::min(line.size() + 1, rest.size()));
  }
  return text;
}

std::string exhaustion_text(lamina_chain_t& chain, const lamina_request_t& request) {
  const lamina_heap_t& heap = chain.heaps()[request.heap];
  const bool on_device = has_all(heap.memory_type, LAMINA_MEMORY_DEVICE_LOCAL);
  std::string text = concat("out of memory: asked for ", format_size(request.size), " (",
                            request.size, " bytes) from heap '", heap.name, "' of ", chain.spec(),
                            " on device ", chain.device().index);
  Shortage shortage = count_holdings(chain, on_device);
  std::string figures = holdings_line(chain, shortage, on_device);
  if (const std::string blocks = largest_blocks(chain, request.heap); !blocks.empty()) {
    figures += concat(kNextLine, "largest live blocks: ", blocks);
  }
  if (request.size > heap.max_allocation_size) {
    figures +=
        concat(kNextLine, "the heap's largest block is ", format_size(heap.max_allocation_size));
  }
  if (!on_device) return text + figures;

  shortage.request = request.size;
  shortage.in_capture = chain.device().gate().capturing();
  read_device(chain, shortage);
  Shortage of_card = shortage;
  const std::string budget_line = read_budget(chain, shortage);
  // This takes milliseconds, and is no part of the verdict if a budget refused the request.
  if (shortage.card && !shortage.limit) of_card.process = shortage.process = process_bytes(chain);
  figures += spill_line(chain) + budget_line + device_line(of_card);
  text += verdict_lines(chain, shortage);
  if (chain.capability<lamina_explain_table_t>()) return text + figures;

  // Without a history, memory that is never freed cannot be told from memory that the job needs.
  if (diagnose(shortage) == Cause::kTooLarge) {
    text += concat(kNextLine, "A leak would look the same, if earlier steps did fit.");
  }
  return concat(text, figures, kNextLine,
                "`lamina run --explain` names the lines that hold the memory, and any that grow "
                "with every step");
}

}  // namespace

lamina_status_t report_exhaustion(lamina_chain_t& chain, const lamina_request_t& request) {
  std::string text;
  guard([&] { text = exhaustion_text(chain, request); });
  return record_failure(LAMINA_OUT_OF_MEMORY, text.empty() ? nullptr : text.c_str());
}

}  // namespace lamina::loader
