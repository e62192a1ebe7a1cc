// Moving a region's pages off the device and back.
#pragma once

#include "host_copies.hpp"
#include "page_table.hpp"

namespace lamina::region {

// One sleep or one wake. The driver takes long over each page, so pages go in batches, and it works
// on one batch while `stream` copies another. The caller has the table and the copies to itself.
class Migration {
 public:
  Migration(PageTable& table, HostCopies& copies, Capability<lamina_transfer_table_t> transfer,
            lamina_stream_t* stream, HostMemory memory)
      : table_(table),
        copies_(copies),
        transfer_(transfer),
        stream_(stream),
        memory_(memory),
        pages_(memory) {}

  // Chooses the pages that leave, and gets host memory for them. A failure loses nothing.
  lamina_status_t prepare_sleep(bool keeps_contents);
  // The device must be idle. After a failure, each page is resident or has been saved.
  lamina_status_t sleep();
  // After a failure, the pages that it took are given back and the copies are as they were.
  lamina_status_t wake();

 private:
  std::span<Page* const> first_batch(std::span<Page* const> pages) const;
  lamina_status_t start_saving(std::span<Page* const> batch) const;
  lamina_status_t take_pages();
  lamina_status_t map_and_restore() const;
  lamina_status_t restore(std::span<Mapping* const> run) const;
  lamina_status_t finish_copies() const;

  PageTable& table_;
  HostCopies& copies_;
  Capability<lamina_transfer_table_t> transfer_;
  lamina_stream_t* stream_;
  HostMemory memory_;
  Vector<Page*> pages_;  // that leave, or that have come back
};

}  // namespace lamina::region
