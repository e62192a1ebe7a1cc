// The faults capability. HIP does not tell a fault's address, but ROCr beneath it does.
#pragma once

#include <lamina/lamina.h>

#include "fault_handlers.hpp"

namespace lamina::hip {

// The start of hsa_amd_event_t.
struct RocrEvent {
  int type;
  uint64_t agent;
  uint64_t address;
};
inline constexpr int kRocrMemoryFault = 0;
inline constexpr int kRocrError = 0x1000;

inline int on_rocr_event(const RocrEvent* event, void* /*user*/) {
  if (event->type == kRocrMemoryFault) FaultHandlers::call(event->address);
  return kRocrError;  // success would keep ROCr from reporting the fault and ending the process
}

inline lamina_status_t watch_faults(void* library, lamina_fault_fn handler) {
  // ROCr cannot take a handler back.
  static const bool registered = [library] {
    void* address = nullptr;
    const lamina_symbol_t symbol = {"hsa_amd_register_system_event_handler", &address, 1};
    using Register = int (*)(decltype(&on_rocr_event), void*);
    return api().library_bind(static_cast<lamina_library_t*>(library), &symbol, 1) == LAMINA_OK &&
           reinterpret_cast<Register>(address)(&on_rocr_event, nullptr) == 0;
  }();
  return registered ? FaultHandlers::add(handler)
                    : fail(LAMINA_UNSUPPORTED, "ROCr was not found beneath HIP");
}

inline lamina_capability_t faults_capability(const lamina_library_t* library) {
  static constexpr lamina_faults_table_t kTable = {sizeof(kTable), &watch_faults};
  return {&kTable, const_cast<lamina_library_t*>(library)};
}

}  // namespace lamina::hip
