// The allocator's bookkeeping on the simulator, with the test in PyTorch's place.
#pragma once

#include <gmock/gmock.h>

#include <lamina_sim/native.hpp>

#include "device.hpp"

namespace lamina::pytorch {

using testing::HasSubstr;
using testing::StartsWith;
using testing::ThrowsMessage;

inline constexpr MempoolId_t kPool{0, 1};
inline constexpr const char* kPages = "hip+limit+arena:mode=pages";

inline StreamHandle captured_stream = nullptr;

class Adapter : public testing::TestWithParam<const char*> {
 protected:
  static void SetUpTestSuite() { use_api(lamina_get_api(LAMINA_ABI_VERSION)); }

  // As in PyTorch, devices and streams are never destroyed. The list is for the leak checker.
  template <class T>
  static T& for_good(T* object) {
    static auto& kept = *new std::vector<void*>;
    kept.push_back(object);
    return *object;
  }
  Device& open(DeviceIndex index) {
    const Chain chain = Chain::create(GetParam(), {.device = static_cast<uint32_t>(index)});
    return for_good(new Device(index, chain, history, [this](auto...) { ++failures; }));
  }
  NativeStream new_stream() { return {reinterpret_cast<StreamHandle>(hip().create_stream())}; }
  static sim::hipStream_t of(NativeStream stream) {
    return reinterpret_cast<sim::hipStream_t>(stream.handle);
  }
  static sim::Native& hip() {
    static auto& simulator = *new sim::Native({.alignment = 512});
    return simulator;
  }

  void begin_capture(NativeStream stream) {
    device.pools().begin(kPool, &is_capturing, stream.handle);
    hip().begin_capture(of(stream));
    captured_stream = stream.handle;
  }
  sim::hipGraphExec_t stop_capturing() {
    return hip().end_capture(of({std::exchange(captured_stream, nullptr)}));
  }
  sim::hipGraphExec_t end_capture() {
    const auto graph = stop_capturing();
    device.pools().end(kPool);
    return graph;
  }
  // Leaves one idle segment in a pool that a user's allocator supplies.
  void* fill_a_supplied_pool(size_t size) {
    const auto take = [this](size_t bytes, StreamHandle) {
      return ++supplied, hip().malloc(bytes);
    };
    device.pools().retain(kPool,
                          {take, [this](void* address) { --supplied, hip().free(address); }});
    device.pools().begin(
        kPool, [](StreamHandle) { return true; }, stream.handle);
    void* block = device.allocate(size, stream);
    device.free(block);
    device.pools().end(kPool);
    device.pools().release(kPool);
    return block;
  }
  uint64_t reserved() const { return device.statistics().reserved_bytes[0].current; }

  sim::Native& started = hip();
  History& history = for_good(new History);
  int failures = 0;
  int supplied = 0;
  Device& device = open(0);
  NativeStream stream = new_stream();
};

}  // namespace lamina::pytorch
