#include "stream/fences.hpp"

#include <lamina/guards.hpp>
#include <optional>

#include "base/errors.hpp"
#include "stream/stream_table.hpp"

namespace lamina::loader {
namespace {

bool needs_no_wait(lamina_fence_t fence, const lamina_stream_t* waiter) {
  return fence.stream == nullptr || fence.stream == waiter ||
         Stream::of(fence.stream)->timeline.has_passed(fence.epoch);
}

lamina_status_t order(Stream& stream, uint64_t epoch, Stream* waiter) {
  Timeline& timeline = stream.timeline;
  // A wait from before a capture does not order the graph's launches, so only a passed fence does.
  const CaptureGate::Exclusion outside_capture(timeline.device().gate());
  if (!outside_capture) return LAMINA_NOT_READY;
  if (waiter != nullptr && timeline.is_awaited_by(*waiter, epoch)) return LAMINA_OK;
  const StreamPin pin(&stream);
  if (!pin) return LAMINA_NOT_READY;
  // Asking first keeps idle streams idle, so that frees which need them idle can go ahead.
  const lamina_status_t status = timeline.poll(stream.native, epoch);
  // Another driver's stream cannot wait for this one's events.
  if (status != LAMINA_NOT_READY || waiter == nullptr || &waiter->table != &stream.table) {
    return status;
  }
  return timeline.enqueue_wait(stream.native, epoch, *waiter);
}

lamina_status_t wait(Stream& stream, uint64_t epoch) {
  DeviceTimeline& device = stream.timeline.device();
  const CaptureGate::Exclusion outside_capture(device.gate());
  if (!outside_capture) return LAMINA_NOT_READY;
  const StreamPin pin(&stream);
  return pin ? stream.timeline.wait(stream.native, epoch) : device.wait_for_device();
}

// Empty if the driver cannot tell.
std::optional<bool> is_captured(const Stream& stream) {
  const auto& driver = stream.timeline.device().driver();
  uint32_t captured = 0;
  if (!LAMINA_HAS_FIELD(lamina_streams_table_t, driver.table, query_capture) ||
      driver->query_capture == nullptr ||
      driver->query_capture(driver.context, stream.native, &captured) != LAMINA_OK) {
    return std::nullopt;
  }
  return captured != 0;
}

// Two streams that are both outside the capture may still wait for each other on the device.
lamina_status_t order_during_capture(Stream& stream, uint64_t epoch, Stream& waiter) {
  const std::optional<bool> waiter_is_captured = is_captured(waiter);
  if (waiter_is_captured == true) return LAMINA_OK;
  const StreamPin pin(&stream);
  if (pin && waiter_is_captured == false && is_captured(stream) == false) {
    return ensure_message(
        [&] { return stream.timeline.enqueue_wait(stream.native, epoch, waiter); });
  }
  return fail(LAMINA_FAILED_PRECONDITION,
              "during this graph capture the stream cannot wait for the one that the buffer was "
              "allocated on; use that stream, or end the capture first");
}

}  // namespace

lamina_fence_t fence_mark(lamina_stream_t* stream) {
  if (stream == nullptr) return {};
  return {stream, Stream::of(stream)->timeline.device().epoch()};
}

uint32_t fence_precedes(lamina_fence_t fence, lamina_stream_t* waiter) {
  if (needs_no_wait(fence, waiter)) return 1;
  Timeline& timeline = Stream::of(fence.stream)->timeline;
  return waiter != nullptr && !timeline.device().gate().capturing() &&
         !timeline.device().inherited() && timeline.is_awaited_by(*waiter, fence.epoch);
}

lamina_status_t fence_order(lamina_fence_t fence, lamina_stream_t* waiter) {
  if (needs_no_wait(fence, waiter)) return LAMINA_OK;
  Stream& stream = *Stream::of(fence.stream);
  if (stream.timeline.device().inherited()) return refuse_inherited();
  const PluginCall call;
  const lamina_status_t status = order(stream, fence.epoch, Stream::of(waiter));
  return status == LAMINA_NOT_READY ? status : call.ensure_message(status);
}

lamina_status_t fence_wait(lamina_fence_t fence) {
  if (needs_no_wait(fence, LAMINA_HOST_STREAM)) return LAMINA_OK;
  Stream& stream = *Stream::of(fence.stream);
  if (stream.timeline.device().inherited()) return refuse_inherited();
  const lamina_status_t status = ensure_message([&] { return wait(stream, fence.epoch); });
  if (status != LAMINA_NOT_READY) return status;
  return record_failure(status, "the host cannot wait for a stream during graph capture");
}

lamina_fence_t fence_widen(lamina_fence_t fence, uint32_t flags) {
  if (fence.stream == nullptr) return {};
  StreamTable& table = Stream::of(fence.stream)->table;
  const bool marks = (flags & LAMINA_GRACE_DEVICE_MARKS) != 0 && table.device().has_marks();
  return {marks ? &table.whole_device() : &table.unknown_stream(), fence.epoch};
}

lamina_status_t order_streams(lamina_stream_t* stream, lamina_stream_t& waiter) {
  const lamina_fence_t fence = fence_mark(stream);
  if (fence_order(fence, &waiter) == LAMINA_OK) return LAMINA_OK;
  const lamina_status_t status = fence_wait(fence);
  if (status != LAMINA_NOT_READY) return status;
  return order_during_capture(*Stream::of(stream), fence.epoch, *Stream::of(&waiter));
}

}  // namespace lamina::loader
