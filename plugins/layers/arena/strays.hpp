// Blocks that were freed on another stream than their region's, until they can go home.
#pragma once

#include <utility>

#include "heap.hpp"

namespace lamina::arena {

// Every member is called with the lock held.
class Strays {
 public:
  void add(Range* range, lamina_fence_t fence) {
    range->state = Range::State::kStray;
    range->stray = {std::exchange(newest_, range), fence};
  }

  // Returns whether any could go home without blocking. `stream` is the one that may be used now.
  bool collect(const Books& books, lamina_stream_t* stream) {
    bool any = false;
    FenceOrder own(stream, books.device_waits);
    FenceOrder host(LAMINA_HOST_STREAM);
    for (Range** link = &newest_; *link != nullptr;) {
      Range* range = *link;
      const bool is_own = range->region->stream == stream;
      if (!(is_own ? own : host).follow(range->stray.fence)) {
        link = &range->stray.next;
        continue;
      }
      *link = range->stray.next;
      range->region->heap->release(range, is_own ? api().fence_mark(stream).epoch : 0);
      any = true;
    }
    return any;
  }

  // Sends them all home, and releases the lock during each wait.
  lamina_status_t wait(Books& books) {
    lamina_status_t status = LAMINA_OK;
    for (Range* next = std::exchange(newest_, nullptr); next != nullptr;) {
      Range* range = std::exchange(next, next->stray.next);
      const lamina_status_t waited = [&] {
        const Unlocked unlocked(books);
        return api().fence_wait(range->stray.fence);
      }();
      if (waited == LAMINA_OK) {
        range->region->heap->release(range, 0);
      } else {
        add(range, range->stray.fence);
      }
      keep_first(status, waited);
    }
    return status;
  }

 private:
  Range* newest_ = nullptr;
};

}  // namespace lamina::arena
