// The faults capability. The host is its own device, so a fault is a SIGSEGV.
#pragma once

#include <lamina/faults.h>

namespace lamina::host {

lamina_capability_t faults_capability();

}  // namespace lamina::host
