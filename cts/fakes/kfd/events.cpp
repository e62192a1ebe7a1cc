#include "events.hpp"

#include <algorithm>
#include <cerrno>
#include <chrono>
#include <span>
#include <vector>

#include "state.hpp"

namespace lamina::kfd {
namespace {

// Events that a GPU can set have a slot in the event page, and their id is the slot's index.
constexpr uint32_t kFirstIdWithoutSlot = 1U << 30;

}  // namespace

Events::Event* Events::find(uint32_t id) {
  const auto found = events_.find(id);
  return found != events_.end() ? &found->second : nullptr;
}

int Events::create(kfd_ioctl_create_event_args& arguments) {
  const bool is_signal = arguments.event_type == KFD_IOC_EVENT_SIGNAL;
  const bool has_slot = is_signal || arguments.event_type == KFD_IOC_EVENT_DEBUG_EVENT;
  uint32_t id = has_slot ? 1 : kFirstIdWithoutSlot;
  for (auto taken = events_.find(id); taken != events_.end() && taken->first == id; ++taken) ++id;
  if (has_slot && id >= KFD_SIGNAL_EVENT_LIMIT) return ENOSPC;
  events_.emplace(id, Event{is_signal, arguments.event_type == KFD_IOC_EVENT_MEMORY,
                            arguments.auto_reset != 0});
  arguments.event_id = id;
  arguments.event_trigger_data = id;
  arguments.event_slot_index = id;
  arguments.event_page_offset = has_slot ? kEventPageOffset : 0;
  return 0;
}

int Events::destroy(uint32_t id) {
  changed_.notify_all();
  return events_.erase(id) != 0 ? 0 : EINVAL;
}

int Events::set(uint32_t id) {
  Event* event = find(id);
  if (event == nullptr) return EINVAL;
  event->signalled = true;
  ++event->age;
  changed_.notify_all();
  return 0;
}

int Events::reset(uint32_t id) {
  Event* event = find(id);
  if (event == nullptr) return EINVAL;
  event->signalled = false;
  return 0;
}

void Events::report_fault(uint32_t gpu_id, uint64_t address) {
  fault_ = {.failure = {.NotPresent = 1}, .va = address & ~(kPageSize - 1), .gpu_id = gpu_id};
  for (const auto& [id, event] : events_) {
    if (event.is_for_faults) set(id);
  }
}

int Events::wait(std::unique_lock<std::mutex>& lock, kfd_ioctl_wait_events_args& arguments) {
  struct Awaited {
    kfd_event_data* data;
    uint64_t age;  // any other ends the wait, even if another waiter has reset the event since
  };
  std::vector<Awaited> awaited;
  for (kfd_event_data& data :
       std::span(reinterpret_cast<kfd_event_data*>(arguments.events_ptr), arguments.num_events)) {
    const Event* event = find(data.event_id);
    if (event == nullptr) return EINVAL;
    const bool has_age = event->is_signal && last_seen_age(data) != 0;
    awaited.push_back({&data, has_age ? last_seen_age(data) : event->age});
  }

  const auto has_fired = [&](const Awaited& one) {
    const Event* event = find(one.data->event_id);
    return event == nullptr || event->signalled || event->age != one.age;
  };
  const bool complete = changed_.wait_for(lock, std::chrono::milliseconds(arguments.timeout), [&] {
    return arguments.wait_for_all != 0 ? std::all_of(awaited.begin(), awaited.end(), has_fired)
                                       : std::any_of(awaited.begin(), awaited.end(), has_fired);
  });
  arguments.wait_result = complete ? KFD_IOC_WAIT_RESULT_COMPLETE : KFD_IOC_WAIT_RESULT_TIMEOUT;
  if (!complete) return 0;

  for (const Awaited& one : awaited) {
    Event* event = find(one.data->event_id);
    if (event == nullptr || !has_fired(one)) continue;
    if (event->is_for_faults) one.data->memory_exception_data = fault_;
    if (event->auto_reset) event->signalled = false;
    if (event->is_signal && last_seen_age(*one.data) != 0) last_seen_age(*one.data) = event->age;
  }
  return 0;
}

}  // namespace lamina::kfd

// For tests, since no kernel runs here that could stray: tells the runtime that the first GPU has
// faulted at `address`.
extern "C" [[gnu::visibility("default")]] void lamina_kfd_report_fault(uint64_t address) {
  using namespace lamina::kfd;
  const std::lock_guard lock(state().mutex);
  state().events.report_fault(kFirstGpuId, address);
}
