// One stream's timeline. Time is counted in epochs: marking a fence only reads the current epoch,
// and an event is recorded, closing that epoch, when somebody first needs to wait for it.
#pragma once

#include <lamina/lamina.h>

#include <array>
#include <atomic>
#include <mutex>
#include <thread>

namespace lamina::loader {

class StreamSet;

class Stream : public lamina_stream_t {
 public:
  Stream(StreamSet& set, uint32_t position) : lamina_stream_t{nullptr, position, 0}, set_(set) {}

  static Stream* of(lamina_stream_t* stream) { return static_cast<Stream*>(stream); }
  StreamSet& set() const { return set_; }

  // While it has references, the object keeps its identity.
  void retain() { references_.fetch_add(1); }
  void release() { references_.fetch_sub(1, std::memory_order_release); }

  // Whether `handle`, passed by the calling thread, can only mean this stream. Once Lamina has
  // destroyed the native stream, every fence here counts as passed, and the value may be another's.
  bool is_named_by(void* handle) const {
    return handle == native && !destroyed_ &&
           (thread_ == std::thread::id() || thread_ == std::this_thread::get_id());
  }

  // Whether all of its work is done, and no more can come.
  bool has_ended() const { return destroyed_ && has_passed(epoch_); }
  bool is_vouched() const { return vouched_; }
  bool pin();
  void unpin() { --pins_; }

  lamina_fence_t mark() { return {this, epoch_.load()}; }
  bool has_passed(uint64_t epoch) const { return epoch <= passed_.load(std::memory_order_acquire); }
  bool precedes(uint64_t epoch, const Stream* waiter);
  lamina_status_t order(uint64_t epoch, Stream* waiter);
  lamina_status_t wait(uint64_t epoch);

 private:
  friend class StreamSet;

  struct Event {
    void* native = nullptr;
    uint64_t epoch = 0;
  };
  struct Follower {
    const Stream* stream = nullptr;
    uint64_t epoch = 0;
  };

  uint64_t close_epoch() { return epoch_.fetch_add(1); }
  void pass(uint64_t epoch);
  Event* event_covering(uint64_t epoch);
  lamina_status_t record(uint64_t closed_epoch);
  lamina_status_t poll(uint64_t epoch);
  lamina_status_t hold_back(uint64_t epoch, Stream& waiter);
  // Waits for the native stream, and lets go of it for good.
  lamina_status_t retire();

  StreamSet& set_;
  std::atomic<uint64_t> epoch_{1};
  std::atomic<uint64_t> passed_{0};
  std::atomic<uint32_t> references_{0};
  std::atomic<uint32_t> pins_{0};
  std::atomic<bool> vouched_{false};
  std::atomic<bool> destroyed_{false};
  std::atomic<void*> registered_handle_{nullptr};

  std::mutex mutex_;                // guards the events and the followers
  std::array<Event, 16> events_{};  // those in flight come first, oldest first
  size_t events_in_flight_ = 0;
  std::array<Follower, 16> followers_{};  // who already waits for what, by stream index

  // The rest belongs to the set, under its lock.
  uint64_t id_ = 0;
  bool has_id_ = false;
  bool owned_ = false;
  uint32_t registrations_ = 0;
  std::thread::id thread_;  // set for the per-thread handle
  uint64_t lookups_ = 0;
  bool settled_ = true;  // no work is outstanding, and none can come without a lookup
  uint64_t draining_epoch_ = 0;
  uint64_t draining_lookups_ = 0;
};

lamina_fence_t fence_mark(lamina_stream_t* stream);
uint32_t fence_precedes(lamina_fence_t fence, lamina_stream_t* waiter);
lamina_status_t fence_order(lamina_fence_t fence, lamina_stream_t* waiter);
lamina_status_t fence_wait(lamina_fence_t fence);
uint32_t stream_pin(lamina_stream_t* stream);
void stream_unpin(lamina_stream_t* stream);
lamina_status_t stream_call(lamina_stream_t* stream, void (*function)(void*), void* user);

}  // namespace lamina::loader
