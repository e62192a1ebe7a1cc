// The `arena` layer: cuts blocks from larger memory and merges them again, with its bookkeeping on
// the host. docs/internals/arena.md explains the design.
#include <lamina/guards.hpp>

#include "pages/paged_heap.hpp"
#include "pass_through.hpp"
#include "slabs/slab_heap.hpp"

namespace lamina::arena {
namespace {

// Padding a block for more than this would cost more than asking the upstream.
constexpr uint64_t kLargestAlignment = 2 * kMiB;

class Arena {
 public:
  explicit Arena(const lamina_create_info_t& info) : context_(info), pass_through_(context_) {
    for (const lamina_heap_t& heap : context_.upstream.heaps(context_.memory)) add_heap(heap);
  }

  ~Arena() {
    if (holds() && context_.held_bytes() != 0) wait_for_launches();
  }

  lamina_status_t allocate(const lamina_request_t& request, lamina_stream_t* stream,
                           lamina_block_t& out) {
    const bool served =
        is_ordinary(request) && heaps_[request.heap].heap->allocate_warm(request, stream, out);
    return served ? LAMINA_OK : allocate_slowly(request, stream, out);
  }

  lamina_status_t free(const lamina_block_t& block, lamina_stream_t* stream) {
    auto* record = static_cast<Record*>(block.cookie);
    if (record->segment == nullptr) [[unlikely]] {
      return pass_through_.free(record, stream);
    }
    Heap& heap = record->segment->owner->heap;
    return heap.free(static_cast<Range*>(record), block.span.size, stream);
  }

  lamina_status_t trim(uint64_t target_bytes) {
    const OutsideCapture outside_capture(context_.self);
    return outside_capture && !holds() ? release_down_to(target_bytes) : LAMINA_OK;
  }

  void query_statistics(uint32_t flags, lamina_statistics_t& out) {
    context_.device.query(flags, out.device);
    context_.host.query(flags, out.host);
  }

  lamina_capability_t query_capability(const char* id) {
    static constexpr lamina_walk_table_t kWalk = {sizeof(kWalk), slot<&Arena::walk>};
    static constexpr lamina_hold_table_t kHold = {sizeof(kHold), slot<&Arena::release_idle>};
    static constexpr lamina_grace_table_t kGrace = {sizeof(kGrace), slot<&Arena::enable_grace>};
    static constexpr lamina_paged_table_t kPaged = {sizeof(kPaged)};
    if (is_capability<lamina_walk_table_t>(id)) return {&kWalk, this};
    if (is_capability<lamina_hold_table_t>(id) && holds()) return {&kHold, this};
    if (is_capability<lamina_grace_table_t>(id)) return {&kGrace, this};
    if (is_capability<lamina_paged_table_t>(id) && heaps_[0].paged) return {&kPaged, this};
    return context_.upstream.query_capability(id);
  }

 private:
  struct HeapEntry {
    Heap* heap = nullptr;
    Owned<PagedHeap> paged;
    Owned<SlabHeap> slabs;
  };

  bool holds() const { return context_.settings.hold; }

  static bool is_ordinary(const lamina_request_t& request) {
    return request.flags == 0 && request.source == nullptr &&
           request.alignment <= kLargestAlignment;
  }

  // Not inlined, so that a warm call does not pay for it.
  [[gnu::noinline]] lamina_status_t allocate_slowly(const lamina_request_t& request,
                                                    lamina_stream_t* stream, lamina_block_t& out) {
    const HeapEntry& entry = heaps_[request.heap];
    if (!is_ordinary(request)) {
      if (holds() && request.flags == LAMINA_REQUEST_PLACED) {
        entry.heap->allocate_at(request, stream, out);
        return LAMINA_OK;
      }
      // What passes through goes back as soon as it is freed, so a holding arena pads instead.
      if (!holds() || request.flags != 0 || request.source != nullptr) {
        return pass_through_.allocate(request, stream, out);
      }
    }
    const lamina_status_t status = entry.heap->allocate_slowly(request, stream, out);
    // What is left may be too little for a whole page, and still enough for the request.
    const bool may_fit = status == LAMINA_OUT_OF_MEMORY && entry.paged && !holds();
    return may_fit ? pass_through_.allocate(request, stream, out) : status;
  }

  void add_heap(const lamina_heap_t& heap) {
    HeapEntry& entry = heaps_[heap_count_];
    const Settings& settings = context_.settings;
    if (settings.mode != "slabs" && !settings.never_splits)
      entry.paged = try_pages(heap, heap_count_);
    if (!entry.paged) entry.slabs = make_owned<SlabHeap>(context_.memory, context_, heap);
    entry.heap = entry.paged ? static_cast<Heap*>(entry.paged.get()) : entry.slabs.get();
    ++heap_count_;
  }

  Owned<PagedHeap> try_pages(const lamina_heap_t& heap, uint32_t index) {
    const auto mapper = context_.upstream.capability<lamina_virtual_memory_table_t>();
    lamina_pages_t pages{};
    const bool offered = mapper && mapper->query_pages(mapper.context, index, &pages) == LAMINA_OK;
    const bool preferred = (pages.flags & LAMINA_PAGES_PREFERRED) != 0;
    if (offered && (preferred || context_.settings.mode == "pages")) {
      return make_owned<PagedHeap>(context_.memory, context_, heap, index, pages);
    }
    // Pages are expected only of the preferred heap.
    if (index == 0) {
      api().note_fallback(context_.self,
                          offered ? "cuts slabs, as this driver advises; mode=pages maps pages"
                                  : "cuts slabs, because there is no virtual memory beneath it");
    }
    return nullptr;
  }

  lamina_status_t release_down_to(uint64_t target_bytes) {
    context_.transfers.await();
    lamina_status_t status = LAMINA_OK;
    for (uint32_t index = 0; index < heap_count_; ++index) {
      keep_first(status, heaps_[index].heap->release_idle(target_bytes));
    }
    context_.transfers.await();
    return status;
  }

  // A graph's launches use its blocks after their frees, on any stream, so no fence covers them.
  lamina_status_t wait_for_launches() const { return api().device_wait(context_.self); }

  lamina_status_t release_idle() {
    const OutsideCapture outside_capture(context_.self);
    if (!outside_capture) return LAMINA_OK;
    if (const auto status = wait_for_launches()) return status;
    lamina_status_t status = api().await_frees(context_.self);
    keep_first(status, release_down_to(0));
    return status;
  }

  lamina_status_t enable_grace(uint32_t flags) {
    const bool may_mark = (flags & LAMINA_GRACE_DEVICE_MARKS) != 0;
    // The strictest request stands, since the hosts that share a chain do not know of each other.
    Grace off = Grace::kOff;
    context_.grace.compare_exchange_strong(off, may_mark ? Grace::kDeviceMark : Grace::kDeviceWait);
    if (!may_mark) context_.grace = Grace::kDeviceWait;
    const auto beneath = context_.upstream.capability<lamina_grace_table_t>();
    return beneath ? beneath->enable(beneath.context, flags) : LAMINA_OK;
  }

  void walk(void (*visit)(void*, const lamina_extent_t*), void* user) {
    for (uint32_t index = 0; index < heap_count_; ++index) {
      heaps_[index].heap->walk({visit, user, index});
    }
    pass_through_.walk(visit, user);
  }

  Context context_;
  PassThrough pass_through_;
  std::array<HeapEntry, LAMINA_MAX_HEAPS> heaps_;
  uint32_t heap_count_ = 0;
};

}  // namespace
}  // namespace lamina::arena

LAMINA_PLUGIN_USING(other_streams_are_idle,
                    lamina::describe<lamina::arena::Arena>(
                        LAMINA_PLUGIN_LAYER, "arena",
                        "splits and merges blocks, and moves idle pages", lamina::arena::kOptions))
