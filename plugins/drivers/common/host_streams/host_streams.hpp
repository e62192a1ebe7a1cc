// Streams and events for drivers whose device is the CPU. Each stream is a thread with a queue.
#pragma once

#include <lamina/lamina.h>

#include <array>
#include <condition_variable>
#include <cstring>
#include <lamina/maps.hpp>
#include <memory>
#include <mutex>
#include <type_traits>

namespace lamina {

class HostStreams {
 public:
  explicit HostStreams(HostMemory memory);
  ~HostStreams();

  lamina_capability_t capability();

  // Runs `work`, a small lambda that captures by value, in the order of `stream`: at once for the
  // host stream. Throws if it cannot be queued.
  template <class Work>
  void run(lamina_stream_t* stream, Work work) {
    if (stream == LAMINA_HOST_STREAM) return work();
    enqueue(stream->native, task_for(work));
  }

 private:
  class Queue;

  // Either a call, or a wait until `awaited` has finished `ticket` tasks.
  struct Task {
    void (*call)(const void* captures) = nullptr;
    alignas(void*) std::array<std::byte, 48> captures{};
    std::shared_ptr<Queue> awaited;
    uint64_t ticket = 0;
  };
  struct Point {
    std::shared_ptr<Queue> queue;
    uint64_t ticket = 0;
  };
  // It has passed when all of its points have.
  using Event = Vector<Point>;

  template <class Work>
  static Task task_for(Work work) {
    static_assert(std::is_trivially_copyable_v<Work> && sizeof(Work) <= sizeof(Task::captures));
    Task task;
    std::memcpy(task.captures.data(), &work, sizeof(work));
    task.call = [](const void* captures) { (*static_cast<const Work*>(captures))(); };
    return task;
  }

  void enqueue(void* stream, Task task);
  // The caller holds the lock. Throws for a handle that is not one of these streams.
  const std::shared_ptr<Queue>& find(void* stream);
  std::shared_ptr<Queue> make_queue();

  lamina_status_t create_stream(void** out_stream);
  void destroy_stream(void* stream);
  lamina_status_t identify_stream(void* stream, uint64_t* out_id, uint32_t* out_per_thread);
  lamina_status_t query_stream(void* stream);
  lamina_status_t synchronize_stream(void* stream);
  lamina_status_t synchronize_device();
  lamina_status_t launch_host_function(void* stream, void (*function)(void*), void* user);
  lamina_status_t create_event(void** out_event);
  void destroy_event(void* event);
  lamina_status_t record_event(void* event, void* stream);
  lamina_status_t record_device_event(void* event);
  lamina_status_t wait_event(void* event, void* stream);
  lamina_status_t query_event(void* event);
  lamina_status_t synchronize_event(void* event);

  HostMemory memory_;
  std::mutex mutex_;  // guards every queue and event
  std::condition_variable finished_task_;
  uint64_t queues_made_ = 0;
  OrderedMap<uint64_t, std::shared_ptr<Queue>> queues_;  // by id; the first is the null stream
  HashMap<void*, std::shared_ptr<Queue>> by_handle_;
};

}  // namespace lamina
