// Virtual memory on the CPU. A page is a stretch of one sparse in-memory file, so it can be mapped
// at several addresses, as a GPU's can.
#pragma once

#include <lamina/lamina.h>

#include <atomic>
#include <lamina/block.hpp>

namespace lamina::host {

class HostPages {
 public:
  // Only heap 0 has pages, and they have this type.
  explicit HostPages(uint32_t memory_type);
  HostPages(const HostPages&) = delete;
  HostPages& operator=(const HostPages&) = delete;
  ~HostPages();

  // Its table is NULL where the system has no such files.
  lamina_capability_t capability();

  lamina_status_t allocate(const lamina_request_t& request, lamina_block_t& out);
  lamina_status_t free(const lamina_block_t& page);

 private:
  lamina_source_t* source() { return reinterpret_cast<lamina_source_t*>(this); }

  lamina_status_t query_pages(uint32_t heap, lamina_pages_t* out_pages);
  lamina_status_t reserve(uint32_t heap, uint64_t size, lamina_block_t* out_range);
  lamina_status_t release(const lamina_span_t* range);
  lamina_status_t map(const lamina_span_t* target, const lamina_span_t* pages, uint32_t count);
  lamina_status_t unmap(const lamina_span_t* target);

  uint32_t memory_type_;
  int file_;
  // Offsets are never reused: a freed page is only a hole in the file.
  std::atomic<uint64_t> next_offset_{0};
};

}  // namespace lamina::host
