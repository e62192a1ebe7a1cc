#include "stream/stream_table.hpp"

#include "base/errors.hpp"
#include "stream/fences.hpp"

namespace lamina::loader {
namespace {

// Nobody tells Lamina when an unregistered stream is destroyed, and the memory freed on it can
// serve others only after a wait for the device. A wait after every few new streams bounds that
// memory, and costs a fixed set of streams nothing once each has been seen.
constexpr uint64_t kNewStreamsPerWait = 8;

}  // namespace

StreamTable::StreamTable(lamina_chain_t* driver_chain, HostMemory memory)
    : driver_chain_(driver_chain),
      objects_(memory),
      by_id_(memory),
      by_handle_(memory),
      recent_ids_(memory) {
  null_stream_.registration.state = State::kRegistered;
  whole_device_.registration.state = State::kRegistered;
  unknown_stream_.registration.state = State::kBorrowed;
}

void StreamTable::detach() {
  for (Stream* stream : {&null_stream_, &whole_device_}) {
    if (stream->timeline.has_events()) stream->timeline.finish(nullptr);
  }
}

bool StreamTable::are_idle_except(const lamina_stream_t* own) {
  const auto is_idle = [&](Stream& stream, uint64_t epoch) {
    return &stream == own || fence_order({&stream, epoch}, LAMINA_HOST_STREAM) == LAMINA_OK;
  };
  if (device_.gate().capturing() || !is_idle(null_stream_, device_.epoch())) return false;
  // The stream that was busy last time comes first, so that a busy device costs one question.
  for (size_t turn = 0, first = last_busy_;; ++turn) {
    Lock lock(mutex_);
    if (turn >= objects_.size()) return true;
    const size_t position = (first + turn) % objects_.size();
    Stream& stream = *objects_[position];
    const Registration& registration = stream.registration;
    const uint64_t epoch =
        registration.state == State::kReturned ? registration.returned_epoch : device_.epoch();
    lock.unlock();
    if (is_idle(stream, epoch)) continue;
    last_busy_ = position;
    return false;
  }
}

StreamTable::Identity StreamTable::identify(void* native) {
  const auto& driver = device_.driver();
  if (!driver) throw Error(LAMINA_UNSUPPORTED, "this driver has no streams; pass NULL");
  Identity identity;
  check(ensure_message([&] {
    return driver->identify_stream(driver.context, native, &identity.id, &identity.per_thread);
  }));
  if (identity.id == 0) null_alias_ = native;
  return identity;
}

bool StreamTable::is_meant_here(const Stream& stream) const {
  const auto& driver = device_.driver();
  Identity now;
  return driver->identify_stream(driver.context, stream.native, &now.id, &now.per_thread) ==
             LAMINA_OK &&
         now.id == stream.registration.id;
}

StreamTable::Streams* StreamTable::list_for(State state) {
  if (state == State::kSpare) return &spare_;
  if (state == State::kReturned) return &returned_;
  return state == State::kIdle ? &idle_ : nullptr;
}

void StreamTable::set_state(Stream& stream, State state) {
  const auto has_no_work = [](State each) { return each == State::kSpare || each == State::kIdle; };
  const State old = stream.registration.state;
  if (Streams* list = list_for(old)) list->remove(&stream);
  if (has_no_work(state)) {
    stream.timeline.suspend();
  } else if (has_no_work(old)) {
    stream.timeline.resume();
  }
  stream.registration.state = state;
  if (Streams* list = list_for(state)) list->push(&stream);
}

Stream* StreamTable::find_by_id(uint64_t id) {
  const auto found = by_id_.find(id);
  return found != by_id_.end() ? found->second : nullptr;
}

void StreamTable::forget_id(Stream& stream) {
  by_id_.erase(std::exchange(stream.registration.id, 0));
}

Stream& StreamTable::unused_object(bool may_take_idle) {
  while (!returned_.empty() &&
         device_.has_passed(returned_.oldest()->registration.returned_epoch)) {
    set_state(*returned_.oldest(), State::kIdle);
  }
  // The newest, whose free memory the layers have used most recently.
  if (!spare_.empty()) return *spare_.newest();
  if (may_take_idle && !idle_.empty()) return *idle_.oldest();
  reserve_more(objects_);
  const auto index = static_cast<uint32_t>(objects_.size()) + kBuiltInStreams;
  Stream& stream = *objects_.emplace_back(
      make_owned<Stream>(objects_.get_allocator().memory(), *this, device_, index));
  spare_.push(&stream);
  return stream;
}

// The caller gives the object its next state.
Stream& StreamTable::assign_object(void* native, Identity identity, bool may_take_idle) {
  Stream& stream = unused_object(may_take_idle);
  by_id_.emplace(identity.id, &stream);
  forget_id(stream);
  stream.native = native;
  stream.registration.id = identity.id;
  stream.registration.handle = native;
  stream.registration.per_thread = identity.per_thread != 0;
  return stream;
}

void StreamTable::count_new_unregistered(Lock& lock) {
  const bool is_due = new_unregistered_.add(device_, 1) >= kNewStreamsPerWait;
  lock.unlock();
  // After a failure, or during a capture, the next new stream tries again.
  if (is_due) device_.wait_for_device();
}

std::atomic<Stream*>& StreamTable::cache_slot(void* native) {
  return cache_[(reinterpret_cast<uintptr_t>(native) * 0x9E3779B97F4A7C15U) >> 58];
}

Stream* StreamTable::find_registered(void* native) {
  if (native == nullptr) return &null_stream_;
  std::atomic<Stream*>& slot = cache_slot(native);
  Stream* cached = slot.load(std::memory_order_acquire);
  if (cached != nullptr && cached->registration.registered_handle == native) {
    // Checked again, since the stream may have been closed before the reference was counted.
    retain(*cached);
    if (cached->registration.registered_handle == native) return cached;
    release(*cached);
  }
  if (native == null_alias_) return &null_stream_;
  const Lock lock(mutex_);
  const auto found = by_handle_.find(native);
  if (found == by_handle_.end()) return nullptr;
  retain(*found->second);
  slot.store(found->second, std::memory_order_release);
  return found->second;
}

Stream& StreamTable::borrow(void* native) {
  if (Stream* registered = find_registered(native)) return *registered;
  const Identity identity = identify(native);
  if (identity.id == 0) return null_stream_;

  Lock lock(mutex_);
  Stream* stream = find_by_id(identity.id);
  const bool is_new = stream == nullptr && !recent_ids_.contains(identity.id);
  if (is_new) recent_ids_.add(identity.id);
  // A stream that comes back takes no other's object, so each of a fixed set ends up with its own.
  if (stream == nullptr) stream = &assign_object(native, identity, /*may_take_idle=*/is_new);
  retain(*stream);
  if (stream->registration.state == State::kClosing) {
    stream->registration.may_get_work = true;
  } else if (!stream->is_registered()) {
    set_state(*stream, State::kBorrowed);
  }
  if (is_new) count_new_unregistered(lock);
  return *stream;
}

void StreamTable::mark_if_returned(Stream& stream) {
  Registration& registration = stream.registration;
  if (registration.state != State::kBorrowed || registration.references != 0) return;
  registration.returned_epoch = device_.epoch();
  set_state(stream, State::kReturned);
}

void StreamTable::returned(Stream& stream) {
  if (device_.inherited()) return;
  const Lock lock(mutex_);
  mark_if_returned(stream);
}

Stream& StreamTable::create() {
  const auto& driver = device_.driver();
  if (!driver) return register_handle(nullptr);
  void* native = nullptr;
  check(ensure_message([&] { return driver->create_stream(driver.context, &native); }));
  try {
    return add_registration(native, /*owned=*/true);
  } catch (...) {
    driver->destroy_stream(driver.context, native);
    throw;
  }
}

Stream& StreamTable::register_handle(void* native) {
  void* const resolved = device_.resolve(native);
  if (resolved == nullptr || resolved == native) return add_registration(resolved, /*owned=*/false);
  // Another context's null stream can be named only while that context is current.
  Stream& stream = borrow(resolved);
  const Lock lock(mutex_);
  ++stream.registration.count;
  return stream;
}

Stream& StreamTable::add_registration(void* native, bool owned) {
  const auto register_again = [](Stream& stream) -> Stream& {
    retain(stream);
    ++stream.registration.count;
    return stream;
  };
  Lock lock(mutex_);
  if (native == nullptr) return register_again(null_stream_);
  // By handle first, since a driver may give a stream another id while it is being captured.
  if (const auto known = by_handle_.find(native); known != by_handle_.end()) {
    return register_again(*known->second);
  }
  lock.unlock();
  const Identity identity = identify(native);
  if (identity.per_thread != 0) {
    throw Error(LAMINA_INVALID_ARGUMENT,
                "the per-thread handle is another stream on each thread, so it cannot be "
                "registered; use it unregistered, or create a stream");
  }
  lock.lock();
  if (identity.id == 0) return register_again(null_stream_);
  Stream* stream = nullptr;
  closed_.wait(lock, [&] {
    stream = find_by_id(identity.id);
    return stream == nullptr || stream->registration.state != State::kClosing;
  });
  if (stream != nullptr && stream->is_registered()) return register_again(*stream);

  const auto entry = by_handle_.emplace(native, stream).first;
  try {
    if (stream == nullptr) stream = &assign_object(native, identity, /*may_take_idle=*/true);
  } catch (...) {
    by_handle_.erase(entry);
    throw;
  }
  entry->second = stream;
  set_state(*stream, State::kRegistered);
  stream->registration.owned = owned;
  stream->registration.registered_handle = native;
  return register_again(*stream);
}

bool StreamTable::close(Stream& stream, lamina_status_t& out_status) {
  Registration& registration = stream.registration;
  const CaptureGate::Exclusion outside_capture(device_.gate());
  const auto is_last = [&] {
    return is_counted(stream) && registration.count == 1 && !registration.per_thread;
  };
  Lock lock(mutex_);
  if (is_last() && outside_capture) {
    // The long wait comes while the stream is registered, so that others can still ask about it.
    lock.unlock();
    fence_wait(fence_mark(&stream));
    lock.lock();
  }
  if (registration.count == 0 || (is_last() && !outside_capture)) {
    out_status =
        fail(LAMINA_FAILED_PRECONDITION,
             registration.count == 0
                 ? "the stream is not registered"
                 : "a stream cannot be closed during graph capture; end the capture first");
    return false;
  }
  const bool last = is_last();
  --registration.count;
  if (is_counted(stream)) --registration.references;
  mark_if_returned(stream);
  out_status = last ? close_last(stream, lock) : LAMINA_OK;
  return true;
}

lamina_status_t StreamTable::close_last(Stream& stream, Lock& lock) {
  Registration& registration = stream.registration;
  void* const native = stream.native;
  by_handle_.erase(registration.registered_handle.exchange(nullptr));
  set_state(stream, State::kClosing);
  registration.may_get_work = registration.references != 0;
  lock.unlock();
  registration.await_unpinned();
  const lamina_status_t status = ensure_message([&] { return stream.timeline.finish(native); });
  lock.lock();

  // The host's own stream may go on working on the blocks that it still has.
  const bool owned = registration.owned;
  const bool ended = status == LAMINA_OK && (owned || !registration.may_get_work);
  // Before the handle is destroyed, since its value may then come back for another stream.
  if (ended || owned) forget_id(stream);
  if (ended) ++registration.generation;
  set_state(stream, ended ? State::kSpare : State::kBorrowed);
  mark_if_returned(stream);
  closed_.notify_all();
  if (ended) {
    lock.unlock();
  } else {
    count_new_unregistered(lock);
  }
  if (owned) device_.driver()->destroy_stream(device_.driver().context, native);
  return status;
}

}  // namespace lamina::loader
