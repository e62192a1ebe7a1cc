// HIP's calls about itself, its devices and its errors.
#include <cstdio>
#include <utility>

#include "state.hpp"

namespace lamina::sim {
namespace {

struct ErrorText {
  hipError_t error;
  const char* name;
  const char* description;
};

#define LAMINA_ERROR(name, description) \
  ErrorText { name, #name, description }
constexpr std::array kErrorTexts{
    LAMINA_ERROR(hipSuccess, "no error"),
    LAMINA_ERROR(hipErrorInvalidValue, "an argument is invalid"),
    LAMINA_ERROR(hipErrorOutOfMemory, "out of memory"),
    LAMINA_ERROR(hipErrorNotInitialized, "the runtime is not initialised"),
    LAMINA_ERROR(hipErrorDeinitialized, "the runtime has shut down"),
    LAMINA_ERROR(hipErrorNoDevice, "there is no device"),
    LAMINA_ERROR(hipErrorInvalidDevice, "there is no such device"),
    LAMINA_ERROR(hipErrorInvalidContext, "the context is invalid"),
    LAMINA_ERROR(hipErrorInvalidHandle, "a handle is invalid"),
    LAMINA_ERROR(hipErrorIllegalState, "the call is illegal in this state"),
    LAMINA_ERROR(hipErrorNotFound, "not found"),
    LAMINA_ERROR(hipErrorNotReady, "the device has not got that far"),
    LAMINA_ERROR(hipErrorIllegalAddress, "an illegal address was accessed"),
    LAMINA_ERROR(hipErrorPeerAccessAlreadyEnabled, "peer access is already enabled"),
    LAMINA_ERROR(hipErrorContextIsDestroyed, "the stream is destroyed"),
    LAMINA_ERROR(hipErrorHostMemoryAlreadyRegistered, "the memory is already registered"),
    LAMINA_ERROR(hipErrorHostMemoryNotRegistered, "the memory is not registered"),
    LAMINA_ERROR(hipErrorNotSupported, "not supported"),
    LAMINA_ERROR(hipErrorStreamCaptureUnsupported, "not allowed during capture"),
    LAMINA_ERROR(hipErrorStreamCaptureInvalidated, "an earlier error ruined the capture"),
    LAMINA_ERROR(hipErrorStreamCaptureIsolation, "the wait would cross the edge of a capture"),
    LAMINA_ERROR(hipErrorStreamCaptureImplicit, "the null stream would depend on a capture"),
    LAMINA_ERROR(hipErrorCapturedEvent, "the event was recorded in a capture"),
    LAMINA_ERROR(hipErrorUnknown, "unknown error"),
};
#undef LAMINA_ERROR

const ErrorText& text_of(hipError_t error) {
  for (const ErrorText& text : kErrorTexts) {
    if (text.error == error) return text;
  }
  return kErrorTexts.back();
}

hipError_t read_last_error(const char* function, bool clear) {
  const Call call(function);
  if (state().config.devices == 0) return hipErrorNoDevice;
  hipError_t& error = this_thread().last_error;
  return clear ? std::exchange(error, hipSuccess) : error;
}

hipError_t read_version(int* version) {
  output(version) = state().config.version;
  return hipSuccess;
}

// For calls that name a device. Probing for one is no misuse.
template <class Body>
hipError_t enter_for_device(const char* function, int device, Body body) {
  return enter(function, [&] { return is_device(device) ? body() : hipErrorInvalidDevice; });
}

// -1 for an attribute that this version does not have.
int attribute_value(hipDeviceAttribute_t attribute) {
  switch (attribute) {
    case hipDeviceAttributeCanMapHostMemory:
      return 1;
    case hipDeviceAttributeIntegrated:
      return state().config.carve_out_bytes != 0 ? 1 : 0;
    case hipDeviceAttributePageableMemoryAccess:
      return 0;
    case hipDeviceAttributeManagedMemory:
    case hipDeviceAttributeConcurrentManagedAccess:
      return state().config.managed_memory ? 1 : 0;
    case hipDeviceAttributeMemoryPoolsSupported:
      return has_pools() ? 1 : 0;
    case hipDeviceAttributeVirtualMemoryManagementSupported:
      if (state().config.version < 50700000) return -1;
      return has_virtual_memory() ? 1 : 0;
  }
  return -1;
}

}  // namespace

hipError_t hipInit(unsigned flags) {
  return enter(__func__, [&] {
    require(flags == 0, "the flags must be 0");
    return hipSuccess;
  });
}

hipError_t hipRuntimeGetVersion(int* version) {
  return enter(__func__, [&] { return read_version(version); });
}

hipError_t hipDriverGetVersion(int* version) {
  return enter(__func__, [&] { return read_version(version); });
}

hipError_t hipGetLastError() { return read_last_error(__func__, true); }
hipError_t hipExtGetLastError() { return read_last_error(__func__, true); }
hipError_t hipPeekAtLastError() { return read_last_error(__func__, false); }
const char* hipGetErrorName(hipError_t error) { return text_of(error).name; }
const char* hipGetErrorString(hipError_t error) { return text_of(error).description; }

hipError_t hipGetDeviceCount(int* count) {
  if (count != nullptr) *count = 0;
  return enter(__func__, [&] {
    output(count) = static_cast<int>(state().config.devices);
    return hipSuccess;
  });
}

hipError_t hipGetDevice(int* device) {
  return enter(__func__, [&] {
    output(device) = this_thread().device;
    return hipSuccess;
  });
}

hipError_t hipSetDevice(int device) {
  return enter_for_device(__func__, device, [&] {
    this_thread().device = device;
    return hipSuccess;
  });
}

hipError_t hipDeviceGet(int* device, int ordinal) {
  return enter_for_device(__func__, ordinal, [&] {
    output(device) = ordinal;
    return hipSuccess;
  });
}

hipError_t hipDeviceGetName(char* name, int capacity, int device) {
  return enter_for_device(__func__, device, [&] {
    require(name != nullptr && capacity > 0, "there is no room for the name");
    std::snprintf(name, static_cast<size_t>(capacity), "Simulated HIP device %d", device);
    return hipSuccess;
  });
}

hipError_t hipDeviceGetUuid(hipUUID* uuid, int device) {
  return enter_for_device(__func__, device, [&] {
    output(uuid) = {};
    std::snprintf(uuid->bytes, sizeof(uuid->bytes), "sim-%d", device);
    return hipSuccess;
  });
}

hipError_t hipDeviceGetAttribute(int* value, hipDeviceAttribute_t attribute, int device) {
  return enter_for_device(__func__, device, [&] {
    const int found = attribute_value(attribute);
    if (found < 0) return hipErrorInvalidValue;
    output(value) = found;
    return hipSuccess;
  });
}

hipError_t hipDeviceTotalMem(size_t* bytes, int device) {
  return enter_for_device(__func__, device, [&] {
    output(bytes) = state().config.device_bytes;
    return hipSuccess;
  });
}

hipError_t hipMemGetInfo(size_t* free, size_t* total) {
  return enter(__func__, [&] {
    const Config& config = state().config;
    output(total) = config.carve_out_bytes != 0 ? config.carve_out_bytes : config.device_bytes;
    const uint64_t unreported = config.device_bytes - *total;
    output(free) = std::max(free_bytes(current_device()), unreported) - unreported;
    return hipSuccess;
  });
}

}  // namespace lamina::sim
