// The `region` layer: device memory that can sleep. region.h has the contract.
//
// It gives a paged arena above it pages whose memory can be swapped, and makes any other block from
// an address range and one such page.
#include <array>
#include <lamina/guards.hpp>

#include "checked_transfer.hpp"
#include "control.hpp"

namespace lamina::region {
namespace {

class Layer {
 public:
  explicit Layer(const lamina_create_info_t& info)
      : self_(info.self),
        upstream_(info),
        store_(info, counters_),
        control_(info, store_, counters_),
        transfer_(upstream_, store_),
        records_(info.host_allocator) {
    if (can_sleep()) return;
    api().note_fallback(self_, concat("cannot sleep, because ", store_.lack()).c_str());
  }

  ~Layer() { destroy_idle_slabs(); }

  lamina_status_t allocate(const lamina_request_t& request, lamina_stream_t* stream,
                           lamina_block_t& out) {
    Record* record = make_record(kind_of(request));
    const lamina_status_t status = guard([&] { return obtain(request, stream, *record); });
    if (status != LAMINA_OK) {
      recycle(record);
      return status;
    }
    out = record->block;
    out.cookie = record;
    counters_.update([&](auto& figures) { figures.statistics.allocated(out, /*hit=*/false); });
    return LAMINA_OK;
  }

  lamina_status_t free(const lamina_block_t& block, lamina_stream_t* stream) {
    auto* record = static_cast<Record*>(block.cookie);
    counters_.update([&](auto& figures) { figures.statistics.freed(block); });
    if (record->kind == Kind::kSlab) return free_slab(record, stream);
    const Record freed = *record;
    recycle(record);
    if (freed.kind == Kind::kPage) return store_.destroy_page(*freed.slab.page);
    counters_.released(freed.block);
    return upstream_.free(freed.block, stream);
  }

  // A copy that the host asked to keep is idle only once its pages have been freed.
  lamina_status_t trim(uint64_t /*target_bytes*/) {
    lamina_status_t status = destroy_idle_slabs();
    keep_first(status, store_.release_unused_copies());
    return status;
  }

  void query_statistics(uint32_t flags, lamina_statistics_t& out) {
    counters_.update([&](auto& figures) { figures.statistics.query(flags, out); });
  }

  lamina_capability_t query_capability(const char* id) {
    static constexpr lamina_paged_table_t kPaged = {sizeof(kPaged)};
    if (is_capability<lamina_region_table_t>(id)) return control_.capability();
    if (!can_sleep()) return upstream_.query_capability(id);
    if (is_capability<lamina_virtual_memory_table_t>(id)) return store_.virtual_memory();
    if (is_capability<lamina_sharing_table_t>(id)) return store_.sharing();
    if (is_capability<lamina_transfer_table_t>(id)) return transfer_.capability();
    if (is_capability<lamina_paged_table_t>(id)) return {&kPaged, this};
    // Pooled and spilled blocks could not sleep, and an arena beneath never sees a slab.
    for (const std::string_view hidden : {LAMINA_CAPABILITY_POOLS, LAMINA_CAPABILITY_SPILL,
                                          LAMINA_CAPABILITY_HOLD, LAMINA_CAPABILITY_GRACE}) {
      if (hidden == id) return {};
    }
    return upstream_.query_capability(id);
  }

 private:
  enum class Kind : uint8_t { kPage, kSlab, kPassed };

  struct Record {
    Kind kind;
    lamina_block_t block;
    Slab slab;  // of a page, only `page` is set
    Link<Record> link;
  };

  bool can_sleep() const { return store_.lack() == nullptr; }

  Kind kind_of(const lamina_request_t& request) const {
    if (!can_sleep() || request.heap != 0) return Kind::kPassed;
    if (request.flags == LAMINA_REQUEST_PAGE) return Kind::kPage;
    return request.flags == 0 && request.source == nullptr ? Kind::kSlab : Kind::kPassed;
  }

  lamina_status_t obtain(const lamina_request_t& request, lamina_stream_t* stream, Record& record) {
    if (record.kind == Kind::kPage) {
      return store_.create_page(request, record.slab.page, record.block);
    }
    if (record.kind == Kind::kSlab) {
      check(api().collect_frees(self_, LAMINA_HOST_STREAM));
      check(destroy_idle_slabs());
      return store_.create_slab(request, record.slab, record.block);
    }
    const lamina_status_t status = upstream_.allocate(request, stream, record.block);
    if (status == LAMINA_OK) counters_.acquired(record.block);
    return status;
  }

  // An unmap waits for no work, so the slab stays until its stream has passed the free.
  lamina_status_t free_slab(Record* record, lamina_stream_t* stream) {
    const lamina_delayed_free_t delayed{.fence = api().fence_mark(stream),
                                        .size = record->block.span.size,
                                        .complete = slot<&Layer::complete_free>,
                                        .context = this,
                                        .cookie = record};
    return api().delay_free(self_, &delayed);
  }

  lamina_status_t complete_free(void* cookie, lamina_stream_t* /*stream*/) {
    auto* record = static_cast<Record*>(cookie);
    if (const OutsideCapture outside_capture{self_}) return destroy_slab(record);
    const std::lock_guard lock(lock_);
    idle_slabs_.push(record);
    return LAMINA_OK;
  }

  lamina_status_t destroy_slab(Record* record) {
    const lamina_status_t status = store_.destroy_slab(record->slab);
    recycle(record);
    return status;
  }

  lamina_status_t destroy_idle_slabs() {
    const OutsideCapture outside_capture(self_);
    if (!outside_capture) return LAMINA_OK;
    std::unique_lock lock(lock_);
    Slabs idle = std::exchange(idle_slabs_, {});
    lock.unlock();
    lamina_status_t status = LAMINA_OK;
    while (Record* record = idle.oldest()) {
      idle.remove(record);
      keep_first(status, destroy_slab(record));
    }
    return status;
  }

  Record* make_record(Kind kind) {
    const std::lock_guard lock(lock_);
    return records_.make(kind);
  }
  void recycle(Record* record) {
    const std::lock_guard lock(lock_);
    records_.recycle(record);
  }

  using Slabs = List<Record, &Record::link>;

  const lamina_allocator_t* self_;
  Upstream upstream_;
  Counters counters_;
  Store store_;
  Control control_;
  CheckedTransfer transfer_;
  SpinLock lock_;  // guards all that follows
  RecordPool<Record> records_;
  Slabs idle_slabs_;  // freed during a capture
};

constexpr std::array kOptions = {
    lamina_option_help_t{"name", "NAME", "what messages call the region (default: default)"},
};

}  // namespace
}  // namespace lamina::region

LAMINA_PLUGIN_USING(capture_allow, lamina::describe<lamina::region::Layer>(
                                       LAMINA_PLUGIN_LAYER, "region",
                                       "memory that can leave the device while its addresses stay",
                                       lamina::region::kOptions, LAMINA_PLUGIN_BARE_VALUE))
