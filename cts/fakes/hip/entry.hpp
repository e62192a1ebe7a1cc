// What every HIP call goes through: the lock, counting, injected failures and misuse.
#pragma once

#include <cstdint>
#include <lamina_sim/hip.hpp>
#include <mutex>
#include <string>

namespace lamina::sim {

// Thrown by a call that breaks a rule, before it has any effect.
struct Misuse {
  hipError_t error;
  std::string cause;
};

inline void require(bool condition, const char* cause, hipError_t error = hipErrorInvalidValue) {
  if (!condition) throw Misuse{error, cause};
}

// Aborts, unless a test collects misuse.
void report_misuse(const char* function, const std::string& cause);

std::string describe_range(uint64_t address, uint64_t size);

class Call {
 public:
  explicit Call(const char* function);

  // Why the call must not run, or hipSuccess.
  hipError_t refusal();
  bool was_injected() const { return was_injected_; }
  hipError_t finish(hipError_t result) const;

 private:
  const char* function_;
  std::lock_guard<std::mutex> lock_;
  bool was_injected_ = false;
};

// Runs the body of a HIP function. For an injected failure it runs `on_injected` instead, which
// gets the error and returns the call's result.
template <class Body, class OnInjected>
hipError_t enter(const char* function, Body body, OnInjected on_injected) {
  Call call(function);
  try {
    const hipError_t refusal = call.refusal();
    if (call.was_injected()) return call.finish(on_injected(refusal));
    return call.finish(refusal != hipSuccess ? refusal : body());
  } catch (const Misuse& misuse) {
    report_misuse(function, misuse.cause);
    return call.finish(misuse.error);
  }
}

template <class Body>
hipError_t enter(const char* function, Body body) {
  return enter(function, body, [](hipError_t error) { return error; });
}

// Takes an object off the list of leaks, since its owner did try to release it.
void excuse(const void* handle);

template <class Body>
hipError_t enter_release(const char* function, const void* handle, Body body) {
  return enter(function, body, [handle](hipError_t error) {
    excuse(handle);
    return error;
  });
}

template <class T>
T& output(T* pointer) {
  require(pointer != nullptr, "a pointer argument is NULL");
  return *pointer;
}

inline uint64_t address_of(const void* pointer) { return reinterpret_cast<uintptr_t>(pointer); }
inline void* pointer_to(uint64_t address) { return reinterpret_cast<void*>(address); }

}  // namespace lamina::sim
