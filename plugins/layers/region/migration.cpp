#include "migration.hpp"

namespace lamina::region {
namespace {

// The first batch's copy and the last batch's driver calls overlap with nothing, so this is small.
constexpr uint64_t kBatchBytes = 128 * kMiB;

bool continues(const Mapping& last, const Mapping& next) {
  return last.is_present == next.is_present && last.target.handle == next.target.handle &&
         last.target.offset + last.target.size == next.target.offset;
}

}  // namespace

lamina_status_t Migration::prepare_sleep(bool keeps_contents) {
  Vector<Page*> to_save(memory_);
  for (const auto& [handle, page] : table_.pages()) {
    if (page->is_exported) continue;
    pages_.push_back(page.get());
    if (keeps_contents && !page->mappings.empty()) to_save.push_back(page.get());
  }
  return copies_.provide(to_save);
}

lamina_status_t Migration::sleep() {
  std::span<Page* const> rest = pages_;
  std::span<Page* const> copied;
  while (!rest.empty() || !copied.empty()) {
    const std::span<Page* const> batch = first_batch(rest);
    lamina_status_t status = start_saving(batch);
    for (Page* page : copied) {
      page->is_saved = page->chunk != nullptr;
      keep_first(status, table_.evict(*page));
    }
    keep_first(status, finish_copies());
    if (status != LAMINA_OK) return status;
    copied = batch;
    rest = rest.subspan(batch.size());
  }
  return LAMINA_OK;
}

std::span<Page* const> Migration::first_batch(std::span<Page* const> pages) const {
  size_t count = 0;
  for (uint64_t bytes = 0; count < pages.size() && bytes < kBatchBytes; ++count) {
    bytes += pages[count]->request.size;
  }
  return pages.first(count);
}

lamina_status_t Migration::start_saving(std::span<Page* const> batch) const {
  for (const Page* page : batch) {
    if (page->chunk == nullptr) continue;
    const lamina_span_t& source = page->mappings.oldest()->target;
    if (const auto status = transfer_->copy(transfer_.context, &source, &page->copy, stream_)) {
      return status;
    }
  }
  return LAMINA_OK;
}

lamina_status_t Migration::wake() {
  lamina_status_t status = guard([&] {
    const lamina_status_t taken = take_pages();
    return taken == LAMINA_OK ? map_and_restore() : taken;
  });
  keep_first(status, finish_copies());
  if (status != LAMINA_OK) {
    for (Page* page : pages_) table_.evict(*page);
    return status;
  }
  for (const auto& [handle, page] : table_.pages()) page->is_saved = false;
  return LAMINA_OK;
}

// Before anything is copied, so that running out costs little time.
lamina_status_t Migration::take_pages() {
  pages_.reserve(table_.pages().size());
  for (const auto& [handle, page] : table_.pages()) {
    if (page->is_resident()) continue;
    if (const auto status = table_.bring_in(*page)) return status;
    pages_.push_back(page.get());
  }
  return LAMINA_OK;
}

// Neighbours are mapped in one call, which saves the driver setting access on each. A run is cut
// short only so that its contents can be copied while the next is mapped.
lamina_status_t Migration::map_and_restore() const {
  Vector<Mapping*> run(memory_);
  uint64_t saved_bytes = 0;
  for (auto& [key, mapping] : table_.mappings()) {
    if (!run.empty() && (saved_bytes >= kBatchBytes || !continues(*run.back(), mapping))) {
      if (const auto status = restore(run)) return status;
      run.clear();
      saved_bytes = 0;
    }
    run.push_back(&mapping);
    if (mapping.page->is_saved) saved_bytes += mapping.target.size;
  }
  return run.empty() ? LAMINA_OK : restore(run);
}

lamina_status_t Migration::restore(std::span<Mapping* const> run) const {
  if (!run.front()->is_present) {
    if (const auto status = table_.make_present(run)) return status;
  }
  for (const Mapping* mapping : run) {
    const Page& page = *mapping->page;
    if (!page.is_saved || mapping != page.mappings.oldest()) continue;
    if (const auto status =
            transfer_->copy(transfer_.context, &page.copy, &mapping->target, stream_)) {
      return status;
    }
  }
  return LAMINA_OK;
}

lamina_status_t Migration::finish_copies() const {
  return api().fence_wait(api().fence_mark(stream_));
}

}  // namespace lamina::region
