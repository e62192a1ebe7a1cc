// The `arena` layer: cuts blocks from larger memory and merges them again, with its books on the
// host. docs/reference/layers/arena.md explains the policies.
#include <bit>
#include <mutex>

#include "bypass.hpp"
#include "paged_heap.hpp"
#include "slab_heap.hpp"

namespace lamina::arena {
namespace {

constexpr uint64_t kLeastQuantum = 256;
constexpr uint64_t kFinePage = 2 * kMiB;
constexpr uint64_t kDefaultCoarsePage = 8 * kMiB;
constexpr uint64_t kDefaultSplit = 32 * kMiB;
// Padding a block for more than this would cost more than asking the upstream.
constexpr uint64_t kLargestAlignment = 2 * kMiB;

struct Settings {
  explicit Settings(const Options& options)
      : mode(options.choice("mode", {"auto", "pages", "slabs"})),
        page(options.size("page", kDefaultCoarsePage)),
        split(options.text("split") ? std::optional(options.size("split", 0)) : std::nullopt),
        overlap(options.flag("overlap", false)),
        hold(options.flag("hold", false)) {
    if (!std::has_single_bit(page) || page < kFinePage || page > kGiB) {
      throw Error(LAMINA_INVALID_ARGUMENT, "option 'page' is ", format_size(page),
                  "; write a power of two from 2mib to 1gib");
    }
    if (hold && split) {
      throw Error(LAMINA_INVALID_ARGUMENT,
                  "hold=true gives no slab back, so it has to cut up all "
                  "of them; leave `split` out");
    }
    if (hold && mode == "pages") {
      throw Error(LAMINA_INVALID_ARGUMENT,
                  "hold=true keeps memory at its address, which "
                  "mode=pages does not; write mode=slabs");
    }
  }

  std::string_view mode;
  uint64_t page;
  std::optional<uint64_t> split;
  bool overlap;
  bool hold;
};

class Arena {
 public:
  explicit Arena(const lamina_create_info_t& info)
      : books_(info), bypass_(books_), heaps_(books_.memory) {
    const Settings settings{Options(info)};
    hold_ = settings.hold;
    books_.device_waits = !settings.overlap;
    for (const lamina_heap_t& heap : books_.upstream.heaps(books_.memory)) add_heap(heap, settings);
  }

  ~Arena() {
    if (hold_ && books_.statistics.held_bytes() != 0) wait_for_launches();
  }

  lamina_status_t allocate(const lamina_request_t& request, lamina_stream_t* stream,
                           lamina_block_t& out) {
    if (request.flags != 0 || request.source != nullptr || request.alignment > kLargestAlignment)
        [[unlikely]] {
      if (hold_ && request.flags == LAMINA_REQUEST_PLACED) return claim(request, stream, out);
      // What bypasses the arena goes back as soon as it is freed, so a holding one pads instead.
      if (!hold_ || request.flags != 0 || request.source != nullptr) {
        return bypass_.allocate(request, stream, out);
      }
    }
    const HeapEntry& entry = heaps_[request.heap];
    const uint64_t padding = std::max(request.alignment, entry.quantum) - entry.quantum;
    const uint64_t size = align_up(request.size, entry.quantum) + padding;

    std::unique_lock lock(books_.lock);
    bool grew = false;
    Range* range = entry.heap->reuse(size, stream);
    if (range == nullptr) [[unlikely]] {
      const lamina_status_t status = obtain(entry, request, size, stream, range, grew);
      if (status != LAMINA_OK) {
        lock.unlock();
        // What is left may be too little for a whole page, and still enough for the request.
        const bool may_fit = status == LAMINA_OUT_OF_MEMORY && entry.paged;
        return may_fit ? bypass_.allocate(request, stream, out) : status;
      }
    }
    const lamina_block_t& base = range->region->base;
    uint64_t offset = range->offset;
    if (padding != 0) [[unlikely]] {
      offset = align_up(position(base) + offset, request.alignment) - position(base);
    }
    out = slice(base, offset, request.size);
    out.cookie = static_cast<Record*>(range);
    books_.statistics.allocated(out, !grew);
    return LAMINA_OK;
  }

  lamina_status_t free(const lamina_block_t& block, lamina_stream_t* stream) {
    auto* record = static_cast<Record*>(block.cookie);
    if (record->region == nullptr) [[unlikely]]
      return bypass_.free(record, stream);
    auto* range = static_cast<Range*>(record);
    std::unique_lock lock(books_.lock);
    const lamina_fence_t fence = api().fence_mark(stream);
    books_.statistics.freed(block);
    lamina_stream_t* home = range->region->stream;
    if (stream == home || stream == LAMINA_HOST_STREAM) [[likely]] {
      range->region->heap->release(range, fence.epoch);
      return LAMINA_OK;
    }
    range->state = Range::State::kDelayed;
    ++delayed_frees_;
    lock.unlock();
    const lamina_delayed_free_t delayed{fence, home, block.span.size, slot<&Arena::complete_free>,
                                        this,  range};
    return api().delay_free(books_.self, &delayed);
  }

  lamina_status_t trim(uint64_t target_bytes) {
    const std::lock_guard lock(books_.lock);
    if (books_.statistics.held_bytes() <= target_bytes) return LAMINA_OK;
    lamina_status_t status = LAMINA_OK;
    for (const HeapEntry& entry : heaps_) keep_first(status, entry.heap->trim(target_bytes));
    return status;
  }

  void query_statistics(uint32_t flags, lamina_statistics_t& out) {
    const std::lock_guard lock(books_.lock);
    books_.statistics.query(flags, out);
  }

  lamina_capability_t query_capability(const char* id) {
    static constexpr lamina_walk_table_t kWalk = {sizeof(kWalk), slot<&Arena::walk>};
    if (is_capability<lamina_walk_table_t>(id)) return {&kWalk, this};
    static constexpr lamina_hold_table_t kHold = {sizeof(kHold), slot<&Arena::release_idle>};
    if (hold_ && is_capability<lamina_hold_table_t>(id)) return {&kHold, this};
    return books_.upstream.query_capability(id);
  }

 private:
  struct HeapEntry {
    Heap* heap;
    uint64_t quantum;
    Owned<PagedHeap> paged;
    Owned<SlabHeap> slabs;
  };

  void add_heap(const lamina_heap_t& heap, const Settings& settings) {
    const auto index = static_cast<uint32_t>(heaps_.size());
    HeapEntry entry{.quantum = std::max(heap.min_alignment, kLeastQuantum)};
    if (settings.mode != "slabs" && !settings.hold) entry.paged = try_pages(heap, index, settings);
    if (!entry.paged) {
      // Where a free stalls the device, or never comes, large slabs are better cut up than traded.
      const bool trades = (heap.flags & LAMINA_HEAP_CHEAP_FREE) != 0 && !settings.hold;
      const uint64_t split = settings.split.value_or(trades ? kDefaultSplit : UINT64_MAX);
      const uint64_t largest = heap.max_allocation_size / entry.quantum * entry.quantum;
      entry.slabs = make_owned<SlabHeap>(books_.memory, books_,
                                         SlabHeap::Policy{largest, split, settings.hold});
    }
    entry.heap = entry.paged ? static_cast<Heap*>(entry.paged.get()) : entry.slabs.get();
    heaps_.push_back(std::move(entry));
  }

  Owned<PagedHeap> try_pages(const lamina_heap_t& heap, uint32_t index, const Settings& settings) {
    const auto mapper = books_.upstream.capability<lamina_virtual_memory_table_t>();
    lamina_pages_t pages{};
    const bool offered = mapper && mapper->query_pages(mapper.context, index, &pages) == LAMINA_OK;
    if (offered && (settings.mode == "pages" || (pages.flags & LAMINA_PAGES_PREFERRED) != 0)) {
      const auto page_of = [&](uint64_t size) {
        return lamina_request_t{.size = std::max(size, pages.granularity),
                                .alignment = std::max<uint64_t>(heap.min_alignment, 1),
                                .memory_type = heap.memory_type,
                                .usage = heap.allowed_usage & LAMINA_USAGE_DEFAULT,
                                .access = LAMINA_ACCESS_ALL,
                                .flags = LAMINA_REQUEST_PAGE,
                                .heap = index,
                                .source = pages.source};
      };
      return make_owned<PagedHeap>(books_.memory, books_, mapper, page_of(kFinePage),
                                   page_of(settings.page));
    }
    // Pages are expected only of the preferred heap.
    if (index == 0) {
      api().note_fallback(books_.self,
                          offered ? "cuts slabs, as this driver advises; mode=pages maps pages"
                                  : "cuts slabs, because there is no virtual memory beneath it");
    }
    return nullptr;
  }

  // A range that was freed on another stream than its region's goes back behind that stream's work.
  lamina_status_t complete_free(void* cookie, lamina_stream_t* stream) {
    auto* range = static_cast<Range*>(cookie);
    const std::lock_guard lock(books_.lock);
    --delayed_frees_;
    range->region->heap->release(range, api().fence_mark(stream).epoch);
    return LAMINA_OK;
  }

  // Returns whether there were any to collect. Releases the lock for a while.
  bool collect_frees(lamina_stream_t* stream) {
    if (delayed_frees_ == 0) return false;
    const Unlocked unlocked(books_);
    api().collect_frees(books_.self, books_.device_waits ? stream : LAMINA_HOST_STREAM);
    return true;
  }

  [[gnu::noinline]] lamina_status_t obtain(const HeapEntry& entry, lamina_request_t request,
                                           uint64_t size, lamina_stream_t* stream, Range*& out,
                                           bool& out_grew) {
    if (collect_frees(stream)) out = entry.heap->reuse(size, stream);
    if (out != nullptr) return LAMINA_OK;
    request.alignment = entry.quantum;
    return entry.heap->obtain(request, size, stream, out, out_grew);
  }

  [[gnu::cold]] lamina_status_t claim(const lamina_request_t& request, lamina_stream_t* stream,
                                      lamina_block_t& out) {
    if (request.place == nullptr) throw Error(LAMINA_INVALID_ARGUMENT, "the request has no place");
    const HeapEntry& entry = heaps_[request.heap];
    const std::lock_guard lock(books_.lock);
    collect_frees(stream);
    Range* range =
        entry.slabs->claim(slice(*request.place, 0, align_up(request.size, entry.quantum)),
                           std::max(request.alignment, entry.quantum), stream);
    out = slice(range->region->base, range->offset, request.size);
    out.flags = request.flags;
    out.cookie = static_cast<Record*>(range);
    books_.statistics.allocated(out, true);
    return LAMINA_OK;
  }

  // A graph's launches use its blocks after their frees, on any stream, so no fence covers them.
  lamina_status_t wait_for_launches() const { return api().device_wait(books_.self); }

  lamina_status_t release_idle() {
    const lamina_status_t waited = wait_for_launches();
    if (waited == LAMINA_NOT_READY || books_.capturing()) return LAMINA_OK;
    if (waited != LAMINA_OK) return waited;
    const std::lock_guard lock(books_.lock);
    collect_frees(LAMINA_HOST_STREAM);
    lamina_status_t status = LAMINA_OK;
    for (const HeapEntry& entry : heaps_) keep_first(status, entry.slabs->release_idle(0));
    return status;
  }

  void walk(void (*visit)(void*, const lamina_extent_t*), void* user) {
    const std::lock_guard lock(books_.lock);
    for (uint32_t index = 0; index < heaps_.size(); ++index) {
      heaps_[index].heap->walk({visit, user, index});
    }
    bypass_.walk(visit, user);
  }

  Books books_;
  Bypass bypass_;
  size_t delayed_frees_ = 0;
  bool hold_ = false;
  Vector<HeapEntry> heaps_;
};

constexpr std::array kOptions = {
    lamina_option_help_t{"mode", "auto|pages|slabs",
                         "map pages or cut slabs (default auto: what the driver advises)"},
    lamina_option_help_t{"page", "SIZE", "the page size for large blocks (default 8mib)"},
    lamina_option_help_t{
        "split", "SIZE",
        "a larger block has a slab to itself (default 32mib where frees are cheap)"},
    lamina_option_help_t{"overlap", "true|false",
                         "grow rather than make one stream wait for another's memory"},
    lamina_option_help_t{"hold", "true|false",
                         "give nothing back until released, as a graph's private pool must"},
};

}  // namespace
}  // namespace lamina::arena

LAMINA_PLUGIN_USING(collect_frees,
                    lamina::describe<lamina::arena::Arena>(
                        LAMINA_PLUGIN_LAYER, "arena",
                        "splits and merges blocks, and moves idle pages", lamina::arena::kOptions))
