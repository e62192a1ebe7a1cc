#include "streams.hpp"

#include <lamina/plugin.hpp>

namespace lamina::vulkan {
namespace {

// The first queue is left to the host stream, where there is another.
uint32_t queue_for(const Device& device, size_t stream) {
  if (stream == 0 || device.queue_count == 1) return 0;
  return static_cast<uint32_t>(1 + (stream - 1) % (device.queue_count - 1));
}

// Mesa's queue thread still touches a batch's semaphores after signalling them, so they may be
// destroyed only once a later batch has passed. vkQueueWaitIdle would lock other chains out.
void flush_queue(const Device& device, VkQueue queue) {
  const VkFenceCreateInfo info{VK_STRUCTURE_TYPE_FENCE_CREATE_INFO};
  VkFence fence = nullptr;
  if (device.vk.CreateFence(device.handle, &info, nullptr, &fence) != VK_SUCCESS) return;
  std::unique_lock lock(mutex_of(queue));
  const VkResult submitted = device.vk.QueueSubmit(queue, 0, nullptr, fence);
  lock.unlock();
  if (submitted == VK_SUCCESS)
    device.vk.WaitForFences(device.handle, 1, &fence, VK_TRUE, UINT64_MAX);
  device.vk.DestroyFence(device.handle, fence, nullptr);
}

}  // namespace

Streams::Stream::Stream(const Device& owner, HostMemory memory, VkQueue on)
    : device(owner), queue(on), recordings(memory), backlog(memory) {
  const VkSemaphoreTypeCreateInfo type{VK_STRUCTURE_TYPE_SEMAPHORE_TYPE_CREATE_INFO, nullptr,
                                       VK_SEMAPHORE_TYPE_TIMELINE};
  const VkSemaphoreCreateInfo info{VK_STRUCTURE_TYPE_SEMAPHORE_CREATE_INFO, &type};
  require(device.vk.CreateSemaphore(device.handle, &info, nullptr, &timeline), "vkCreateSemaphore");
}

Streams::Stream::~Stream() {
  device.vk.DestroyCommandPool(device.handle, pool, nullptr);
  device.vk.DestroySemaphore(device.handle, timeline, nullptr);
}

Streams::Streams(const Device& device, HostMemory memory)
    : device_(device), memory_(memory), streams_(memory) {
  for (const size_t index : {0, 1}) {
    streams_.emplace_back(device, memory, device.queue(queue_for(device, index)));
  }
}

Streams::~Streams() {
  guard([&] { return synchronize_device(); });
  {
    const Lock lock(mutex_);
    stopping_ = true;
  }
  changed_.notify_all();
  for (Stream& stream : streams_) {
    if (stream.worker.joinable()) stream.worker.join();
    if (stream.submitted != 0) flush_queue(device_, stream.queue);
  }
}

lamina_capability_t Streams::capability() {
  static constexpr lamina_streams_table_t kTable = {
      .struct_size = sizeof(kTable),
      .create_stream = slot<&Streams::create_stream>,
      .destroy_stream = slot<&Streams::destroy_stream>,
      .identify_stream = slot<&Streams::identify_stream>,
      .query_stream = slot<&Streams::query_stream>,
      .synchronize_stream = slot<&Streams::synchronize_stream>,
      .synchronize_device = slot<&Streams::synchronize_device>,
      .launch_host_function = slot<&Streams::launch_host_function>,
      .create_event = slot<&Streams::create_event>,
      .destroy_event = slot<&Streams::destroy_event>,
      .record_event = slot<&Streams::record_event>,
      .wait_event = slot<&Streams::wait_event>,
      .query_event = slot<&Streams::query_event>,
      .synchronize_event = slot<&Streams::synchronize_event>,
      .query_capture = &never_captured,
  };
  return {&kTable, this};
}

Streams::Stream& Streams::find(void* native) {
  if (native == nullptr) return *std::next(streams_.begin());
  for (Stream& stream : streams_) {
    if (&stream == native && stream.id != 0) return stream;
  }
  throw Error(LAMINA_INVALID_ARGUMENT,
              "the handle is no live stream of this Vulkan driver; pass NULL or a stream that it "
              "created, and name your own queues in its options");
}

Streams::Point Streams::end_of(Stream& stream) {
  return {&stream, stream.submitted + stream.backlog.size()};
}

bool Streams::is_submitted(Point point) {
  return point.stream == nullptr || point.stream->submitted >= point.ticket;
}

void Streams::check_healthy() const {
  if (backlog_failure_ == LAMINA_OK) return;
  throw Error(LAMINA_DEVICE_ERROR, "work that had waited on the host could not be submitted (",
              api().status_name(backlog_failure_), "); release this chain and make a new one");
}

bool Streams::has_passed(Point point) {
  if (point.stream == nullptr || point.stream->finished >= point.ticket) return true;
  check_healthy();
  if (!is_submitted(point)) return false;
  Stream& stream = *point.stream;
  uint64_t value = 0;
  require(device_.vk.GetSemaphoreCounterValue(device_.handle, stream.timeline, &value),
          "vkGetSemaphoreCounterValue");
  stream.finished = value;
  return value >= point.ticket;
}

void Streams::await(Lock& lock, Point point) {
  changed_.wait(lock, [&] { return is_submitted(point); });
  if (point.stream == nullptr || point.stream->finished >= point.ticket) return;
  check_healthy();
  const VkSemaphoreWaitInfo info{.sType = VK_STRUCTURE_TYPE_SEMAPHORE_WAIT_INFO,
                                 .semaphoreCount = 1,
                                 .pSemaphores = &point.stream->timeline,
                                 .pValues = &point.ticket};
  lock.unlock();
  const VkResult result = device_.vk.WaitSemaphores(device_.handle, &info, UINT64_MAX);
  lock.lock();
  require(result, "vkWaitSemaphores");
  point.stream->finished = std::max(point.stream->finished, point.ticket);
}

// Leaves it first in the list, where it counts as spare until it is given a ticket.
Streams::Recording& Streams::spare_recording(Stream& stream) {
  List<Recording>& recordings = stream.recordings;
  if (recordings.empty() || !has_passed({&stream, recordings.front().ticket})) {
    recordings.push_front({});
  }
  Recording& spare = recordings.front();
  if (spare.commands != nullptr) return spare;
  if (stream.pool == nullptr) {
    const VkCommandPoolCreateInfo info{VK_STRUCTURE_TYPE_COMMAND_POOL_CREATE_INFO, nullptr,
                                       VK_COMMAND_POOL_CREATE_RESET_COMMAND_BUFFER_BIT,
                                       device_.queue_family};
    VkCommandPool pool = nullptr;
    require(device_.vk.CreateCommandPool(device_.handle, &info, nullptr, &pool),
            "vkCreateCommandPool");
    stream.pool = pool;
  }
  const VkCommandBufferAllocateInfo info{VK_STRUCTURE_TYPE_COMMAND_BUFFER_ALLOCATE_INFO, nullptr,
                                         stream.pool, VK_COMMAND_BUFFER_LEVEL_PRIMARY, 1};
  require(device_.vk.AllocateCommandBuffers(device_.handle, &info, &spare.commands),
          "vkAllocateCommandBuffers");
  return spare;
}

// A queue alone orders no memory access, so each batch waits for its stream's last one.
void Streams::submit(Stream& stream, const Task& task) {
  check_healthy();
  const Stream* other = task.after.stream;
  const uint32_t wait_count = other != nullptr ? 2 : 1;
  const std::array semaphores = {stream.timeline, other != nullptr ? other->timeline : nullptr};
  const std::array values = {stream.submitted, task.after.ticket};
  constexpr std::array<VkPipelineStageFlags, 2> kStages = {VK_PIPELINE_STAGE_ALL_COMMANDS_BIT,
                                                           VK_PIPELINE_STAGE_ALL_COMMANDS_BIT};
  const uint64_t ticket = stream.submitted + 1;
  const VkTimelineSemaphoreSubmitInfo timeline{
      .sType = VK_STRUCTURE_TYPE_TIMELINE_SEMAPHORE_SUBMIT_INFO,
      .waitSemaphoreValueCount = wait_count,
      .pWaitSemaphoreValues = values.data(),
      .signalSemaphoreValueCount = 1,
      .pSignalSemaphoreValues = &ticket};
  std::array<VkCommandBuffer, 2> commands{};
  uint32_t command_count = 0;
  for (VkCommandBuffer part : {task.prelude, task.commands}) {
    if (part != nullptr) commands[command_count++] = part;
  }
  const VkSubmitInfo batch{.sType = VK_STRUCTURE_TYPE_SUBMIT_INFO,
                           .pNext = &timeline,
                           .waitSemaphoreCount = wait_count,
                           .pWaitSemaphores = semaphores.data(),
                           .pWaitDstStageMask = kStages.data(),
                           .commandBufferCount = command_count,
                           .pCommandBuffers = commands.data(),
                           .signalSemaphoreCount = 1,
                           .pSignalSemaphores = &stream.timeline};
  const std::lock_guard queue_lock(mutex_of(stream.queue));
  require(device_.vk.QueueSubmit(stream.queue, 1, &batch, nullptr), "vkQueueSubmit");
}

void Streams::enqueue(Stream& stream, const Task& task) {
  if (stream.backlog.empty() && task.function == nullptr && is_submitted(task.after)) {
    submit(stream, task);
    ++stream.submitted;
    return;
  }
  check_healthy();
  if (!stream.worker.joinable()) {
    stream.worker = std::thread([this, &stream] { work_off_backlog(stream); });
  }
  stream.backlog.push_back(task);
  changed_.notify_all();
}

void Streams::work_off_backlog(Stream& stream) {
  Lock lock(mutex_);
  for (;;) {
    changed_.wait(lock, [&] {
      return stream.backlog.empty() ? stopping_ : is_submitted(stream.backlog.front().after);
    });
    if (stream.backlog.empty()) return;
    const Task& task = stream.backlog.front();
    if (task.function != nullptr) {
      // It runs even after a failure, since its owner may be waiting for it.
      const lamina_status_t waited = guard([&] { await(lock, {&stream, stream.submitted}); });
      keep_first(backlog_failure_, waited);
      lock.unlock();
      task.function(task.user);
      lock.lock();
    }
    keep_first(backlog_failure_, guard([&] { submit(stream, task); }));
    stream.backlog.pop_front();
    ++stream.submitted;
    changed_.notify_all();
  }
}

void Streams::run(lamina_stream_t* stream, VkCommandBuffer prelude, Recorder recorder, void* user) {
  Lock lock(mutex_);
  Stream& target = stream == LAMINA_HOST_STREAM ? streams_.front() : find(stream->native);
  Recording& recording = spare_recording(target);
  const VkCommandBufferBeginInfo begin{VK_STRUCTURE_TYPE_COMMAND_BUFFER_BEGIN_INFO, nullptr,
                                       VK_COMMAND_BUFFER_USAGE_ONE_TIME_SUBMIT_BIT};
  require(device_.vk.BeginCommandBuffer(recording.commands, &begin), "vkBeginCommandBuffer");
  if (recorder != nullptr) recorder(user, recording.commands);
  // Waiting for a semaphore does not by itself show the device's writes to the host.
  const VkMemoryBarrier to_host{VK_STRUCTURE_TYPE_MEMORY_BARRIER, nullptr,
                                VK_ACCESS_MEMORY_WRITE_BIT,
                                VK_ACCESS_HOST_READ_BIT | VK_ACCESS_HOST_WRITE_BIT};
  device_.vk.CmdPipelineBarrier(recording.commands, VK_PIPELINE_STAGE_ALL_COMMANDS_BIT,
                                VK_PIPELINE_STAGE_HOST_BIT, 0, 1, &to_host, 0, nullptr, 0, nullptr);
  require(device_.vk.EndCommandBuffer(recording.commands), "vkEndCommandBuffer");

  enqueue(target, {.prelude = prelude, .commands = recording.commands});
  recording.ticket = end_of(target).ticket;
  target.recordings.splice(target.recordings.end(), target.recordings, target.recordings.begin());
  if (stream == LAMINA_HOST_STREAM) await(lock, end_of(target));
}

lamina_status_t Streams::create_stream(void** out_stream) {
  const Lock lock(mutex_);
  auto spare = std::find_if(std::next(streams_.begin(), 2), streams_.end(),
                            [](const Stream& stream) { return stream.id == 0; });
  if (spare == streams_.end()) {
    spare = streams_.emplace(spare, device_, memory_,
                             device_.queue(queue_for(device_, streams_.size())));
  }
  spare->id = ++last_id_;
  *out_stream = &*spare;
  return LAMINA_OK;
}

void Streams::destroy_stream(void* stream) {
  const Lock lock(mutex_);
  guard([&] { find(stream).id = 0; });
}

lamina_status_t Streams::identify_stream(void* stream, uint64_t* out_id, uint32_t* out_per_thread) {
  const Lock lock(mutex_);
  *out_id = find(stream).id;
  *out_per_thread = 0;
  return LAMINA_OK;
}

lamina_status_t Streams::query_stream(void* stream) {
  const Lock lock(mutex_);
  return has_passed(end_of(find(stream))) ? LAMINA_OK : LAMINA_NOT_READY;
}

lamina_status_t Streams::synchronize_stream(void* stream) {
  Lock lock(mutex_);
  await(lock, end_of(find(stream)));
  return LAMINA_OK;
}

lamina_status_t Streams::synchronize_device() {
  Lock lock(mutex_);
  for (Stream& stream : streams_) await(lock, end_of(stream));
  return LAMINA_OK;
}

lamina_status_t Streams::launch_host_function(void* stream, void (*function)(void*), void* user) {
  const Lock lock(mutex_);
  enqueue(find(stream), {.function = function, .user = user});
  return LAMINA_OK;
}

lamina_status_t Streams::create_event(void** out_event) {
  *out_event = make_owned<Point>(memory_).release();
  return LAMINA_OK;
}

void Streams::destroy_event(void* event) {
  HostDeleter<Point>{memory_}(static_cast<Point*>(event));
}

lamina_status_t Streams::record_event(void* event, void* stream) {
  const Lock lock(mutex_);
  *static_cast<Point*>(event) = end_of(find(stream));
  return LAMINA_OK;
}

lamina_status_t Streams::wait_event(void* event, void* stream) {
  const Lock lock(mutex_);
  const Point recorded = *static_cast<Point*>(event);
  Stream& waiter = find(stream);
  if (recorded.stream != &waiter && !has_passed(recorded)) enqueue(waiter, {.after = recorded});
  return LAMINA_OK;
}

lamina_status_t Streams::query_event(void* event) {
  const Lock lock(mutex_);
  return has_passed(*static_cast<Point*>(event)) ? LAMINA_OK : LAMINA_NOT_READY;
}

lamina_status_t Streams::synchronize_event(void* event) {
  Lock lock(mutex_);
  await(lock, *static_cast<Point*>(event));
  return LAMINA_OK;
}

}  // namespace lamina::vulkan
