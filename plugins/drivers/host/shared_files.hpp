// Memory that other processes can map. Each exportable block is an in-memory file of its own.
#pragma once

#include <lamina/lamina.h>

#include <lamina/external.hpp>
#include <lamina/host_memory.hpp>
#include <map>
#include <mutex>

namespace lamina::host {

// Members that return no status throw their failures.
class SharedFiles {
 public:
  explicit SharedFiles(HostMemory memory) : files_(memory) {}

  lamina_capability_t capability();

  // Both return the address of the block's first byte.
  void* create(const lamina_request_t& request);
  void* import(const lamina_request_t& request);
  void release(const lamina_block_t& block);

 private:
  struct File {
    Descriptor descriptor;  // none for an import
    uint64_t mapped_size;
  };

  // Maps whole system pages of the file, and keeps `kept` open for as long.
  std::byte* map(int descriptor, uint64_t offset, uint64_t size, uint64_t alignment,
                 Descriptor kept);
  lamina_status_t export_span(const lamina_span_t* span, uint32_t types, lamina_external_t* out);

  std::mutex mutex_;
  // By the address of the mapping.
  std::map<uint64_t, File, std::less<>, StlAllocator<std::pair<const uint64_t, File>>> files_;
};

}  // namespace lamina::host
