// The handlers behind a driver's faults capability. Each plugin has its own set.
#pragma once

#include <lamina/faults.h>

#include <array>
#include <atomic>
#include <lamina/error.hpp>

namespace lamina {

// It takes no lock, because a fault may interrupt any code.
class FaultHandlers {
 public:
  static lamina_status_t add(lamina_fault_fn handler) {
    for (std::atomic<lamina_fault_fn>& slot : handlers) {
      lamina_fault_fn present = nullptr;
      if (slot.compare_exchange_strong(present, handler) || present == handler) return LAMINA_OK;
    }
    return fail(LAMINA_OUT_OF_RANGE, "a driver takes at most ", handlers.size(), " fault handlers");
  }

  static void call(uint64_t address) {
    for (const lamina_fault_fn handler : handlers) {
      if (handler != nullptr) handler(address);
    }
  }

 private:
  static inline constinit std::array<std::atomic<lamina_fault_fn>, 8> handlers{};
};

}  // namespace lamina
