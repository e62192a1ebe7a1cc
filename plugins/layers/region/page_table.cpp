#include "page_table.hpp"

namespace lamina::region {
namespace {

std::pair<uint64_t, uint64_t> key_of(const lamina_span_t& target) {
  return {target.handle, target.offset + target.size};
}

}  // namespace

PageTable::PageTable(const lamina_create_info_t& info, Counters& counters)
    : upstream_(info),
      memory_(info.host_allocator),
      counters_(counters),
      mapper_(upstream_.capability<lamina_virtual_memory_table_t>()),
      pages_(memory_),
      mappings_(memory_) {}

lamina_status_t PageTable::create(const lamina_request_t& request, Page*& out) {
  Owned<Page> page = make_owned<Page>(memory_, Page{.request = request});
  out = page.get();
  const auto entry = pages_.emplace(span_of(*out).handle, std::move(page)).first;
  const lamina_status_t status = upstream_.allocate(request, LAMINA_HOST_STREAM, out->memory);
  if (status == LAMINA_OK) {
    counters_.acquired(out->memory);
  } else {
    pages_.erase(entry);
  }
  return status;
}

lamina_status_t PageTable::destroy(Page& page) {
  const lamina_status_t status = page.is_resident() ? evict(page) : LAMINA_OK;
  counters_.update(
      [&](Counters::Figures& figures) { figures.sleeping_bytes -= page.request.size; });
  pages_.erase(span_of(page).handle);
  return status;
}

lamina_status_t PageTable::map(const lamina_span_t& target, std::span<const lamina_span_t> pages) {
  // The entries are made first, so that nothing can fail once the pages are mapped.
  Mappings added(memory_);
  Vector<lamina_span_t> theirs(memory_);
  uint64_t offset = 0;
  for (const lamina_span_t& span : pages) {
    const auto found = pages_.find(span.handle);
    if (found == pages_.end()) {
      return fail(LAMINA_INVALID_ARGUMENT, "a region maps only the pages that came through it");
    }
    Page& page = *found->second;
    const lamina_span_t place = slice(target, offset, page.request.size);
    added.emplace(key_of(place), Mapping{place, &page});
    theirs.push_back(page.memory.span);
    offset += place.size;
  }
  if (const auto status = mapper_->map(mapper_.context, &target, theirs.data(),
                                       static_cast<uint32_t>(theirs.size()))) {
    return status;
  }
  mappings_.merge(added);
  for_each_in(target, [](Mapping& mapping) { mapping.page->mappings.push(&mapping); });
  return LAMINA_OK;
}

lamina_status_t PageTable::unmap(const lamina_span_t& target) {
  const auto entry = mappings_.find(key_of(target));
  if (entry == mappings_.end() || entry->second.target.offset != target.offset) {
    return fail(LAMINA_INVALID_ARGUMENT, "the span is not exactly one mapped page");
  }
  if (const auto status = make_absent(entry->second)) return status;
  entry->second.page->mappings.remove(&entry->second);
  mappings_.erase(entry);
  return LAMINA_OK;
}

lamina_status_t PageTable::bring_in(Page& page) {
  lamina_block_t memory{};
  if (const auto status = upstream_.allocate(page.request, LAMINA_HOST_STREAM, memory)) {
    return status;
  }
  page.memory = memory;
  counters_.update([&](Counters::Figures& figures) {
    figures.statistics.acquired(memory);
    figures.sleeping_bytes -= memory.span.size;
  });
  return LAMINA_OK;
}

lamina_status_t PageTable::evict(Page& page) {
  for (Mapping& mapping : page.mappings) {
    if (const auto status = make_absent(mapping)) return status;
  }
  const lamina_block_t memory = std::exchange(page.memory, {});
  counters_.update([&](Counters::Figures& figures) {
    figures.statistics.released(memory);
    figures.sleeping_bytes += memory.span.size;
  });
  return upstream_.free(memory, LAMINA_HOST_STREAM);
}

lamina_status_t PageTable::make_present(std::span<Mapping* const> run) {
  Vector<lamina_span_t> theirs(memory_);
  lamina_span_t target = slice(run.front()->target, 0, 0);
  for (const Mapping* mapping : run) {
    theirs.push_back(mapping->page->memory.span);
    target.size += mapping->target.size;
  }
  if (const auto status = mapper_->map(mapper_.context, &target, theirs.data(),
                                       static_cast<uint32_t>(theirs.size()))) {
    return status;
  }
  for (Mapping* mapping : run) mapping->is_present = true;
  return LAMINA_OK;
}

lamina_status_t PageTable::make_absent(Mapping& mapping) {
  if (!mapping.is_present) return LAMINA_OK;
  if (const auto status = mapper_->unmap(mapper_.context, &mapping.target)) return status;
  mapping.is_present = false;
  return LAMINA_OK;
}

}  // namespace lamina::region
