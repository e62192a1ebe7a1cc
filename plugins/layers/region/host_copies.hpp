// Pinned host memory for the contents of sleeping pages.
#pragma once

#include <lamina/plugin.hpp>
#include <optional>
#include <span>

#include "counters.hpp"
#include "page.hpp"

namespace lamina::region {

// Pinning has a cost for each call, so many pages share one block of host memory, a chunk. The
// caller serialises all calls.
class HostCopies {
 public:
  HostCopies(const lamina_create_info_t& info, Counters& counters);

  bool has_heap() const { return request_.has_value(); }

  // Gives each of `pages` a copy, and takes it from all others. On failure none has one.
  lamina_status_t provide(std::span<Page* const> pages);
  // For a page that is being freed. Its chunk stays, since freeing pinned memory waits for every
  // stream, and a page may be freed in any allocation.
  static void forget(Page& page);
  // Frees the chunks that no page uses.
  lamina_status_t release_unused();
  // Frees every chunk.
  lamina_status_t release();

 private:
  lamina_status_t add_chunks(std::span<Page* const> pages);
  lamina_status_t add_chunk(std::span<Page* const> pages, uint64_t size);
  lamina_status_t release(Chunk& chunk);

  Upstream upstream_;
  HostMemory memory_;
  Counters& counters_;
  std::optional<lamina_request_t> request_;
  List<Chunk, &Chunk::link> chunks_;
};

}  // namespace lamina::region
