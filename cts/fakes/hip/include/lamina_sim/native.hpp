// What a host does with HIP itself, for tests that play the host. Failures throw.
#pragma once

#include <chrono>
#include <future>
#include <lamina_sim/control.hpp>
#include <lamina_sim/hip.hpp>
#include <memory>

namespace lamina::sim {

inline void succeed(hipError_t error) {
  if (error != hipSuccess) throw std::runtime_error("HIP error " + std::to_string(error));
}

// `Base` is Simulator, or Library for a test that must also run on a real runtime.
template <class Base>
class NativeOn : public Base {
 public:
  using Base::Base;

  int version() const {
    int version = 0;
    succeed(LAMINA_SIM_HIP(*this, hipRuntimeGetVersion)(&version));
    return version;
  }
  int device() const {
    int device = -1;
    succeed(LAMINA_SIM_HIP(*this, hipGetDevice)(&device));
    return device;
  }
  void set_device(int device) const { succeed(LAMINA_SIM_HIP(*this, hipSetDevice)(device)); }
  uint64_t reported_free_bytes() const {
    size_t free = 0;
    size_t total = 0;
    succeed(LAMINA_SIM_HIP(*this, hipMemGetInfo)(&free, &total));
    return free;
  }
  hipError_t take_last_error() const { return LAMINA_SIM_HIP(*this, hipGetLastError)(); }

  void* malloc(size_t size) const {
    void* pointer = nullptr;
    succeed(LAMINA_SIM_HIP(*this, hipMalloc)(&pointer, size));
    return pointer;
  }
  void free(void* pointer) const { succeed(LAMINA_SIM_HIP(*this, hipFree)(pointer)); }
  void fill(void* target, uint8_t byte, size_t size, hipStream_t stream) const {
    succeed(LAMINA_SIM_HIP(*this, hipMemsetAsync)(target, byte, size, stream));
  }
  void copy(void* target, const void* source, size_t size, hipStream_t stream) const {
    succeed(LAMINA_SIM_HIP(*this, hipMemcpyAsync)(target, source, size, hipMemcpyDefault, stream));
  }
  // After the work on `stream`.
  std::vector<uint8_t> read(const void* source, size_t size, hipStream_t stream = nullptr) const {
    std::vector<uint8_t> bytes(size);
    copy(bytes.data(), source, size, stream);
    return bytes;
  }
  bool holds(const void* source, uint8_t byte, size_t size, hipStream_t stream = nullptr) const {
    return read(source, size, stream) == std::vector<uint8_t>(size, byte);
  }

  hipStream_t create_stream(unsigned flags = hipStreamNonBlocking) const {
    hipStream_t stream = nullptr;
    succeed(LAMINA_SIM_HIP(*this, hipStreamCreateWithFlags)(&stream, flags));
    return stream;
  }
  void destroy_stream(hipStream_t stream) const {
    succeed(LAMINA_SIM_HIP(*this, hipStreamDestroy)(stream));
  }
  void synchronize(hipStream_t stream) const {
    succeed(LAMINA_SIM_HIP(*this, hipStreamSynchronize)(stream));
  }

  void begin_capture(hipStream_t stream,
                     hipStreamCaptureMode mode = hipStreamCaptureModeGlobal) const {
    succeed(LAMINA_SIM_HIP(*this, hipStreamBeginCapture)(stream, mode));
  }
  hipGraphExec_t end_capture(hipStream_t stream) const {
    hipGraph_t graph = nullptr;
    hipGraphExec_t executable = nullptr;
    succeed(LAMINA_SIM_HIP(*this, hipStreamEndCapture)(stream, &graph));
    succeed(LAMINA_SIM_HIP(*this, hipGraphInstantiateWithFlags)(&executable, graph, 0));
    succeed(LAMINA_SIM_HIP(*this, hipGraphDestroy)(graph));
    return executable;
  }
  void launch(hipGraphExec_t graph, hipStream_t stream) const {
    succeed(LAMINA_SIM_HIP(*this, hipGraphLaunch)(graph, stream));
  }
  void destroy_graph(hipGraphExec_t graph) const {
    succeed(LAMINA_SIM_HIP(*this, hipGraphExecDestroy)(graph));
  }
};
using Native = NativeOn<Simulator>;

// Holds a native stream back until it is released or destroyed, but at most for `patience`.
class Hold {
 public:
  Hold(const Library& library, hipStream_t stream,
       std::chrono::milliseconds patience = std::chrono::seconds(20)) {
    auto gate = std::make_unique<Gate>(Gate{release_.get_future(), patience});
    succeed(LAMINA_SIM_HIP(library, hipLaunchHostFunc)(stream, &wait_at, gate.get()));
    static_cast<void>(gate.release());  // `wait_at` owns it now
  }

  // Abandoning the promise readies its future.
  void release() { release_ = {}; }

 private:
  struct Gate {
    std::future<void> released;
    std::chrono::milliseconds patience;
  };

  static void wait_at(void* user) {
    const std::unique_ptr<Gate> gate(static_cast<Gate*>(user));
    gate->released.wait_for(gate->patience);
  }

  std::promise<void> release_;
};

}  // namespace lamina::sim
