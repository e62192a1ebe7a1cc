// Blocks that the arena does not cut. They come whole from the upstream, and go straight back.
#pragma once

#include <lamina/list.hpp>
#include <mutex>

#include "heap.hpp"

namespace lamina::arena {

// Only `walk` is called with the lock held.
class Bypass {
 public:
  explicit Bypass(Books& books) : books_(books), records_(books.memory) {}

  [[gnu::noinline]] lamina_status_t allocate(const lamina_request_t& request,
                                             lamina_stream_t* stream, lamina_block_t& out) {
    std::unique_lock lock(books_.lock);
    Passed* record = records_.make(Record{nullptr}, lamina_block_t{}, request.heap);
    lock.unlock();
    const lamina_status_t status = books_.upstream.allocate(request, stream, record->block);
    lock.lock();
    if (status != LAMINA_OK) {
      records_.recycle(record);
      return status;
    }
    live_.push(record);
    books_.statistics.acquired(record->block);
    books_.statistics.allocated(record->block, false);
    out = record->block;
    out.cookie = static_cast<Record*>(record);
    return LAMINA_OK;
  }

  [[gnu::noinline]] lamina_status_t free(Record* cookie, lamina_stream_t* stream) {
    auto* record = static_cast<Passed*>(cookie);
    std::unique_lock lock(books_.lock);
    const lamina_block_t block = record->block;
    live_.remove(record);
    records_.recycle(record);
    books_.statistics.freed(block);
    books_.statistics.released(block);
    lock.unlock();
    return books_.upstream.free(block, stream);
  }

  void walk(void (*visit)(void*, const lamina_extent_t*), void* user) const {
    for (const Passed* record = live_.oldest(); record != nullptr; record = Live::newer(record)) {
      if ((record->block.flags & LAMINA_REQUEST_IMPORT) != 0) continue;
      Visitor{visit, user, record->heap}(record->block, true, nullptr);
    }
  }

 private:
  struct Passed : Record {
    lamina_block_t block;
    uint32_t heap;
    Link<Passed> link;
  };
  using Live = List<Passed, &Passed::link>;

  Books& books_;
  RecordPool<Passed> records_;
  Live live_;
};

}  // namespace lamina::arena
