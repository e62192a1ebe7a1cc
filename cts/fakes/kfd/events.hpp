// The events by which a GPU wakes a waiting thread. Calls return 0 or an errno value.
#pragma once

#include <condition_variable>
#include <map>
#include <mutex>

#include "abi.hpp"

namespace lamina::kfd {

class Events {
 public:
  int create(kfd_ioctl_create_event_args& arguments);
  int destroy(uint32_t id);
  int set(uint32_t id);
  int reset(uint32_t id);
  // Sets the events that await a memory fault.
  void report_fault(uint32_t gpu_id, uint64_t address);
  // Releases the stand-in's lock while it waits.
  int wait(std::unique_lock<std::mutex>& lock, kfd_ioctl_wait_events_args& arguments);

 private:
  struct Event {
    bool is_signal;
    bool is_for_faults;
    bool auto_reset;
    bool signalled = false;
    uint64_t age = 1;  // grows each time that it is set
  };

  Event* find(uint32_t id);

  std::map<uint32_t, Event> events_;
  kfd_hsa_memory_exception_data fault_{};
  std::condition_variable changed_;
};

}  // namespace lamina::kfd
