#include "store.hpp"

#include "migration.hpp"

namespace lamina::region {

Store::Store(const lamina_create_info_t& info, Counters& counters)
    : self_(info.self),
      upstream_(info),
      memory_(info.host_allocator),
      name_(Options(info).text("name").value_or("default"), memory_),
      mapper_(upstream_.capability<lamina_virtual_memory_table_t>()),
      transfer_(upstream_.capability<lamina_transfer_table_t>()),
      sharing_(upstream_.capability<lamina_sharing_table_t>()),
      region_beneath_(upstream_.capability<lamina_region_table_t>()),
      table_(info, counters),
      copies_(info, counters),
      lack_(find_lack()) {}

Store::~Store() {
  copies_.release();
  if (!table_.pages().empty()) api().device_wait(self_);
  for (const auto& [handle, page] : table_.pages()) {
    if (page->is_resident()) table_.evict(*page);
  }
}

const char* Store::find_lack() {
  check(upstream_.query_heap(0, heap_));
  if (!mapper_ || mapper_->query_pages(mapper_.context, 0, &pages_) != LAMINA_OK) {
    return "there is no virtual memory beneath it";
  }
  return transfer_ && copies_.has_heap() ? nullptr : "nothing beneath it can copy to pinned memory";
}

lamina_request_t Store::page_request(uint64_t size) const {
  return {.size = align_up(size, pages_.granularity),
          .alignment = std::max<uint64_t>(heap_.min_alignment, 1),
          .memory_type = heap_.memory_type,
          .usage = heap_.allowed_usage & LAMINA_USAGE_DEFAULT,
          .access = LAMINA_ACCESS_ALL,
          .flags = LAMINA_REQUEST_PAGE,
          .source = pages_.source};
}

lamina_status_t Store::refuse_sleeping() const {
  return fail(LAMINA_FAILED_PRECONDITION, "region '", name(), "' is asleep; wake it first");
}

lamina_status_t Store::create_page(const lamina_request_t& request, Page*& out,
                                   lamina_block_t& block) {
  const std::lock_guard lock(mutex_);
  if (is_asleep_) return refuse_sleeping();
  if (const auto status = table_.create(request, out)) return status;
  block = out->memory;
  block.span = PageTable::span_of(*out);
  return LAMINA_OK;
}

lamina_status_t Store::destroy_page(Page& page) {
  const std::lock_guard lock(mutex_);
  return discard(page);
}

lamina_status_t Store::discard(Page& page) {
  if (!page.mappings.empty()) {
    return fail(LAMINA_FAILED_PRECONDITION, "a page was freed while it is mapped; unmap it first");
  }
  HostCopies::forget(page);
  return table_.destroy(page);
}

// One page of the whole size suits a driver that cannot mix sizes, and costs the fewest calls.
lamina_status_t Store::create_slab(const lamina_request_t& request, Slab& out,
                                   lamina_block_t& block) {
  const lamina_request_t whole = page_request(request.size);
  lamina_block_t page{};
  if (const auto status = create_page(whole, out.page, page)) return status;
  const uint64_t padding = excess(request.alignment, pages_.granularity);
  lamina_status_t status = reserve(0, whole.size + padding, &out.range);
  if (status == LAMINA_OK) {
    const uint64_t offset = align_up(position(out.range), request.alignment) - position(out.range);
    const lamina_span_t target = slice(out.range.span, offset, whole.size);
    block = slice(out.range, offset, request.size);
    status = guard([&] { return map(&target, &page.span, 1); });
    if (status != LAMINA_OK) release(&out.range.span);
  }
  if (status != LAMINA_OK) destroy_page(*out.page);
  return status;
}

lamina_status_t Store::destroy_slab(const Slab& slab) {
  const std::lock_guard lock(mutex_);
  const lamina_span_t target = slab.page->mappings.oldest()->target;
  if (const auto status = table_.unmap(target)) return status;
  lamina_status_t status = discard(*slab.page);
  keep_first(status, release(&slab.range.span));
  return status;
}

lamina_status_t Store::sleep(bool keeps_contents, lamina_stream_t* stream) {
  const std::lock_guard lock(mutex_);
  if (is_asleep_) return LAMINA_OK;
  Migration migration(table_, copies_, transfer_, stream, memory_);
  const lamina_status_t status = migration.prepare_sleep(keeps_contents);
  if (status == LAMINA_OUT_OF_MEMORY) {
    return fail(status, "the host has no room for the contents of region '", name(),
                "', which stays awake; free host memory, or sleep without keeping the contents");
  }
  if (status != LAMINA_OK) return status;
  if (const auto failed = api().device_wait(self_)) return failed;
  is_asleep_ = true;
  return migration.sleep();
}

lamina_status_t Store::wake(lamina_stream_t* stream) {
  const std::lock_guard lock(mutex_);
  if (!is_asleep_) return LAMINA_OK;
  const lamina_status_t status = Migration(table_, copies_, transfer_, stream, memory_).wake();
  is_asleep_ = status != LAMINA_OK;
  return status;
}

lamina_status_t Store::release_copies() {
  const std::lock_guard lock(mutex_);
  return is_asleep_ ? LAMINA_OK : copies_.release();
}

lamina_status_t Store::release_unused_copies() {
  const std::lock_guard lock(mutex_);
  return copies_.release_unused();
}

lamina_status_t Store::check_awake(const lamina_span_t* span) {
  if (is_asleep_) [[unlikely]] {
    if (span == nullptr) return refuse_sleeping();
    const std::lock_guard lock(mutex_);
    bool sleeps = false;
    table_.for_each_in(*span, [&](const Mapping& mapping) {
      sleeps = sleeps || (is_asleep_ && !mapping.page->is_exported);
    });
    if (sleeps) return refuse_sleeping();
  }
  return region_beneath_ ? region_beneath_->check_awake(region_beneath_.context, span) : LAMINA_OK;
}

lamina_capability_t Store::virtual_memory() {
  static constexpr lamina_virtual_memory_table_t kTable = {
      sizeof(kTable),        slot<&Store::query_pages>, slot<&Store::reserve>,
      slot<&Store::release>, slot<&Store::map>,         slot<&Store::unmap>};
  return {&kTable, this};
}

lamina_status_t Store::query_pages(uint32_t heap, lamina_pages_t* out) {
  if (heap != 0) return fail(LAMINA_UNSUPPORTED, "a region has pages only of the first heap");
  *out = pages_;
  return LAMINA_OK;
}

lamina_status_t Store::reserve(uint32_t heap, uint64_t size, lamina_block_t* out) {
  return mapper_->reserve(mapper_.context, heap, size, out);
}

lamina_status_t Store::release(const lamina_span_t* range) {
  return mapper_->release(mapper_.context, range);
}

lamina_status_t Store::map(const lamina_span_t* target, const lamina_span_t* pages,
                           uint32_t count) {
  const std::lock_guard lock(mutex_);
  return is_asleep_ ? refuse_sleeping() : table_.map(*target, {pages, count});
}

lamina_status_t Store::unmap(const lamina_span_t* target) {
  const std::lock_guard lock(mutex_);
  return table_.unmap(*target);
}

lamina_capability_t Store::sharing() {
  static constexpr lamina_sharing_table_t kTable = {sizeof(kTable), slot<&Store::export_span>};
  return {sharing_ ? &kTable : nullptr, this};
}

// An importer would keep the old page alive, and no longer see the same bytes after a wake.
lamina_status_t Store::export_span(const lamina_span_t* span, uint32_t types,
                                   lamina_external_t* out) {
  if (const auto status = check_awake(span)) return status;
  const std::lock_guard lock(mutex_);
  if (const auto status = sharing_->export_span(sharing_.context, span, types, out)) return status;
  table_.for_each_in(slice(*span, 0, out->size),
                     [](const Mapping& mapping) { mapping.page->is_exported = true; });
  return LAMINA_OK;
}

}  // namespace lamina::region
