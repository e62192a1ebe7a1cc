// A test's hold on the HIP simulator: settings, injected failures, counts, misuse and leaks.
#pragma once

#include <cstdlib>
#include <lamina_sim/control_table.hpp>
#include <lamina_sim/library.hpp>
#include <stdexcept>
#include <string>
#include <vector>

namespace lamina::sim {

// Make one before the test's chains, and one at a time. Counts and leaks start from here.
class Simulator : public Library {
 public:
  static constexpr int kOutOfMemory = 2;
  static constexpr int kUnknownError = 999;
  static constexpr int kHost = -1;
  static constexpr const char* kAnyFunction = "";

  explicit Simulator(const Config& config = {},
                     const char* path = std::getenv("LAMINA_HIP_LIBRARY"))
      : Library(path) {
    if (!has("lamina_sim_control")) {
      throw std::runtime_error("set LAMINA_HIP_LIBRARY to the path of liblamina-hip-sim.so");
    }
    table_ = function<decltype(lamina_sim_control)>("lamina_sim_control")();
    configure(config);
  }
  Simulator(const Simulator&) = delete;
  Simulator& operator=(const Simulator&) = delete;
  // Aborts if collected misuse was never taken.
  ~Simulator() { table_->configure(nullptr); }

  // Also restarts counts and leaks, and cancels failures.
  void configure(const Config& config) const { table_->configure(&config); }

  // Fails the `nth` call from now, counted from 1. The call has no effect, but what it should have
  // released is no leak. As in HIP, a failed hipMemMap shows only in hipMemSetAccess.
  void fail_call(const char* name, uint64_t nth = 1, int error = kUnknownError) const {
    table_->fail_calls(name, nth, 1, error);
  }
  void fail_every_call(const char* name, int error = kUnknownError) const {
    table_->fail_calls(name, 1, UINT64_MAX, error);
  }
  void stop_failing() const { table_->fail_calls(kAnyFunction, 0, 0, 0); }
  // The function that the latest `fail_call` hit, or empty if it has hit none.
  std::string failed_function() const { return table_->failed_function(); }

  uint64_t calls(const char* name = kAnyFunction) const { return table_->calls(name); }
  std::vector<std::string> take_misuse() const { return collect(table_->take_misuse); }
  // Memory, mappings, registrations, streams, events, pools and graphs that are still alive.
  std::vector<std::string> leaks() const { return collect(table_->list_leaks); }
  uint64_t used_bytes(int device = 0) const { return table_->used_bytes(device); }
  uint64_t free_bytes(int device = 0) const { return table_->free_bytes(device); }
  // Whether any call has made something on the device, or waited for it.
  bool has_context(int device) const { return table_->has_context(device); }

 private:
  static std::vector<std::string> collect(void (*list)(TextVisitor, void*)) {
    std::vector<std::string> lines;
    list([](void* user,
            const char* text) { static_cast<std::vector<std::string>*>(user)->emplace_back(text); },
         &lines);
    return lines;
  }

  const ControlTable* table_ = nullptr;
};

}  // namespace lamina::sim
