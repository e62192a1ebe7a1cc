#include "host_copies.hpp"

#include "common/available_memory.hpp"

namespace lamina::region {
namespace {

// A chunk takes pages until it has this much.
constexpr uint64_t kChunkBytes = 256 * kMiB;
// As many processes as a machine has GPUs may each be pinning a chunk, unseen by the others.
constexpr uint64_t kOtherSleepers = 7;
constexpr uint32_t kPinned =
    LAMINA_MEMORY_HOST_LOCAL | LAMINA_MEMORY_HOST_CACHED | LAMINA_MEMORY_DEVICE_VISIBLE;

}  // namespace

HostCopies::HostCopies(const lamina_create_info_t& info, Counters& counters)
    : upstream_(info), memory_(info.host_allocator), counters_(counters) {
  const Vector<lamina_heap_t> heaps = upstream_.heaps(memory_);
  for (uint32_t index = 0; index < heaps.size() && !request_; ++index) {
    const lamina_heap_t& heap = heaps[index];
    if (!has_all(heap.memory_type, kPinned)) continue;
    // Dedicated, so that no layer beneath keeps it pinned after it is freed.
    request_ = {.alignment = std::max<uint64_t>(heap.min_alignment, 1),
                .memory_type = heap.memory_type,
                .usage = LAMINA_USAGE_TRANSFER,
                .access = LAMINA_ACCESS_ALL,
                .flags = LAMINA_REQUEST_DEDICATED,
                .heap = index};
  }
}

lamina_status_t HostCopies::provide(std::span<Page* const> pages) {
  const lamina_status_t status = guard([&] {
    // A chunk from an earlier sleep serves again only if all of it is still needed.
    for (Chunk* chunk = chunks_.oldest(); chunk != nullptr; chunk = chunk->link.newer) {
      chunk->used_bytes = 0;
    }
    for (const Page* page : pages) {
      if (page->chunk != nullptr) page->chunk->used_bytes += page->copy.size;
    }
    for (Chunk* next = chunks_.oldest(); next != nullptr;) {
      Chunk& chunk = *std::exchange(next, next->link.newer);
      if (chunk.used_bytes != chunk.memory.span.size) check(release(chunk));
    }
    Vector<Page*> lacking(pages.begin(), pages.end(), memory_);
    std::erase_if(lacking, [](const Page* page) { return page->chunk != nullptr; });
    return add_chunks(lacking);
  });
  if (status != LAMINA_OK) release();
  return status;
}

lamina_status_t HostCopies::add_chunks(std::span<Page* const> pages) {
  uint64_t remaining = 0;
  for (const Page* page : pages) remaining += page->request.size;
  while (!pages.empty()) {
    // Linux promises more than it has, and kills a process that then touches it. Other processes
    // may be falling asleep too, so this asks again for each chunk.
    const uint64_t margin = kOtherSleepers * std::min(remaining, kChunkBytes);
    if (remaining + margin > available_host_memory()) return LAMINA_OUT_OF_MEMORY;
    uint64_t size = 0;
    size_t count = 0;
    while (count < pages.size() && size < kChunkBytes) size += pages[count++]->request.size;
    if (const auto status = add_chunk(pages.first(count), size)) return status;
    pages = pages.subspan(count);
    remaining -= size;
  }
  return LAMINA_OK;
}

lamina_status_t HostCopies::add_chunk(std::span<Page* const> pages, uint64_t size) {
  Owned<Chunk> chunk = make_owned<Chunk>(memory_);
  lamina_request_t request = request_.value_or(lamina_request_t{});
  request.size = size;
  if (const auto status = upstream_.allocate(request, LAMINA_HOST_STREAM, chunk->memory)) {
    return status;
  }
  counters_.update([&](Counters::Figures& figures) {
    figures.statistics.acquired(chunk->memory);
    figures.copy_bytes += size;
  });
  for (Page* page : pages) {
    page->chunk = chunk.get();
    page->copy = slice(chunk->memory.span, chunk->used_bytes, page->request.size);
    chunk->used_bytes += page->request.size;
    chunk->pages.push(page);
  }
  chunks_.push(chunk.release());
  return LAMINA_OK;
}

void HostCopies::forget(Page& page) {
  if (Chunk* chunk = std::exchange(page.chunk, nullptr)) chunk->pages.remove(&page);
}

lamina_status_t HostCopies::release_unused() {
  lamina_status_t status = LAMINA_OK;
  for (Chunk* next = chunks_.oldest(); next != nullptr;) {
    Chunk& chunk = *std::exchange(next, next->link.newer);
    if (chunk.pages.empty()) keep_first(status, release(chunk));
  }
  return status;
}

lamina_status_t HostCopies::release() {
  lamina_status_t status = LAMINA_OK;
  while (Chunk* chunk = chunks_.oldest()) keep_first(status, release(*chunk));
  return status;
}

lamina_status_t HostCopies::release(Chunk& chunk) {
  const Owned<Chunk> owner(&chunk, {memory_});
  chunks_.remove(&chunk);
  for (Page& page : chunk.pages) page.chunk = nullptr;
  counters_.update([&](Counters::Figures& figures) {
    figures.statistics.released(chunk.memory);
    figures.copy_bytes -= chunk.memory.span.size;
  });
  return upstream_.free(chunk.memory, LAMINA_HOST_STREAM);
}

}  // namespace lamina::region
