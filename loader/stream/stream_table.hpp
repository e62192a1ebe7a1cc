// All the stream objects of one driver, found by native handle.
#pragma once

#include <lamina/lamina.h>

#include <array>
#include <atomic>
#include <condition_variable>
#include <lamina/maps.hpp>
#include <mutex>

#include "stream/recent_ids.hpp"
#include "stream/stream.hpp"

namespace lamina::loader {

// Moves stream objects through the states of their Registration, each step in constant time.
//
// `mutex_` protects the maps, the lists and the registrations. No other lock is taken under it, and
// the driver is never called under it. An object is in `by_id_` exactly while it has an id, in
// `by_handle_` exactly while it is kRegistered, and in a list exactly while it has that state.
class StreamTable {
 public:
  StreamTable(lamina_chain_t* driver_chain, HostMemory memory);

  // Called before the driver goes.
  void detach();

  lamina_chain_t* driver_chain() const { return driver_chain_; }
  DeviceTimeline& device() { return device_; }

  Stream& null_stream() { return null_stream_; }
  // Stands for any stream that cannot be identified. Only a wait for the device passes its fences.
  Stream& unknown_stream() { return unknown_stream_; }
  // Stands for all streams at once, on a driver that has device marks.
  Stream& whole_device() { return whole_device_; }
  // See `other_streams_are_idle` in lamina.h. It asks the driver about each registered stream.
  bool are_idle_except(const lamina_stream_t* own);

  // For a per-thread stream to which the caller has a reference: whether its handle means it now.
  bool is_meant_here(const Stream& stream) const;

  // These return a new reference, or throw. `close` ends the first two, and `release` the third.
  Stream& create();
  Stream& register_handle(void* native);
  Stream& borrow(void* native);  // it and the next take a resolved handle
  // Returns a new reference, or NULL. Makes no driver call, so the handle may be dead.
  Stream* find_registered(void* native);
  // Returns whether a registration ended, which it may have even if the status is a failure.
  bool close(Stream& stream, lamina_status_t& out_status);

  // While an unregistered stream has references, its object goes to no other stream.
  static void retain(Stream& stream) {
    if (is_counted(stream)) ++stream.registration.references;
  }
  static void release(Stream& stream) {
    if (is_counted(stream) && --stream.registration.references == 0) stream.table.returned(stream);
  }

 private:
  using State = Registration::State;
  using Streams = List<Stream, &Stream::link>;
  using Lock = std::unique_lock<std::mutex>;

  struct Identity {
    uint64_t id = 0;  // 0 for the null stream
    uint32_t per_thread = 0;
  };

  // The null stream, the unknown stream and the whole device live as long as the table.
  static constexpr uint32_t kBuiltInStreams = 3;
  static bool is_counted(const Stream& stream) { return stream.index >= kBuiltInStreams; }

  Identity identify(void* native);
  Stream& add_registration(void* native, bool owned);
  lamina_status_t close_last(Stream& stream, Lock& lock);
  void returned(Stream& stream);
  std::atomic<Stream*>& cache_slot(void* native);

  // These need the lock.
  Stream* find_by_id(uint64_t id);
  Stream& assign_object(void* native, Identity identity, bool may_take_idle);
  Stream& unused_object(bool may_take_idle);
  void set_state(Stream& stream, State state);
  Streams* list_for(State state);
  void forget_id(Stream& stream);
  void mark_if_returned(Stream& stream);
  // Releases the lock.
  void count_new_unregistered(Lock& lock);

  lamina_chain_t* driver_chain_;
  DeviceTimeline device_;
  Stream null_stream_{*this, device_, 0};
  Stream unknown_stream_{*this, device_, 1};
  Stream whole_device_{*this, device_, 2, Timeline::Scope::kWholeDevice};
  std::atomic<size_t> last_busy_{0};        // a position in `objects_`
  std::atomic<void*> null_alias_{nullptr};  // another spelling of the null stream, once one is seen
  std::array<std::atomic<Stream*>, 64> cache_{};  // of `by_handle_`, read without the lock

  std::mutex mutex_;
  std::condition_variable closed_;
  Vector<Owned<Stream>> objects_;
  HashMap<uint64_t, Stream*> by_id_;
  HashMap<void*, Stream*> by_handle_;
  Streams spare_;
  Streams returned_;  // in order of `returned_epoch`
  Streams idle_;
  RecentIds recent_ids_;
  CountSinceDeviceWait new_unregistered_;
};

}  // namespace lamina::loader
