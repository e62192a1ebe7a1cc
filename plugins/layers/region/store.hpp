// A region's device memory, and whether it sleeps.
#pragma once

#include <atomic>
#include <mutex>
#include <string>

#include "host_copies.hpp"
#include "page_table.hpp"

namespace lamina::region {

// A block that is one page, in an address range of its own.
struct Slab {
  lamina_block_t range{};
  Page* page = nullptr;
};

// Any thread may call it. `mutex_` protects the table and the copies, and is held while the
// upstream is called.
class Store {
 public:
  Store(const lamina_create_info_t& info, Counters& counters);
  // Gives back the pages that the host leaked.
  ~Store();

  const char* name() const { return name_.c_str(); }
  // What the upstream lacks for sleeping, or NULL. If it lacks anything, there are no pages.
  const char* lack() const { return lack_; }
  bool is_asleep() const { return is_asleep_; }
  lamina_request_t page_request(uint64_t size) const;

  lamina_status_t create_page(const lamina_request_t& request, Page*& out, lamina_block_t& block);
  lamina_status_t destroy_page(Page& page);
  lamina_status_t create_slab(const lamina_request_t& request, Slab& out, lamina_block_t& block);
  // No work uses it, and no capture is under way.
  lamina_status_t destroy_slab(const Slab& slab);

  // No capture is under way for these two. They copy on `stream`.
  lamina_status_t sleep(bool keeps_contents, lamina_stream_t* stream);
  lamina_status_t wake(lamina_stream_t* stream);
  // Does nothing while the region sleeps.
  lamina_status_t release_copies();
  // Those of pages that have been freed.
  lamina_status_t release_unused_copies();
  lamina_status_t check_awake(const lamina_span_t* span);

  // The upstream's capabilities, as they pass through the table.
  lamina_capability_t virtual_memory();
  lamina_capability_t sharing();

 private:
  const char* find_lack();
  lamina_status_t refuse_sleeping() const;
  // Needs `mutex_`.
  lamina_status_t discard(Page& page);

  lamina_status_t query_pages(uint32_t heap, lamina_pages_t* out);
  lamina_status_t reserve(uint32_t heap, uint64_t size, lamina_block_t* out);
  lamina_status_t release(const lamina_span_t* range);
  lamina_status_t map(const lamina_span_t* target, const lamina_span_t* pages, uint32_t count);
  lamina_status_t unmap(const lamina_span_t* target);
  lamina_status_t export_span(const lamina_span_t* span, uint32_t types, lamina_external_t* out);

  const lamina_allocator_t* self_;
  Upstream upstream_;
  HostMemory memory_;
  std::basic_string<char, std::char_traits<char>, StlAllocator<char>> name_;
  Capability<lamina_virtual_memory_table_t> mapper_;
  Capability<lamina_transfer_table_t> transfer_;
  Capability<lamina_sharing_table_t> sharing_;
  Capability<lamina_region_table_t> region_beneath_;
  lamina_heap_t heap_{};
  lamina_pages_t pages_{};
  std::atomic<bool> is_asleep_{false};  // changes only under `mutex_`
  std::mutex mutex_;
  PageTable table_;
  HostCopies copies_;
  const char* lack_;
};

}  // namespace lamina::region
