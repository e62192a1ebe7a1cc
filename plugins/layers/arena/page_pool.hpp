// The pages of one size that an arena holds, wherever they are mapped.
#pragma once

#include "heap.hpp"

namespace lamina::arena {

struct Page {
  enum class State : uint8_t { kIdle, kBusy, kLeaving };

  State state = State::kIdle;
  uint32_t mappings = 0;
  lamina_fence_t fence{};  // behind every use so far, at any address
  uint64_t idle_since = 0;
  lamina_block_t block{};
};

class PagePool {
 public:
  // `request` is for one page.
  PagePool(Books& books, const lamina_request_t& request);
  // No page may be mapped or in use any more.
  ~PagePool();

  uint64_t page_size() const { return request_.size; }
  uint64_t held_bytes() const { return pages_.size() * page_size(); }
  uint64_t idle_bytes() const { return idle_count_ * page_size(); }
  const Vector<Page*>& pages() const { return pages_; }

  void occupy(Page& page) {
    page.state = Page::State::kBusy;
    --idle_count_;
  }
  void vacate(Page& page) {
    page.state = Page::State::kIdle;
    page.idle_since = ++clock_;
    ++idle_count_;
  }

  // Occupies up to `count` idle pages that `stream` may use, and appends them to `out`.
  void take_idle(size_t count, lamina_stream_t* stream, bool device_waits, Vector<Page*>& out);
  // The same with `count` new pages: all or none. During capture, too few stay here, idle.
  lamina_status_t take_new(size_t count, Vector<Page*>& out);

  // Takes an idle page out of use, so that it can be waited for, unmapped and freed.
  void dismiss(Page& page) {
    occupy(page);
    page.state = Page::State::kLeaving;
  }
  // Frees the dismissed pages. One that is still mapped becomes idle again.
  lamina_status_t free_dismissed();

 private:
  Books& books_;
  lamina_request_t request_;
  RecordPool<Page> records_;
  Vector<Page*> pages_;
  size_t idle_count_ = 0;
  uint64_t clock_ = 0;
};

}  // namespace lamina::arena
