// The storage of a buffer that a chain made: one block, and the streams that use it.
#pragma once

#include <lamina/lamina.h>

#include <lamina/block.hpp>
#include <lamina/host_memory.hpp>
#include <mutex>

#include "buffer/buffer_streams.hpp"
#include "chain/chain.hpp"

namespace lamina::loader {

// Members that return nothing throw their failures.
//
// `mutex_` protects the members that follow it. While there is a mapping, `block_` cannot change.
class BlockStorage {
 public:
  static const lamina_buffer_vtable_t kVtable;

  // `request` is resolved. With initial data, the block is made on the host stream.
  BlockStorage(lamina_chain_t& chain, const lamina_request_t& request, lamina_stream_t* stream,
               const void* initial_data);
  ~BlockStorage();

  // For an import that has succeeded.
  void set_release(void (*release)(void*), void* user);

  lamina_chain_t& chain() const { return *chain_; }
  const lamina_heap_t& heap() const { return chain_->heaps()[heap_]; }
  // 0 unless the block was made exportable.
  uint32_t export_type() const { return export_type_; }
  const Capability<lamina_transfer_table_t>& transfer() const { return transfer_; }
  // Zeroed, and NULL, once freed.
  lamina_block_t block();
  lamina_stream_t* stream();

  void use_on(lamina_stream_t* stream);
  void free(lamina_stream_t* stream);

  // Returns the block, once work that is queued on `stream` may touch it. For the host stream that
  // means waiting for every stream that uses it.
  lamina_block_t ready_for(lamina_stream_t* stream);

 private:
  // Locks nothing in a forked child, where the mutex may never be released.
  std::unique_lock<std::mutex> lock();
  void check_live() const;
  lamina_status_t check_transfer() const;
  void add_user(lamina_stream_t* stream);
  void wait_for_users();
  lamina_status_t give_back();
  void destroy();

  lamina_status_t map(lamina_mapping_t* mapping);
  lamina_status_t unmap(const lamina_mapping_t* mapping);
  lamina_status_t flush(const lamina_mapping_t* mapping, uint64_t offset, uint64_t size);
  lamina_status_t invalidate(const lamina_mapping_t* mapping, uint64_t offset, uint64_t size);
  void end_mapping(const lamina_mapping_t& mapping);
  bool is_staged() const { return block_.host_address == nullptr; }
  bool is_coherent() const { return has_all(block_.memory_type, LAMINA_MEMORY_HOST_COHERENT); }

  ChainReference chain_;  // first, since the rest is freed through its host allocator
  Capability<lamina_transfer_table_t> transfer_;
  uint32_t heap_;
  uint32_t export_type_;
  bool made_idle_;  // on the host stream; `stream_` is then only one of its users
  std::mutex mutex_;
  lamina_block_t block_{};
  StreamReference stream_;
  BufferStreams users_;
  uint32_t mappings_ = 0;
  bool freed_ = false;
  Postponed destruction_;
};

}  // namespace lamina::loader
