// Where a block lies in the memory taken for it: between guard bytes, or up against a hole.
#pragma once

#include <lamina/plugin.hpp>

namespace lamina::debug {

struct Placement {
  lamina_block_t memory{};  // from the upstream; a page if `range` is set
  lamina_span_t range{};    // the addresses reserved for that page and the hole behind it
  lamina_block_t block{};   // what the caller gets, but for the cookie
  uint64_t front_guard = 0;
  uint64_t back_guard = 0;

  bool has_hole() const { return range.size != 0; }
  // Whether `offset`, from the block's start, is in the hole.
  bool is_in_hole(uint64_t offset) const {
    const uint64_t in_range = block.span.offset - range.offset + offset;
    return in_range >= memory.span.size && in_range < range.size;
  }
  // The block with all of its padding.
  lamina_span_t outline() const {
    return has_hole() ? slice(range, 0, memory.span.size) : memory.span;
  }
  lamina_span_t front() const {
    return {block.span.handle, block.span.offset - front_guard, front_guard};
  }
  lamina_span_t back() const { return slice(block.span, block.span.size, back_guard); }
};

class Placer {
 public:
  Placer(const lamina_create_info_t& info, uint64_t guard_bytes, bool guard_page);

  // With no padding at all.
  lamina_status_t place_bare(const lamina_request_t& request, lamina_stream_t* stream,
                             Placement& out) const;
  // A block that padding would make too large for its heap gets none.
  lamina_status_t place_guarded(const lamina_request_t& request, lamina_stream_t* stream,
                                Placement& out) const;
  // Gives the memory back after the work on `stream`. Only with a hole does it wait for that work.
  lamina_status_t release(const Placement& placement, lamina_stream_t* stream) const;

 private:
  lamina_status_t place_before_hole(const lamina_request_t& request, lamina_stream_t* stream,
                                    Placement& out) const;
  void find_pages(const lamina_create_info_t& info);
  bool fits(const lamina_request_t& request) const {
    return request.size <= heaps_[request.heap].max_allocation_size;
  }

  Upstream upstream_;
  Capability<lamina_virtual_memory_table_t> virtual_memory_;
  uint64_t guard_bytes_;
  Vector<lamina_heap_t> heaps_;
  Vector<lamina_pages_t> pages_;  // by heap; zeroed where blocks get no hole
};

}  // namespace lamina::debug
