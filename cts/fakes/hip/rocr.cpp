// The few calls of ROCr, the runtime beneath HIP, with which a caller can work around HIP's faults.
// Here ROCr's handle of a page is the same as HIP's.
#include <algorithm>

#include "state.hpp"

namespace lamina::sim {

#pragma GCC visibility push(default)
extern "C" {

int hsa_init() {
  return enter(__func__, [] {
    state().keeps_rocr_open = true;
    return hipSuccess;
  });
}

int hsa_amd_vmem_retain_alloc_handle(uint64_t* handle, void* address) {
  return enter(__func__, [&] {
    const Mapping* mapping = find_range(state().mappings, address_of(address));
    require(mapping != nullptr, "the address is not mapped");
    const auto& pages = state().pages.all();
    const auto found = std::find_if(pages.begin(), pages.end(), [&](const auto& entry) {
      return entry.second == mapping->page;
    });
    require(found != pages.end(), "the page has been released");
    output(handle) = found->first;
    ++mapping->page->rocr_references;
    return hipSuccess;
  });
}

int hsa_amd_vmem_handle_release(uint64_t handle) {
  return enter(__func__, [&] {
    int& references = state().pages.get(pointer_to(handle))->rocr_references;
    require(references > 0, "that reference is HIP's, which will release it again");
    --references;
    return hipSuccess;
  });
}

}  // extern "C"
#pragma GCC visibility pop

}  // namespace lamina::sim
