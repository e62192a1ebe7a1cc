// Lamina's chains and their peers, behind one pair of functions. Each runs in a process of its own.
#pragma once

#include <functional>
#include <lamina/host.hpp>
#include <optional>
#include <string>
#include <vector>

namespace lamina::bench {

// Watches device 0 from outside, and makes the streams that a contender is given.
class Rig {
 public:
  Rig();

  const Chain& driver() const { return driver_; }
  // The device's own count; on the CPU, which has none, Lamina's.
  uint64_t used_bytes() const;
  // Takes all but `bytes` of the device's free memory.
  void leave_free(uint64_t bytes);

 private:
  Chain driver_;
  Buffer ballast_;
};

struct Allocator {
  void* (*malloc)(size_t size, int device, void* stream);
  void (*free)(void* pointer, size_t size, int device, void* stream);
  std::function<void*()> make_stream;
};

struct Contender {
  std::string name;
  // Throws if it is not present on this machine.
  std::function<Allocator(const Rig&)> start;
};

// Those named in `only`, or all. A name that is no peer's is a stack of Lamina's layers.
std::vector<Contender> contenders(const std::vector<std::string>& only);

// Throws unless all that `only` names ran, or without names, any.
void check_enough_ran(size_t ran, const std::vector<std::string>& only);

// Returns what `measure` gave in a child process, or nothing after printing why not. The parent
// must not have touched the device.
bool run_in_child(const Contender& contender, void* out_result, size_t size,
                  const std::function<void(Rig&, const Allocator&)>& measure);

template <class Result, class Measure>
std::optional<Result> in_child(const Contender& contender, Measure measure) {
  Result result{};
  const bool ran = run_in_child(contender, &result, sizeof(result),
                                [&](Rig& rig, const Allocator& it) { result = measure(rig, it); });
  return ran ? std::optional(result) : std::nullopt;
}

}  // namespace lamina::bench
