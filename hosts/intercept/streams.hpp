// The program's streams, and its graph captures.
#pragma once

#include <map>
#include <mutex>
#include <thread>
#include <unordered_map>
#include <vector>

#include "devices.hpp"

namespace lamina::intercept {

// A stream, for the length of one call. It has no device if the stream is left to the vendor.
class StreamUse {
 public:
  StreamUse() = default;
  StreamUse(Device* device, lamina_stream_t* stream, bool is_borrowed)
      : device_(device), stream_(stream), is_borrowed_(is_borrowed) {}
  StreamUse(const StreamUse&) = delete;
  StreamUse& operator=(const StreamUse&) = delete;
  ~StreamUse() {
    if (is_borrowed_) api().stream_return(stream_);
  }

  Device* device() const { return device_; }
  lamina_stream_t* get() const { return stream_; }

 private:
  Device* device_ = nullptr;
  lamina_stream_t* stream_ = nullptr;
  bool is_borrowed_ = false;
};

// A stream is registered from its first stream-ordered call until the program destroys it. Any
// thread may make any call. `mutex_` protects the containers, and is held for no other call.
class Streams {
 public:
  Streams(Vendor& vendor, Devices& devices) : vendor_(vendor), devices_(devices) {}

  // `native` must not be capturing.
  StreamUse use(void* native);
  // Returns the vendor's code.
  int destroy(void* native);
  // Before a reset, which destroys them.
  void close_all_of(const Device& device);

  // Every device is told, since a capture may spread to any stream. `begin` and the result are the
  // vendor's call and its code.
  template <class Begin>
  int begin_capture(void* native, Begin begin) {
    std::vector<Device*> told = declare_capture(native);
    const int code = begin();
    if (code == kSuccess) {
      const std::lock_guard lock(mutex_);
      captures_.emplace(key_of(native), std::move(told));
    } else {
      withdraw_capture(told);
    }
    return code;
  }
  int end_capture(void* native, void** out_graph);
  bool is_any_capturing() const { return capture_count_ != 0; }

 private:
  struct Registration {
    Device* device;
    lamina_stream_t* stream;
    void* native;
  };
  // The thread is part of it for a built-in handle.
  using CaptureKey = std::pair<void*, std::thread::id>;

  static CaptureKey key_of(void* native);
  std::vector<Device*> declare_capture(void* native);
  void withdraw_capture(const std::vector<Device*>& told);
  void destroy_finished();

  Vendor& vendor_;
  Devices& devices_;
  std::atomic<int> capture_count_{0};

  std::mutex mutex_;
  std::unordered_map<void*, Registration> registered_;
  // The program has destroyed these, but closing them would wait, or is forbidden by a capture.
  std::vector<Registration> retired_;
  std::multimap<CaptureKey, std::vector<Device*>> captures_;
};

}  // namespace lamina::intercept
