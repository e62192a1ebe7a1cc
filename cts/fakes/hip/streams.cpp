// HIP's streams and events.
#include <algorithm>

#include "capture.hpp"
#include "pools.hpp"
#include "scheduler.hpp"

namespace lamina::sim {
namespace {

hipError_t create_stream(hipStream_t* stream, unsigned flags) {
  require(flags <= hipStreamNonBlocking, "unknown stream flags");
  void*& out = output(stream);
  out = state().streams.add(std::make_shared<Stream>(current_device(), flags == 0));
  return hipSuccess;
}

hipError_t create_event(hipEvent_t* event) {
  void*& out = output(event);
  auto made = std::make_shared<Event>();
  made->device = current_device();
  out = state().events.add(std::move(made));
  return hipSuccess;
}

// HIP reads the stream that an event was last recorded on, even if it is gone.
Point recorded_point(const Event& event) {
  require(event.capture == nullptr, "the event was last recorded in a capture",
          hipErrorCapturedEvent);
  require(event.recorded.stream == nullptr || !event.recorded.stream->destroyed,
          "the event was last recorded on a stream that is now destroyed",
          hipErrorContextIsDestroyed);
  return event.recorded;
}

// For the host to ask about, which HIP takes for a question about that stream.
Point observed_point(const Event& event) {
  Point point = recorded_point(event);
  if (point.stream != nullptr && point.stream->capture != nullptr) {
    require_not_capturing(*point.stream);
  }
  return point;
}

hipError_t synchronize(const Point& point) {
  require_no_capture();
  wait_for(point);
  if (point.stream != nullptr) release_excess_pool_memory(point.stream->device);
  return hipSuccess;
}

bool another_thread_captures() {
  return std::any_of(state().captures.begin(), state().captures.end(),
                     [](const auto& capture) { return capture->thread != &this_thread(); });
}

}  // namespace

hipError_t hipStreamCreate(hipStream_t* stream) {
  return enter(__func__, [&] { return create_stream(stream, 0); });
}

hipError_t hipStreamCreateWithFlags(hipStream_t* stream, unsigned flags) {
  return enter(__func__, [&] { return create_stream(stream, flags); });
}

hipError_t hipStreamDestroy(hipStream_t stream) {
  return enter_release(__func__, stream, [&] {
    const std::shared_ptr<Stream> found = state().streams.get(stream);
    require_not_capturing(*found);
    wait_for(mark(found));
    state().streams.remove(stream);
    found->destroyed = true;
    return hipSuccess;
  });
}

hipError_t hipStreamQuery(hipStream_t stream) {
  return enter(__func__, [&] {
    const std::shared_ptr<Stream> found = find_stream(stream);
    require_not_capturing(*found);
    require_no_capture();
    return mark(found).passed() ? hipSuccess : hipErrorNotReady;
  });
}

hipError_t hipStreamSynchronize(hipStream_t stream) {
  return enter(__func__, [&] {
    const std::shared_ptr<Stream> found = find_stream(stream);
    require_not_capturing(*found);
    return synchronize(mark(found));
  });
}

hipError_t hipDeviceSynchronize() {
  return enter(__func__, [&] {
    require_no_capture_anywhere();
    wait_for_device(current_device());
    release_excess_pool_memory(current_device());
    return hipSuccess;
  });
}

hipError_t hipStreamGetDevice(hipStream_t stream, int* device) {
  return enter(__func__, [&] {
    output(device) = find_stream(stream)->device;
    return hipSuccess;
  });
}

hipError_t hipStreamGetId(hipStream_t stream, unsigned long long* id) {
  return enter(__func__, [&] {
    output(id) = find_stream(stream)->id;
    return hipSuccess;
  });
}

hipError_t hipStreamWaitEvent(hipStream_t stream, hipEvent_t event, unsigned flags) {
  return enter(__func__, [&] {
    require(flags == 0, "the flags must be 0");
    const std::shared_ptr<Stream> waiter = find_stream(stream);
    const std::shared_ptr<Event> found = state().events.get(event);
    if (found->capture != nullptr && !found->capture->streams.empty()) {
      join_capture(waiter, found->capture);
      return hipSuccess;
    }
    const Point point = recorded_point(*found);
    if (point.stream == nullptr) return hipSuccess;
    // A graph cannot depend on work outside it.
    require_not_capturing(*waiter);
    require(point.stream->capture == nullptr, "the event's stream has begun to capture since",
            hipErrorStreamCaptureIsolation);
    follow_event_dependency(point.stream, waiter);
    if (!point.passed()) submit(waiter, {.after = {point}});
    return hipSuccess;
  });
}

hipError_t hipLaunchHostFunc(hipStream_t stream, void (*function)(void*), void* user) {
  return enter(__func__, [&] {
    require(function != nullptr, "the function is NULL");
    const auto launch = [=](const std::shared_ptr<Stream>& on) {
      submit(on, {.host_function = function, .user = user});
    };
    run_or_capture(find_stream(stream), launch);
    return hipSuccess;
  });
}

hipError_t hipEventCreate(hipEvent_t* event) {
  return enter(__func__, [&] { return create_event(event); });
}

hipError_t hipEventCreateWithFlags(hipEvent_t* event, unsigned flags) {
  return enter(__func__, [&] {
    require((flags & 0x1FFFFFF8) == 0, "unknown event flags");
    return create_event(event);
  });
}

hipError_t hipEventDestroy(hipEvent_t event) {
  return enter_release(__func__, event, [&] {
    state().events.remove(event);
    return hipSuccess;
  });
}

hipError_t hipEventRecord(hipEvent_t event, hipStream_t stream) {
  return enter(__func__, [&] {
    const std::shared_ptr<Event> found = state().events.get(event);
    const std::shared_ptr<Stream> on = find_stream(stream);
    require(found->device == on->device, "the event and the stream are of different devices",
            hipErrorInvalidHandle);
    found->recorded = capturing_graph(on) != nullptr ? Point{} : mark(on);
    found->capture = on->capture;
    return hipSuccess;
  });
}

hipError_t hipEventQuery(hipEvent_t event) {
  return enter(__func__, [&] {
    const Point point = observed_point(*state().events.get(event));
    if (state().config.version >= kRocm7) require_no_capture();
    if (has_fault(kEventQueryFailsInCapture) && another_thread_captures()) {
      return hipErrorStreamCaptureUnsupported;
    }
    return point.passed() ? hipSuccess : hipErrorNotReady;
  });
}

hipError_t hipEventSynchronize(hipEvent_t event) {
  return enter(__func__, [&] { return synchronize(observed_point(*state().events.get(event))); });
}

}  // namespace lamina::sim
