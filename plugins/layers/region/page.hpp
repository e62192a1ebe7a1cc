// A page of a region, which outlives the device memory behind it.
#pragma once

#include <lamina/lamina.h>

#include <lamina/list.hpp>

namespace lamina::region {

struct Chunk;
struct Page;

struct Mapping {
  lamina_span_t target;
  Page* page;
  bool is_present = true;  // the upstream has it mapped
  Link<Mapping> of_page;
};

struct Page {
  bool is_resident() const { return memory.span.size != 0; }

  lamina_request_t request{};  // a wake asks for the same again
  lamina_block_t memory{};     // the upstream's page, or zero while this one sleeps
  List<Mapping, &Mapping::of_page> mappings;
  bool is_exported = false;  // another process may have it mapped, so it cannot sleep
  bool is_saved = false;     // `copy` has its contents
  Chunk* chunk = nullptr;
  lamina_span_t copy{};  // within `chunk`
  Link<Page> in_chunk;
};

// Host memory that holds the copies of several pages.
struct Chunk {
  lamina_block_t memory{};
  List<Page, &Page::in_chunk> pages;
  uint64_t used_bytes = 0;
  Link<Chunk> link;
};

}  // namespace lamina::region
