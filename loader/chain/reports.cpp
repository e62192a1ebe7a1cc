#include "chain/reports.hpp"

#include <algorithm>

#include "base/errors.hpp"
#include "base/sized.hpp"
#include "chain/chain.hpp"

namespace lamina::loader {
namespace {

std::string statistics_line(const char* name, const char* kind, const lamina_counters_t& counters) {
  const std::string spilled =
      counters.peak_spilled_bytes == 0
          ? ""
          : concat(", ", format_size(counters.spilled_bytes), " spilled to the host (peak ",
                   format_size(counters.peak_spilled_bytes), ")");
  return concat(name, " (", kind, " memory): ", format_size(counters.live_bytes), " live (peak ",
                format_size(counters.peak_live_bytes), "), ", format_size(counters.held_bytes),
                " held (peak ", format_size(counters.peak_held_bytes), "), ", counters.allocations,
                " allocations (", counters.hits, " hits, ", counters.misses, " misses), ",
                counters.frees, " frees", spilled, "\n");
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
  if (chain->inherited()) return;
  *out_statistics = Upstream(chain).statistics(flags);
  if (const auto spill = chain->capability<lamina_spill_table_t>()) {
    lamina_spill_statistics_t spilled{};
    spill->query(spill.context, flags, &spilled);
    out_statistics->device.spilled_bytes = spilled.held_bytes;
    out_statistics->device.peak_spilled_bytes = spilled.peak_held_bytes;
  }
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

}  // namespace lamina::loader
