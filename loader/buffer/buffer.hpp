// The counted handle that hosts hold: a range of some storage, with an element type and a shape.
#pragma once

#include <lamina/lamina.h>

#include <atomic>
#include <lamina/host_memory.hpp>
#include <memory>

#include "buffer/block_storage.hpp"

namespace lamina::loader {

void buffer_retain(lamina_buffer_t* buffer);
void buffer_release(lamina_buffer_t* buffer);

struct BufferReleaser {
  void operator()(lamina_buffer_t* buffer) const { buffer_release(buffer); }
};
using BufferReference = std::unique_ptr<lamina_buffer_t, BufferReleaser>;

// What a buffer and its subspans have in common.
struct Storage {
  lamina_buffer_vtable_t vtable;
  void* state;
  BlockStorage* block;  // NULL if the host supplied the storage
  uint32_t memory_type;
  uint32_t usage;
  uint32_t access;
};

// Returns `size`, with LAMINA_WHOLE_BUFFER resolved. Throws if the range leaves `[0, length)`.
uint64_t checked_range(uint64_t length, uint64_t offset, uint64_t size);

lamina_status_t buffer_allocate(lamina_chain_t* chain, const lamina_request_t* request,
                                lamina_stream_t* stream, const void* initial_data,
                                lamina_buffer_t** out_buffer);
lamina_status_t buffer_import(lamina_chain_t* chain, const lamina_request_t* request,
                              const lamina_external_t* external, void (*release)(void*), void* user,
                              lamina_buffer_t** out_buffer);
lamina_status_t buffer_export(lamina_buffer_t* buffer, uint32_t type,
                              lamina_external_t* out_external);
lamina_status_t buffer_wrap(const lamina_buffer_vtable_t* vtable, void* state,
                            const lamina_request_t* request, lamina_buffer_t** out_buffer);
lamina_status_t buffer_subspan(lamina_buffer_t* buffer, uint64_t offset, uint64_t size,
                               lamina_buffer_t** out_buffer);
lamina_status_t buffer_view(lamina_buffer_t* buffer, lamina_element_type_t element_type,
                            const uint64_t* shape, uint32_t rank, lamina_buffer_t** out_buffer);
void buffer_query(lamina_buffer_t* buffer, lamina_buffer_info_t* out_info);
lamina_status_t buffer_use_on(lamina_buffer_t* buffer, lamina_stream_t* stream);
lamina_status_t buffer_free(lamina_buffer_t* buffer, lamina_stream_t* stream);

}  // namespace lamina::loader

struct lamina_buffer_t {
  lamina_buffer_t(lamina::HostMemory host_memory, uint64_t bytes)
      : memory(*host_memory), size(bytes), shape(&memory) {}
  ~lamina_buffer_t() {
    if (!owner && storage.vtable.destroy != nullptr) storage.vtable.destroy(storage.state);
  }

  lamina_host_allocator_t memory;
  std::atomic<uint32_t> references{1};
  lamina::loader::BufferReference owner;  // of the storage; NULL if that is this buffer
  lamina::loader::Storage storage{};
  uint64_t offset = 0;
  uint64_t size;
  bool is_view = false;
  lamina_element_type_t element_type{LAMINA_ELEMENT_UINT, 8, 1};
  lamina::Vector<uint64_t> shape;
};
