// Which page of a region belongs at which addresses, whether or not it is there now.
#pragma once

#include <lamina/maps.hpp>
#include <lamina/plugin.hpp>
#include <span>

#include "counters.hpp"
#include "page.hpp"

namespace lamina::region {

// The caller serialises all calls.
class PageTable {
 public:
  // By the handle of the range, and then by the offset of their end.
  using Mappings = OrderedMap<std::pair<uint64_t, uint64_t>, Mapping>;

  PageTable(const lamina_create_info_t& info, Counters& counters);

  // How the layers above name a page. The upstream's own name for it changes at each wake.
  static lamina_span_t span_of(const Page& page) {
    return {reinterpret_cast<uintptr_t>(&page), 0, page.request.size};
  }

  lamina_status_t create(const lamina_request_t& request, Page*& out);
  // The page is mapped nowhere, and has no copy. Needs no memory.
  lamina_status_t destroy(Page& page);
  // As in the virtual memory capability.
  lamina_status_t map(const lamina_span_t& target, std::span<const lamina_span_t> pages);
  lamina_status_t unmap(const lamina_span_t& target);

  // These three change only what is on the device, and leave the table as it is.
  lamina_status_t bring_in(Page& page);
  // Unmaps the page everywhere, and frees its memory.
  lamina_status_t evict(Page& page);
  // For neighbours in one range, in order, whose pages are resident.
  lamina_status_t make_present(std::span<Mapping* const> run);

  // Runs `visit` on each mapping that overlaps `span`.
  template <class Visit>
  void for_each_in(const lamina_span_t& span, Visit visit) {
    for (auto entry = mappings_.upper_bound(std::pair(span.handle, span.offset));
         entry != mappings_.end() && entry->first.first == span.handle &&
         entry->second.target.offset < span.offset + span.size;
         ++entry) {
      visit(entry->second);
    }
  }
  Mappings& mappings() { return mappings_; }
  OrderedMap<uint64_t, Owned<Page>>& pages() { return pages_; }

 private:
  lamina_status_t make_absent(Mapping& mapping);

  Upstream upstream_;
  HostMemory memory_;
  Counters& counters_;
  Capability<lamina_virtual_memory_table_t> mapper_;
  OrderedMap<uint64_t, Owned<Page>> pages_;  // by the handle of `span_of`
  Mappings mappings_;
};

}  // namespace lamina::region
