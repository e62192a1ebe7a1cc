#include "stream/stream_set.hpp"

#include "base/errors.hpp"

namespace lamina::loader {
namespace {

// Memory freed on an unregistered stream is stranded when that stream is destroyed, and nobody
// says so. A wait after every few new ones bounds the loss, and costs a fixed set of streams
// nothing once each has been seen.
constexpr uint32_t kNewStreamsPerWait = 8;
// Below this many objects, an idle unregistered stream keeps its own rather than seem new again.
constexpr size_t kRememberedStreams = 64;
constexpr uint32_t kBuiltInStreams = 2;

}  // namespace

StreamSet::HostWait::~HostWait() {
  const std::chrono::nanoseconds waited = std::chrono::steady_clock::now() - start_;
  set_.host_waits_.fetch_add(1, std::memory_order_relaxed);
  set_.host_wait_ns_.fetch_add(static_cast<uint64_t>(waited.count()), std::memory_order_relaxed);
}

StreamSet::StreamSet(lamina_chain_t& driver_chain, HostMemory memory)
    : driver_chain_(driver_chain), streams_(memory) {
  null_stream_.vouched_ = true;
  null_stream_.registrations_ = 1;
}

void StreamSet::attach(Capability<lamina_streams_table_t> driver) {
  driver_ = driver;
  if (driver_) return;
  null_stream_.pass(UINT64_MAX);
  unknown_stream_.pass(UINT64_MAX);
}

void StreamSet::detach() {
  if (driver_ && null_stream_.events_[0].native != nullptr) null_stream_.retire();
}

std::atomic<Stream*>& StreamSet::recent_slot(void* native) {
  return recent_[(reinterpret_cast<uintptr_t>(native) * 0x9E3779B97F4A7C15U) >> 58];
}

void StreamSet::settle(Stream& stream) {
  stream.settled_ = true;
  stream.pass(stream.epoch_);
}

StreamSet::Identity StreamSet::identify(void* native) const {
  Identity identity;
  if (native == nullptr) return identity;
  if (!driver_) throw Error(LAMINA_UNSUPPORTED, "this driver has no streams; pass NULL");
  check(explained(
      driver_->identify_stream(driver_.context, native, &identity.id, &identity.per_thread)));
  return identity;
}

Stream& StreamSet::spare_stream() {
  for (const auto& stream : streams_) {
    const bool forgettable = !stream->has_id_ || streams_.size() >= kRememberedStreams;
    if (forgettable && stream->settled_ && stream->references_ == 0) return *stream;
  }
  reserve_more(streams_);
  const auto index = static_cast<uint32_t>(streams_.size()) + kBuiltInStreams;
  return *streams_.emplace_back(
      make_owned<Stream>(streams_.get_allocator().memory(), *this, index));
}

Stream& StreamSet::look_up(void* native, Identity identity, bool& out_is_new) {
  out_is_new = false;
  if (identity.id == 0) {
    null_alias_ = native;
    null_stream_.retain();
    return null_stream_;
  }
  const std::lock_guard lock(lock_);
  const auto found = std::find_if(streams_.begin(), streams_.end(), [&](const auto& stream) {
    return stream->has_id_ && stream->id_ == identity.id;
  });
  out_is_new = found == streams_.end();
  Stream& stream = out_is_new ? spare_stream() : **found;
  if (out_is_new) {
    stream.native = native;
    stream.id_ = identity.id;
    stream.has_id_ = true;
    stream.destroyed_ = false;
    stream.thread_ = identity.per_thread != 0 ? std::this_thread::get_id() : std::thread::id();
  }
  if (std::exchange(stream.settled_, false)) stream.close_epoch();
  ++stream.lookups_;
  stream.retain();
  return stream;
}

Stream& StreamSet::add_registration(void* native, bool owned) {
  const std::lock_guard registration(registration_mutex_);
  // By handle first, since a driver may give a stream another id while it is being captured.
  Stream* stream = find_registered(native);
  if (stream == nullptr) {
    const Identity identity = identify(native);
    if (identity.per_thread != 0) {
      throw Error(LAMINA_INVALID_ARGUMENT,
                  "the per-thread handle is another stream on each thread, so it cannot be "
                  "registered; use it unregistered, or create a stream");
    }
    bool is_new = false;
    stream = &look_up(native, identity, is_new);
  }
  const std::lock_guard lock(lock_);
  if (stream->registrations_++ == 0) {
    stream->owned_ = owned;
    stream->vouched_ = true;
    stream->registered_handle_ = native;
  }
  return *stream;
}

Stream& StreamSet::create() {
  if (!driver_) return vouch(nullptr);
  void* native = nullptr;
  check(explained(driver_->create_stream(driver_.context, &native)));
  try {
    return add_registration(native, true);
  } catch (...) {
    driver_->destroy_stream(driver_.context, native);
    throw;
  }
}

Stream& StreamSet::vouch(void* native) { return add_registration(native, false); }

Stream* StreamSet::find_registered(void* native) {
  if (native == nullptr) {
    null_stream_.retain();
    return &null_stream_;
  }
  std::atomic<Stream*>& slot = recent_slot(native);
  if (Stream* stream = slot.load(std::memory_order_acquire)) {
    // Retained first, so that the object cannot go to another stream after the check.
    stream->retain();
    if (stream->registered_handle_ == native) return stream;
    stream->release();
  }
  if (native == null_alias_) return find_registered(nullptr);
  const std::lock_guard lock(lock_);
  for (const auto& stream : streams_) {
    if (stream->registered_handle_ != native) continue;
    stream->retain();
    slot.store(stream.get(), std::memory_order_release);
    return stream.get();
  }
  return nullptr;
}

Stream& StreamSet::borrow(void* native) {
  if (Stream* stream = find_registered(native)) return *stream;
  bool is_new = false;
  Stream& stream = look_up(native, identify(native), is_new);
  if (is_new) note_new_unregistered();
  return stream;
}

void StreamSet::note_new_unregistered() {
  // A failure, or a capture, only leaves the memory stranded until the next try.
  if (++unregistered_since_wait_ >= kNewStreamsPerWait) synchronize();
}

bool StreamSet::close(Stream& stream, lamina_status_t& out_status) {
  std::unique_lock registration(registration_mutex_);
  const auto is_last = [&] { return &stream != &null_stream_ && stream.registrations_ == 1; };
  const CaptureGate::Pass outside_capture(gate_);
  if (is_last() && outside_capture) {
    // The long wait comes first, so that it does not hold up other streams' registrations.
    registration.unlock();
    fence_wait(stream.mark());
    registration.lock();
  }
  if (stream.registrations_ == (&stream == &null_stream_ ? 1 : 0)) {
    out_status = fail(LAMINA_FAILED_PRECONDITION, "the stream is not registered");
    return false;
  }
  if (!is_last()) {
    const std::lock_guard lock(lock_);
    --stream.registrations_;
    stream.release();
    out_status = LAMINA_OK;
    return true;
  }
  if (!outside_capture) {
    out_status = fail(LAMINA_FAILED_PRECONDITION,
                      "a stream cannot be closed during graph capture; end the capture first");
    return false;
  }

  // Under the lock, so that a lookup shows either in `unused` or as a change in `lookups_`.
  std::unique_lock lock(lock_);
  stream.registered_handle_ = nullptr;
  const bool unused = stream.references_ == 1;
  const uint64_t lookups = stream.lookups_;
  // Before the handle is destroyed, since its value may then come back for another stream.
  if (stream.owned_) {
    stream.has_id_ = false;
    stream.destroyed_ = true;
  }
  lock.unlock();
  out_status = explained(stream.retire());
  if (stream.owned_) driver_->destroy_stream(driver_.context, stream.native);

  lock.lock();
  stream.registrations_ = 0;
  // The host's own stream may go on working on the blocks that it still has.
  const bool finished =
      out_status == LAMINA_OK && (stream.owned_ || (unused && stream.lookups_ == lookups));
  if (finished) {
    stream.has_id_ = false;
    settle(stream);
  }
  stream.release();
  lock.unlock();
  registration.unlock();
  if (!finished) note_new_unregistered();
  return true;
}

lamina_status_t StreamSet::synchronize() {
  if (!driver_) return LAMINA_OK;
  const CaptureGate::Pass outside_capture(gate_);
  if (!outside_capture) return LAMINA_NOT_READY;
  const std::lock_guard one_at_a_time(synchronize_mutex_);

  std::unique_lock lock(lock_);
  const uint64_t null_epoch = null_stream_.close_epoch();
  const uint64_t unknown_epoch = unknown_stream_.close_epoch();
  for (const auto& stream : streams_) {
    stream->draining_epoch_ = stream->settled_ ? 0 : stream->close_epoch();
    stream->draining_lookups_ = stream->references_ == 0 ? stream->lookups_ : 0;
  }
  lock.unlock();
  {
    const HostWait timer(*this);
    if (const auto status = driver_->synchronize_device(driver_.context)) return status;
  }
  unregistered_since_wait_ = 0;
  lock.lock();
  null_stream_.pass(null_epoch);
  unknown_stream_.pass(unknown_epoch);
  for (const auto& stream : streams_) {
    stream->pass(stream->draining_epoch_);
    if (stream->draining_lookups_ == stream->lookups_) settle(*stream);
  }
  return LAMINA_OK;
}

void StreamSet::report_waits(lamina_chain_info_t& info) const {
  info.device_waits = device_waits_;
  info.host_waits = host_waits_;
  info.host_wait_ns = host_wait_ns_;
}

}  // namespace lamina::loader
