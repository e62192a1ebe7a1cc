// Frees that wait for the work of further streams, so that layers see only one (R6).
#pragma once

#include <lamina/lamina.h>

#include <atomic>
#include <lamina/host_memory.hpp>
#include <lamina/plugin.hpp>
#include <mutex>
#include <span>

namespace lamina::loader {

class DelayedFrees {
 public:
  DelayedFrees(const lamina_allocator_t& link, HostMemory memory) : link_(&link), queues_(memory) {}

  bool empty() const { return count_.load(std::memory_order_relaxed) == 0; }

  // Frees `block` on `stream` once the work now on `others` has passed, which may be at once.
  lamina_status_t add(const lamina_block_t& block, lamina_stream_t* stream,
                      std::span<lamina_stream_t* const> others);
  // Frees what has come due, without blocking.
  lamina_status_t poll();
  // Waits for all of them.
  lamina_status_t drain();

 private:
  struct Entry {
    Entry(const lamina_block_t& freed, lamina_stream_t* own, HostMemory memory)
        : block(freed), stream(own), fences(memory) {}

    lamina_block_t block;
    lamina_stream_t* stream;
    Vector<lamina_fence_t> fences;  // it queues behind the last
    Entry* next = nullptr;
  };
  // A stream's fences pass in order, so only the head of its queue is worth asking about.
  struct Queue {
    Entry* head = nullptr;
    Entry* tail = nullptr;
  };

  HostMemory memory() const { return queues_.get_allocator().memory(); }
  // Returns whether so much now hangs on unregistered streams that it is time to wait.
  bool delay(const lamina_block_t& block, lamina_stream_t* stream,
             std::span<lamina_stream_t* const> others);
  void enqueue(Entry* entry);
  Owned<Entry> take_due();

  Upstream link_;
  std::mutex mutex_;
  Vector<Queue> queues_;  // by stream index
  std::atomic<size_t> count_{0};
  uint64_t unwatched_bytes_ = 0;
};

}  // namespace lamina::loader
