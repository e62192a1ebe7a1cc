#include "queues.hpp"

#include <atomic>
#include <cerrno>
#include <csignal>
#include <thread>

#include "state.hpp"

namespace lamina::kfd {
namespace {

bool advance(Queue& queue) {
  if (std::atomic_ref(*queue.read_position) >= std::atomic_ref(*queue.write_position)) return false;
  if (queue.due_ns == 0) queue.due_ns = now_ns() + settings().packet_delay_ns;
  if (now_ns() < queue.due_ns) return false;
  if (!(queue.is_aql ? run_aql_packet(queue) : run_sdma_packet(queue))) return false;
  queue.due_ns = 0;
  return true;
}

bool advance_all() {
  const std::lock_guard lock(state().mutex);
  bool advanced = false;
  for (auto& [id, queue] : state().queues) advanced |= advance(queue);
  return advanced;
}

// A doorbell is a plain store to memory, which wakes nobody, so the rings are polled.
[[noreturn]] void run_queues() {
  // The program's signals are for its own threads.
  sigset_t blocked;
  sigfillset(&blocked);
  sigdelset(&blocked, SIGSEGV);
  pthread_sigmask(SIG_BLOCK, &blocked, nullptr);

  constexpr uint64_t kQuickPolls = 1000;
  for (uint64_t idle_polls = 0;;) {
    idle_polls = advance_all() ? 0 : idle_polls + 1;
    if (idle_polls == 0) continue;
    std::this_thread::sleep_for(std::chrono::microseconds(idle_polls < kQuickPolls ? 20 : 1000));
  }
}

}  // namespace

int create_queue(kfd_ioctl_create_queue_args& arguments) {
  const int gpu = gpu_of(arguments.gpu_id);
  uint32_t id = 0;
  while (state().queues.contains(id)) ++id;
  state().queues[id] = {
      .gpu = gpu,
      .is_aql = arguments.queue_type == KFD_IOC_QUEUE_TYPE_COMPUTE_AQL,
      .ring = reinterpret_cast<std::byte*>(arguments.ring_base_address),
      .ring_size = arguments.ring_size,
      .read_position = reinterpret_cast<uint64_t*>(arguments.read_pointer_address),
      .write_position = reinterpret_cast<uint64_t*>(arguments.write_pointer_address)};
  arguments.queue_id = id;
  arguments.doorbell_offset = kDoorbellOffset | id * sizeof(uint64_t);
  static std::once_flag started;
  std::call_once(started, [] { std::thread(run_queues).detach(); });
  return 0;
}

int destroy_queue(uint32_t id) { return state().queues.erase(id) != 0 ? 0 : EINVAL; }

}  // namespace lamina::kfd
