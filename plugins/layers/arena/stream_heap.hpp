// One stream's part of a heap, and the table that finds it without a lock.
#pragma once

#include <atomic>
#include <mutex>

#include "accounting.hpp"
#include "range.hpp"

namespace lamina::arena {

class Heap;

// Everything free in here may be used at once in the order of `stream`.
//
// The account's `lock` protects it, its segments and all that is idle in it. A warm call takes no
// other. `slow_path` lets one thread at a time call the driver on this stream's behalf.
struct StreamHeap : Account {
  explicit StreamHeap(Heap& parent) : heap(parent) {}

  lamina_stream_t* stream = nullptr;  // changes only under `slow_path` and the heap's lock too
  lamina_fence_t last_use{};          // behind every use of what is free here
  uint64_t requests = 0;
  Heap& heap;
  uint32_t delayed_frees = 0;
  bool has_foreign_blocks = false;  // some were allocated on another stream than `stream`
  std::mutex slow_path;

  // Under the heap's lock.
  uint64_t requests_when_seen = 0;
  Link<StreamHeap> in_heap;
};

// Any thread may read it at any time. The heap's lock protects changes. A table that has been
// outgrown stays allocated, since a reader may still be in it.
class StreamTable {
 public:
  explicit StreamTable(HostMemory memory) : tables_(memory) {}

  // The answer may be out of date, so check its `stream` under its lock.
  StreamHeap* find(const lamina_stream_t* stream) const {
    const Table* table = current_.load(std::memory_order_acquire);
    const size_t index = index_of(stream);
    if (table == nullptr || index >= table->size()) return nullptr;
    return (*table)[index].load(std::memory_order_acquire);
  }

  // After this, `set` needs no memory.
  void make_room_for(const lamina_stream_t* stream) {
    const size_t old_size = tables_.empty() ? 0 : tables_.back()->size();
    if (index_of(stream) < old_size) return;
    reserve_more(tables_);
    const HostMemory memory = tables_.get_allocator().memory();
    auto table = make_owned<Table>(memory, 2 * index_of(stream) + 16, memory);
    for (size_t index = 0; index < old_size; ++index) {
      (*table)[index] = (*tables_.back())[index].load();
    }
    current_.store(table.get(), std::memory_order_release);
    tables_.push_back(std::move(table));
  }
  void set(const lamina_stream_t* stream, StreamHeap* heap) {
    (*tables_.back())[index_of(stream)].store(heap, std::memory_order_release);
  }

 private:
  using Table = Vector<std::atomic<StreamHeap*>>;

  static size_t index_of(const lamina_stream_t* stream) {
    return stream != LAMINA_HOST_STREAM ? size_t{stream->index} + 1 : 0;
  }

  std::atomic<const Table*> current_{nullptr};
  Vector<Owned<Table>> tables_;
};

}  // namespace lamina::arena
