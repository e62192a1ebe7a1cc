#include "chain/reports.hpp"

#include <algorithm>

#include "base/errors.hpp"
#include "base/sized.hpp"
#include "chain/chain.hpp"

namespace lamina::loader {
namespace {

std::string statistics_line(const char* name, const char* kind, const lamina_counters_t& counters) {
  return concat(name, " (", kind, " memory): ", format_size(counters.live_bytes), " live (peak ",
                format_size(counters.peak_live_bytes), "), ", format_size(counters.held_bytes),
                " held (peak ", format_size(counters.peak_held_bytes), "), ", counters.allocations,
                " allocations (", counters.hits, " hits, ", counters.misses, " misses), ",
                counters.frees, " frees\n");
}

std::string exhaustion_text(lamina_chain_t& chain, const lamina_request_t& request) {
  const lamina_heap_t& heap = chain.heaps()[request.heap];
  const bool on_device = has_all(heap.memory_type, LAMINA_MEMORY_DEVICE_LOCAL);
  std::string text = concat("out of memory: asked for ", format_size(request.size), " (",
                            request.size, " bytes) from heap '", heap.name, "' of ", chain.spec(),
                            " on device ", chain.device().index);
  if (request.size > heap.max_allocation_size) {
    text += concat("\n  the heap's largest block is ", format_size(heap.max_allocation_size));
  }
  for (lamina_chain_t* link = &chain; link != nullptr; link = link->beneath()) {
    lamina_statistics_t statistics;
    chain_query_statistics(link, 0, &statistics);
    const lamina_counters_t& counters = on_device ? statistics.device : statistics.host;
    text += concat("\n  ", link->name(), " holds ", format_size(counters.held_bytes), ", with ",
                   format_size(counters.live_bytes), " live");
  }
  if (const auto budget = chain.capability<lamina_budget_table_t>(); budget && on_device) {
    uint64_t allowed = 0;
    uint64_t used = 0;
    budget->query(budget.context, &allowed, &used);
    if (allowed != UINT64_MAX) {
      text +=
          concat("\n  the budget is ", format_size(allowed), ", with ", format_size(used), " used");
    }
  }
  if (chain.device().gate().capturing()) {
    return text + "\n  idle memory cannot be given back during graph capture";
  }
  uint64_t free = 0;
  uint64_t total = 0;
  if (const auto device = chain.capability<lamina_device_table_t>();
      device && device->query_memory(device.context, &free, &total) == LAMINA_OK) {
    text += concat("\n  the device has ", format_size(free), " free of ", format_size(total));
  }
  return text;
}

}  // namespace

void chain_query(lamina_chain_t* chain, lamina_chain_info_t* out_info) {
  lamina_chain_info_t info{.name = chain->name(),
                           .spec = chain->spec(),
                           .fallbacks = chain->fallbacks(),
                           .upstream = chain->beneath(),
                           .device = chain->device().index};
  chain->device().timeline().report_waits(info);
  write_sized(info, out_info);
}

lamina_status_t chain_query_heaps(lamina_chain_t* chain, uint32_t capacity,
                                  lamina_heap_t* out_heaps, uint32_t* out_count) {
  *out_count = static_cast<uint32_t>(chain->heaps().size());
  if (capacity < *out_count) {
    return fail(LAMINA_OUT_OF_RANGE, "the chain has ", *out_count, " heaps; there is room for ",
                capacity);
  }
  std::copy(chain->heaps().begin(), chain->heaps().end(), out_heaps);
  return LAMINA_OK;
}

lamina_capability_t chain_query_capability(lamina_chain_t* chain, const char* id) {
  if (id == nullptr || chain->inherited()) return {};
  return Upstream(chain).query_capability(id);
}

void chain_query_statistics(lamina_chain_t* chain, uint32_t flags,
                            lamina_statistics_t* out_statistics) {
  *out_statistics = {};
  // A lock that another thread held at the fork would never be released.
  if (!chain->inherited()) chain->vtable->query_statistics(chain, flags, out_statistics);
}

size_t chain_format_statistics(lamina_chain_t* chain, char* out_text, size_t capacity) {
  std::string text;
  guard([&] {
    for (; chain != nullptr; chain = chain->beneath()) {
      lamina_statistics_t statistics;
      chain_query_statistics(chain, 0, &statistics);
      text += statistics_line(chain->name(), "device", statistics.device);
      text += statistics_line(chain->name(), "host", statistics.host);
    }
  });
  return copy_text(text, out_text, capacity);
}

lamina_status_t report_exhaustion(lamina_chain_t& chain, const lamina_request_t& request) {
  std::string text;
  guard([&] { text = exhaustion_text(chain, request); });
  return record_failure(LAMINA_OUT_OF_MEMORY, text.empty() ? nullptr : text.c_str());
}

}  // namespace lamina::loader
