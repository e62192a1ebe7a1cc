#include "host_streams.hpp"

#include <lamina/plugin.hpp>
#include <list>
#include <thread>

namespace lamina {

// All but `stop` are called with the owner's lock.
class HostStreams::Queue {
 public:
  Queue(HostStreams& owner, uint64_t id) : owner_(owner), id_(id), tasks_(owner.memory_) {}

  uint64_t id() const { return id_; }
  uint64_t queued() const { return queued_; }
  bool has_finished(uint64_t ticket) const { return finished_ >= ticket; }

  void await(std::unique_lock<std::mutex>& lock, uint64_t ticket) {
    owner_.finished_task_.wait(lock, [&] { return has_finished(ticket); });
  }

  void push(Task task) {
    // Started late, so that a stream that only orders allocations costs no thread.
    if (!worker_.joinable()) worker_ = std::thread([this] { work(); });
    tasks_.push_back(std::move(task));
    ++queued_;
    wake_.notify_one();
  }

  // Finishes the queued work first.
  void stop() {
    {
      const std::lock_guard lock(owner_.mutex_);
      stopping_ = true;
      wake_.notify_one();
    }
    if (worker_.joinable()) worker_.join();
  }

 private:
  void work() {
    std::unique_lock lock(owner_.mutex_);
    for (;;) {
      wake_.wait(lock, [&] { return stopping_ || !tasks_.empty(); });
      if (tasks_.empty()) return;
      const Task& task = tasks_.front();
      if (task.awaited) {
        task.awaited->await(lock, task.ticket);
      } else {
        lock.unlock();
        task.call(task.captures.data());
        lock.lock();
      }
      tasks_.pop_front();
      ++finished_;
      owner_.finished_task_.notify_all();
    }
  }

  HostStreams& owner_;
  uint64_t id_;
  std::list<Task, StlAllocator<Task>> tasks_;
  uint64_t queued_ = 0;
  uint64_t finished_ = 0;
  bool stopping_ = false;
  std::condition_variable wake_;
  std::thread worker_;
};

HostStreams::HostStreams(HostMemory memory) : memory_(memory), queues_(memory), by_handle_(memory) {
  make_queue();
}

HostStreams::~HostStreams() {
  for (const auto& [id, queue] : queues_) queue->stop();
}

lamina_capability_t HostStreams::capability() {
  static constexpr lamina_streams_table_t kTable = {
      sizeof(kTable),
      slot<&HostStreams::create_stream>,
      slot<&HostStreams::destroy_stream>,
      slot<&HostStreams::identify_stream>,
      slot<&HostStreams::query_stream>,
      slot<&HostStreams::synchronize_stream>,
      slot<&HostStreams::synchronize_device>,
      slot<&HostStreams::launch_host_function>,
      slot<&HostStreams::create_event>,
      slot<&HostStreams::destroy_event>,
      slot<&HostStreams::record_event>,
      slot<&HostStreams::wait_event>,
      slot<&HostStreams::query_event>,
      slot<&HostStreams::synchronize_event>,
      &never_captured,
      slot<&HostStreams::record_device_event>,
  };
  return {&kTable, this};
}

std::shared_ptr<HostStreams::Queue> HostStreams::make_queue() {
  const std::lock_guard lock(mutex_);
  auto queue = std::allocate_shared<Queue>(StlAllocator<Queue>(memory_), *this, queues_made_);
  const auto by_handle = by_handle_.emplace(queue.get(), queue).first;
  try {
    queues_.emplace(queues_made_, queue);
  } catch (...) {
    by_handle_.erase(by_handle);
    throw;
  }
  ++queues_made_;
  return queue;
}

const std::shared_ptr<HostStreams::Queue>& HostStreams::find(void* stream) {
  if (stream == nullptr) return queues_.begin()->second;
  if (const auto found = by_handle_.find(stream); found != by_handle_.end()) return found->second;
  throw Error(LAMINA_INVALID_ARGUMENT,
              "the handle is no live stream of this CPU driver; pass NULL, or a stream it created");
}

void HostStreams::enqueue(void* stream, Task task) {
  const std::lock_guard lock(mutex_);
  find(stream)->push(std::move(task));
}

lamina_status_t HostStreams::create_stream(void** out_stream) {
  *out_stream = make_queue().get();
  return LAMINA_OK;
}

void HostStreams::destroy_stream(void* stream) {
  if (stream == nullptr) return;
  guard([&] {
    std::unique_lock lock(mutex_);
    const std::shared_ptr<Queue> queue = find(stream);
    queue->await(lock, queue->queued());
    queues_.erase(queue->id());
    by_handle_.erase(stream);
    lock.unlock();
    queue->stop();
  });
}

lamina_status_t HostStreams::identify_stream(void* stream, uint64_t* out_id,
                                             uint32_t* out_per_thread) {
  const std::lock_guard lock(mutex_);
  *out_id = find(stream)->id();
  *out_per_thread = 0;
  return LAMINA_OK;
}

lamina_status_t HostStreams::query_stream(void* stream) {
  const std::lock_guard lock(mutex_);
  const Queue& queue = *find(stream);
  return queue.has_finished(queue.queued()) ? LAMINA_OK : LAMINA_NOT_READY;
}

lamina_status_t HostStreams::synchronize_stream(void* stream) {
  std::unique_lock lock(mutex_);
  const std::shared_ptr<Queue> queue = find(stream);
  queue->await(lock, queue->queued());
  return LAMINA_OK;
}

lamina_status_t HostStreams::synchronize_device() {
  std::unique_lock lock(mutex_);
  // By id, since streams may come and go while the lock is released.
  for (uint64_t next = 0, end = queues_made_; next < end;) {
    const auto found = queues_.lower_bound(next);
    if (found == queues_.end()) break;
    // NOLINTNEXTLINE(performance-unnecessary-copy-initialization): the wait may outlast the entry
    const std::shared_ptr<Queue> queue = found->second;
    queue->await(lock, queue->queued());
    next = queue->id() + 1;
  }
  return LAMINA_OK;
}

lamina_status_t HostStreams::launch_host_function(void* stream, void (*function)(void*),
                                                  void* user) {
  enqueue(stream, task_for([=] { function(user); }));
  return LAMINA_OK;
}

lamina_status_t HostStreams::create_event(void** out_event) {
  auto event = make_owned<Event>(memory_, memory_);
  event->reserve(1);
  *out_event = event.release();
  return LAMINA_OK;
}

void HostStreams::destroy_event(void* event) {
  HostDeleter<Event>{memory_}(static_cast<Event*>(event));
}

lamina_status_t HostStreams::record_event(void* event, void* stream) {
  const std::lock_guard lock(mutex_);
  const std::shared_ptr<Queue>& queue = find(stream);
  static_cast<Event*>(event)->assign(1, {queue, queue->queued()});
  return LAMINA_OK;
}

lamina_status_t HostStreams::record_device_event(void* event) {
  const std::lock_guard lock(mutex_);
  Event points(memory_);
  for (const auto& [id, queue] : queues_) {
    if (!queue->has_finished(queue->queued())) points.push_back({queue, queue->queued()});
  }
  static_cast<Event*>(event)->swap(points);
  return LAMINA_OK;
}

lamina_status_t HostStreams::wait_event(void* event, void* stream) {
  const std::lock_guard lock(mutex_);
  for (const auto& [queue, ticket] : *static_cast<Event*>(event)) {
    if (!queue->has_finished(ticket)) find(stream)->push({.awaited = queue, .ticket = ticket});
  }
  return LAMINA_OK;
}

lamina_status_t HostStreams::query_event(void* event) {
  const std::lock_guard lock(mutex_);
  for (const auto& [queue, ticket] : *static_cast<Event*>(event)) {
    if (!queue->has_finished(ticket)) return LAMINA_NOT_READY;
  }
  return LAMINA_OK;
}

lamina_status_t HostStreams::synchronize_event(void* event) {
  std::unique_lock lock(mutex_);
  // A copy, since it may be recorded again during the wait.
  const Event recorded = *static_cast<Event*>(event);
  for (const auto& [queue, ticket] : recorded) queue->await(lock, ticket);
  return LAMINA_OK;
}

}  // namespace lamina
