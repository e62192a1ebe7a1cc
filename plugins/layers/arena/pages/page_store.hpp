// Every page and mapping of one heap, and the ways in which they go back to the driver.
#pragma once

#include <span>

#include "ordering.hpp"
#include "pages/page.hpp"

namespace lamina::arena {

// The heap's lock protects the records, their lists and the counts.
//
// A donor is a stream that has idle pages, or had since a search last met it. `donors_lock_`
// protects their list, and no other lock is taken under it. Joining or leaving needs the stream's
// own lock.
class PageStore {
 public:
  using Pages = List<Page, &Page::in_heap>;
  using Mappings = List<Mapping, &Mapping::by_age>;
  using Mapper = Capability<lamina_virtual_memory_table_t>;

  PageStore(Context& context, SpinLock& heap_lock, const lamina_request_t& page_request);
  // No work may be using a block that is still live.
  void release_all();

  const Mapper& mapper() const { return mapper_; }
  SpinLock& heap_lock() const { return heap_lock_; }

  // Needs the stream's lock.
  void make_idle(Page& page, PagedStream& stream) {
    page.state = Page::State::kIdle;
    page.idle_on.store(&stream, std::memory_order_relaxed);
    stream.idle.push(page);
    if (!stream.is_donor) [[unlikely]] {
      add_donor(stream);
    }
  }

  // These need the heap's lock, and for a mapping its owner's. They call no driver.
  const Pages& pages() const { return pages_; }
  const Mappings& mappings() const { return mappings_; }
  size_t mapping_count() const { return mapping_count_; }
  uint64_t begin_survey() { return ++surveys_; }
  void forget_page(Page& page);
  Mapping& add_mapping(AddressRange& range, uint64_t offset, Page& page);
  // The same for a new page, which has no memory yet.
  Mapping& add_mapping(AddressRange& range, uint64_t offset, uint64_t page_size);
  // Leaves the slots as they are.
  void forget_mapping(Mapping& mapping);

  // The rest need no lock held.

  // Calls the driver for a page or mapping that the caller has to itself.
  lamina_status_t create(Page& page);
  lamina_status_t destroy(Page& page);
  lamina_status_t unmap(const Mapping& mapping) const;

  // Other streams whose idle pages `ordering` may allow: a few, or as many as have `bytes`.
  Vector<PagedStream*> find_donors(const PagedStream& own, uint64_t bytes,
                                   const Ordering& ordering);
  // Gives back about `bytes` of these streams' idle pages whose work has finished. It waits for the
  // work of `awaited` alone, which may be NULL.
  lamina_status_t shed(uint64_t bytes, std::span<PagedStream* const> streams,
                       const PagedStream* awaited);
  // Gives back the stream's idle pages, until the arena holds at most `target_bytes`.
  lamina_status_t trim(PagedStream& stream, uint64_t target_bytes);
  // Unmaps the aliases that have gone unused longest, while there are too many.
  void limit_mappings();

 private:
  void add_donor(PagedStream& stream);
  // Moves the first donor to the back, and returns it; NULL if there is none.
  PagedStream* next_donor();
  // Needs the stream's lock. Returns whether it has idle pages, and otherwise takes it off the
  // list.
  bool confirm_donor(PagedStream& stream);

  // Takes idle pages for `give_back`, deducts them from `bytes`, and returns their number. Needs
  // the heap's lock.
  size_t begin_release(PagedStream& stream, uint64_t& bytes, bool may_wait, std::span<Page*> out);
  lamina_status_t give_back(std::span<Page* const> pages, PagedStream& from);
  // Ends a mapping's kUnmapping state, one way or the other.
  lamina_status_t finish_unmapping(Mapping& mapping, bool wanted);

  Context& context_;
  Accounting& accounting_;
  SpinLock& heap_lock_;
  const Mapper mapper_;
  const lamina_request_t page_request_;

  RecordPool<Page> page_records_;
  RecordPool<Mapping> mapping_records_;
  Pages pages_;
  Mappings mappings_;
  size_t page_count_ = 0;
  size_t mapping_count_ = 0;
  uint64_t surveys_ = 0;

  SpinLock donors_lock_;
  List<PagedStream, &PagedStream::in_donors> donors_;
  std::atomic<size_t> donor_count_{0};
};

}  // namespace lamina::arena
