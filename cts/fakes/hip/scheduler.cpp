#include "scheduler.hpp"

#include <pthread.h>

#include <algorithm>
#include <chrono>
#include <thread>
#include <utility>

namespace lamina::sim {
namespace {

// Long enough that a caller who forgets to wait reliably gets ahead of the device.
constexpr std::chrono::microseconds kLatency(200);

using PerThreadStreams = std::array<std::shared_ptr<Stream>, kMaxDevices>;

void destroy_per_thread_streams(void* value) {
  const std::lock_guard lock(state().mutex);
  const std::unique_ptr<PerThreadStreams> streams(static_cast<PerThreadStreams*>(value));
  for (const auto& stream : *streams) {
    if (stream != nullptr) stream->destroyed = true;
  }
}

// A key rather than a thread_local: the main thread keeps its streams for static destructors.
PerThreadStreams& per_thread_streams() {
  static const pthread_key_t key = [] {
    pthread_key_t made{};
    pthread_key_create(&made, &destroy_per_thread_streams);
    return made;
  }();
  if (pthread_getspecific(key) == nullptr) pthread_setspecific(key, new PerThreadStreams);
  return *static_cast<PerThreadStreams*>(pthread_getspecific(key));
}

Point tail(const std::shared_ptr<Stream>& stream) {
  return {stream, stream->finished + stream->queue.size()};
}

// The null stream and the blocking streams of one device wait for each other.
void add_implicit_waits(const std::shared_ptr<Stream>& stream, std::vector<Point>& after) {
  if (!stream->blocking) return;
  const auto& null = null_stream(stream->device);
  for (const auto& other : state().busy_streams) {
    if (other != stream && other->blocking && other->device == stream->device &&
        (stream == null || other == null)) {
      after.push_back(tail(other));
    }
  }
}

void finish_first(const std::shared_ptr<Stream>& stream) {
  stream->queue.pop_front();
  ++stream->finished;
  if (stream->queue.empty()) std::erase(state().busy_streams, stream);
}

void run_clock();

void wake_clock() {
  if (!std::exchange(state().clock_started, true)) std::thread(&run_clock).detach();
  if (!std::exchange(state().clock_due, true)) state().clock_wanted.notify_one();
}

void run_host_functions() {
  this_thread().in_host_function = true;
  std::unique_lock lock(state().mutex);
  for (;;) {
    state().worker_wanted.wait(lock, [] { return !state().due_host_functions.empty(); });
    const std::shared_ptr<Stream> stream = std::move(state().due_host_functions.front());
    state().due_host_functions.pop_front();
    --state().idle_workers;
    const Operation& operation = stream->queue.front();
    lock.unlock();
    operation.host_function(operation.user);
    lock.lock();
    ++state().idle_workers;
    finish_first(stream);
    state().host_function_returned.notify_all();
    wake_clock();
  }
}

// A host function may block for as long as it likes, so each gets a worker to itself.
void start_host_function(const std::shared_ptr<Stream>& stream) {
  state().due_host_functions.push_back(stream);
  if (state().idle_workers < state().due_host_functions.size()) {
    ++state().idle_workers;
    std::thread(&run_host_functions).detach();
  }
  state().worker_wanted.notify_one();
}

void check_blocks_are_ready(const Operation& operation) {
  for (const auto* pieces : {&operation.targets, &operation.sources}) {
    for (const Piece& piece : *pieces) {
      if (piece.ready.passed()) continue;
      report_misuse(operation.function, describe_range(piece.address, piece.size) +
                                            " were used before their stream had allocated them");
    }
  }
}

// Runs what `point` needs. Returns false if a host function holds it up.
bool advance(const Point& point) {
  while (!point.passed()) {
    Operation& operation = point.stream->queue.front();
    if (!std::all_of(operation.after.begin(), operation.after.end(), &advance)) return false;
    if (operation.host_function != nullptr) {
      if (!std::exchange(operation.started, true)) start_host_function(point.stream);
      return false;
    }
    check_blocks_are_ready(operation);
    if (operation.run) operation.run(operation);
    finish_first(point.stream);
  }
  return true;
}

std::vector<Point> busy_tails() {
  std::vector<Point> tails;
  tails.reserve(state().busy_streams.size());
  for (const auto& stream : state().busy_streams) tails.push_back(tail(stream));
  // The newest stream first: the order that is least like the order of submission.
  std::reverse(tails.begin(), tails.end());
  return tails;
}

void run_clock() {
  std::unique_lock lock(state().mutex);
  for (;;) {
    state().clock_wanted.wait(lock, [] { return state().clock_due; });
    lock.unlock();
    std::this_thread::sleep_for(kLatency);
    lock.lock();
    state().clock_due = false;
    for (const Point& point : busy_tails()) advance(point);
  }
}

bool touches(const std::vector<Piece>& pieces, uint64_t address, uint64_t size) {
  return std::any_of(pieces.begin(), pieces.end(), [&](const Piece& piece) {
    return piece.address < address + size && address < piece.address + piece.size;
  });
}

}  // namespace

const std::shared_ptr<Stream>& null_stream(int device) {
  std::shared_ptr<Stream>& stream = state().devices.at(device).null_stream;
  if (stream == nullptr) stream = std::make_shared<Stream>(device, true);
  return stream;
}

std::shared_ptr<Stream> find_stream(hipStream_t handle) {
  if (handle == nullptr) return null_stream(current_device());
  require(address_of(handle) != 1, "hipStreamLegacy crashes some calls; pass NULL");
  if (handle != hipStreamPerThread) return state().streams.get(handle);
  std::shared_ptr<Stream>& stream = per_thread_streams().at(current_device());
  if (stream == nullptr) stream = std::make_shared<Stream>(current_device(), true);
  return stream;
}

Point mark(const std::shared_ptr<Stream>& stream) {
  Operation barrier;
  add_implicit_waits(stream, barrier.after);
  if (!barrier.after.empty()) submit(stream, std::move(barrier));
  return tail(stream);
}

void submit(const std::shared_ptr<Stream>& stream, Operation operation) {
  operation.serial = ++state().last_serial;
  add_implicit_waits(stream, operation.after);
  if (stream->queue.empty()) state().busy_streams.push_back(stream);
  stream->queue.push_back(std::move(operation));
  wake_clock();
}

void wait_for(const Point& point) {
  std::unique_lock lock(state().mutex, std::adopt_lock);
  state().host_function_returned.wait(lock, [&] { return advance(point); });
  static_cast<void>(lock.release());  // it is the caller's
}

void wait_for_device(int device) {
  for (const Point& point : busy_tails()) {
    if (point.stream->device == device) wait_for(point);
  }
}

const Operation* find_user(uint64_t address, uint64_t size, uint64_t before) {
  for (const auto& stream : state().busy_streams) {
    for (const Operation& operation : stream->queue) {
      if (operation.serial >= before) break;
      if (touches(operation.targets, address, size) || touches(operation.sources, address, size)) {
        return &operation;
      }
    }
  }
  return nullptr;
}

void require_unused(uint64_t address, uint64_t size) {
  if (const Operation* user = find_user(address, size)) {
    throw Misuse{hipErrorIllegalAddress,
                 describe_range(address, size) + " are still used by a queued " + user->function};
  }
}

}  // namespace lamina::sim
