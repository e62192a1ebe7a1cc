#include "host_mappings.hpp"

#include <sys/mman.h>

namespace lamina::sim {

void add_host_mapping(Region& range, const Mapping& mapping) {
  if (mmap(pointer_to(mapping.address), mapping.size, PROT_NONE,
           MAP_FIXED | MAP_SHARED | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0) != MAP_FAILED) {
    range.mapped_on_host = true;
    state().host_mappings[mapping.address] = mapping.page->memory;
  }
}

void forget_replaced_host_mappings(const Memory& memory) {
  // MADV_FREE refuses a shared mapping.
  std::erase_if(state().host_mappings, [&](const auto& entry) {
    return entry.second.get() == &memory &&
           madvise(pointer_to(entry.first), kGranularity, MADV_FREE) == 0;
  });
}

void remove_host_mappings(Region& range) {
  if (!range.mapped_on_host) return;
  auto& all = state().host_mappings;
  all.erase(all.lower_bound(range.address), all.lower_bound(range.address + range.size));
  munmap(pointer_to(range.address), range.size);
}

}  // namespace lamina::sim
