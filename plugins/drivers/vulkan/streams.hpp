// Streams over a device's queues. Each is a timeline semaphore, whose values are its tickets.
//
// A batch that waits for something not yet submitted would stop its whole queue, which other
// streams share. So a host function and all that follows it stay on the host, in the stream's
// backlog, and a queue only ever waits for work that the device already has.
#pragma once

#include <condition_variable>
#include <lamina/host_memory.hpp>
#include <list>
#include <thread>

#include "device.hpp"

namespace lamina::vulkan {

class Streams {
 public:
  using Recorder = void (*)(void* user, void* command_buffer);

  Streams(const Device& device, HostMemory memory);
  ~Streams();

  lamina_capability_t capability();

  // Queues `prelude`, if any, and then what `recorder` records. The host stream waits for them.
  void run(lamina_stream_t* stream, VkCommandBuffer prelude, Recorder recorder, void* user);

  template <class Record>
  void run(lamina_stream_t* stream, Record record) {
    const Recorder recorder = [](void* user, void* commands) {
      (*static_cast<Record*>(user))(static_cast<VkCommandBuffer>(commands));
    };
    run(stream, nullptr, recorder, &record);
  }

 private:
  struct Stream;
  struct Point {
    Stream* stream = nullptr;
    uint64_t ticket = 0;
  };
  // Waits for `after`, calls `function` and runs the commands, each if it is there.
  struct Task {
    Point after;
    void (*function)(void*) = nullptr;
    void* user = nullptr;
    VkCommandBuffer prelude = nullptr;
    VkCommandBuffer commands = nullptr;
  };
  struct Recording {
    VkCommandBuffer commands;
    uint64_t ticket;
  };
  template <class T>
  using List = std::list<T, StlAllocator<T>>;

  // Kept for reuse once destroyed, because other queues may still be waiting for its semaphore.
  struct Stream {
    Stream(const Device& owner, HostMemory memory, VkQueue on);
    ~Stream();

    const Device& device;
    VkQueue queue;
    VkSemaphore timeline = nullptr;
    VkCommandPool pool = nullptr;
    List<Recording> recordings;  // oldest first
    List<Task> backlog;          // the tickets after `submitted`
    uint64_t submitted = 0;
    uint64_t finished = 0;  // as far as is known
    uint64_t id = 0;        // 0 for the driver's own, and for those that await reuse
    std::thread worker;
  };
  using Lock = std::unique_lock<std::mutex>;

  // The caller of each of these holds the lock.
  Stream& find(void* native);
  static Point end_of(Stream& stream);
  static bool is_submitted(Point point);
  void check_healthy() const;
  bool has_passed(Point point);
  void await(Lock& lock, Point point);
  Recording& spare_recording(Stream& stream);
  void submit(Stream& stream, const Task& task);
  void enqueue(Stream& stream, const Task& task);

  void work_off_backlog(Stream& stream);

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
  lamina_status_t wait_event(void* event, void* stream);
  lamina_status_t query_event(void* event);
  lamina_status_t synchronize_event(void* event);

  const Device& device_;
  HostMemory memory_;
  std::mutex mutex_;  // guards every stream and event
  std::condition_variable changed_;
  bool stopping_ = false;
  lamina_status_t backlog_failure_ = LAMINA_OK;
  uint64_t last_id_ = 0;
  List<Stream> streams_;  // the host stream, the null stream, and then those created
};

}  // namespace lamina::vulkan
