// Which native stream a stream object stands for, and whether Lamina may touch it.
#pragma once

#include <atomic>
#include <cstdint>

namespace lamina::loader {

// The table's lock protects every change but those to `references` and `pins`. Atomic members may
// be read without it.
struct Registration {
  enum class State : uint8_t {
    kSpare,       // stands for no stream
    kRegistered,  // the native stream lives until the last `stream_close`, so it can be pinned
    kClosing,     // that call is waiting for the stream; new pins fail
    kBorrowed,    // unregistered, with references
    kReturned,    // unregistered, with no reference; its work may still be running
    kIdle,        // the same after a wait for the device; a new stream may take the object
  };

  // While a pin lasts the state is kRegistered or kClosing, and the native stream is valid.
  bool pin() {
    ++pins;
    if (state == State::kRegistered) return true;
    unpin();
    return false;
  }
  void unpin() {
    if (--pins == 0 && state == State::kClosing) pins.notify_all();
  }
  void await_unpinned() const {
    for (uint32_t count = pins; count != 0; count = pins) pins.wait(count);
  }

  std::atomic<State> state{State::kSpare};
  std::atomic<uint32_t> references{0};  // registrations, loans, and blocks that name the stream
  std::atomic<uint32_t> pins{0};
  // Counts the streams that were closed for good under this object, with all of their work done.
  std::atomic<uint32_t> generation{0};
  std::atomic<void*> handle{nullptr};
  std::atomic<void*> registered_handle{nullptr};  // NULL unless the state is kRegistered
  std::atomic<bool> per_thread{false};  // the handle's meaning depends on the calling thread

  uint64_t id = 0;              // the driver's; 0 if the object has none
  uint32_t count = 0;           // of the registrations not yet closed
  bool owned = false;           // Lamina made the native stream, and destroys it
  bool may_get_work = false;    // while closing: it has been borrowed, or still has blocks
  uint64_t returned_epoch = 0;  // in which the last reference went
};

}  // namespace lamina::loader
