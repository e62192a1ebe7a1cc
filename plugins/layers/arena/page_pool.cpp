#include "page_pool.hpp"

#include <algorithm>

namespace lamina::arena {

PagePool::PagePool(Books& books, const lamina_request_t& request)
    : books_(books), request_(request), records_(books.memory), pages_(books.memory) {}

PagePool::~PagePool() {
  for (const Page* page : pages_) {
    if (page->mappings == 0) books_.upstream.free(page->block, LAMINA_HOST_STREAM);
  }
}

void PagePool::take_idle(size_t count, lamina_stream_t* stream, bool device_waits,
                         Vector<Page*>& out) {
  if (idle_count_ == 0) return;
  reserve_more(out, idle_count_);
  const auto start = static_cast<ptrdiff_t>(out.size());
  std::copy_if(pages_.begin(), pages_.end(), std::back_inserter(out),
               [](const Page* page) { return page->state == Page::State::kIdle; });
  // The stream's own pages need no wait, and the longest idle is the least likely to be missed.
  const auto rank = [&](const Page* page) {
    return std::pair(page->fence.stream != stream, page->idle_since);
  };
  std::sort(out.begin() + start, out.end(),
            [&](auto one, auto other) { return rank(one) < rank(other); });

  auto taken = out.begin() + start;
  FenceOrder order(stream, device_waits);
  for (auto next = taken; next != out.end() && count != 0; ++next) {
    if (!order.follow((*next)->fence)) continue;
    occupy(**next);
    *taken++ = *next;
    --count;
  }
  out.erase(taken, out.end());
}

lamina_status_t PagePool::take_new(size_t count, Vector<Page*>& out) {
  const size_t old_count = pages_.size();
  const lamina_status_t status = guard([&]() -> lamina_status_t {
    while (pages_.size() < old_count + count) {
      reserve_more(pages_);
      Page* page = records_.make(Page::State::kBusy);
      if (const auto refused =
              books_.upstream.allocate(request_, LAMINA_HOST_STREAM, page->block)) {
        records_.recycle(page);
        return refused;
      }
      pages_.push_back(page);
    }
    out.insert(out.end(), pages_.begin() + static_cast<ptrdiff_t>(old_count), pages_.end());
    return LAMINA_OK;
  });
  // A free would be held back until the capture ends, and meanwhile serve no one.
  const bool keep = status == LAMINA_OK || books_.capturing();
  for (size_t index = old_count; index < pages_.size(); ++index) {
    if (keep) {
      books_.statistics.acquired(pages_[index]->block);
      if (status != LAMINA_OK) vacate(*pages_[index]);
    } else {
      books_.upstream.free(pages_[index]->block, LAMINA_HOST_STREAM);
      records_.recycle(pages_[index]);
    }
  }
  if (!keep) pages_.resize(old_count);
  return status;
}

lamina_status_t PagePool::free_dismissed() {
  lamina_status_t status = LAMINA_OK;
  std::erase_if(pages_, [&](Page* page) {
    if (page->state != Page::State::kLeaving) return false;
    if (page->mappings != 0) {
      vacate(*page);
      return false;
    }
    books_.statistics.released(page->block);
    keep_first(status, books_.upstream.free(page->block, LAMINA_HOST_STREAM));
    records_.recycle(page);
    return true;
  });
  return status;
}

}  // namespace lamina::arena
