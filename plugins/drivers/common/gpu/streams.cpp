#include "gpu/streams.hpp"

#include <atomic>
#include <lamina/plugin.hpp>

namespace lamina::gpu {
namespace {

// HIP dereferences the legacy handle in some calls, so the null stream is always passed as NULL.
void* canonical(void* stream) { return to_address(stream) == kStreamLegacy ? nullptr : stream; }

// For a context's null stream, or its stream for this thread. It is far from any id that a vendor
// gives.
uint64_t built_in_stream_id(uint64_t context, bool is_per_thread) {
  // Unlike a thread's own id, this never repeats.
  static std::atomic<uint32_t> next{1};
  thread_local const uint32_t thread = next.fetch_add(1, std::memory_order_relaxed);
  return uint64_t{1} << 63 | context << 32 | (is_per_thread ? thread : 0);
}

}  // namespace

Streams::Streams(const Runtime& runtime) : runtime_(runtime), calls_(runtime.calls()) {
  const Traits& traits = runtime.traits();
  table_ = {
      sizeof(table_),
      slot<&Streams::create_stream>,
      slot<&Streams::destroy_stream>,
      slot<&Streams::identify_stream>,
      slot<&Streams::query_stream>,
      slot<&Streams::synchronize_stream>,
      slot<&Streams::synchronize_device>,
      slot<&Streams::launch_host_function>,
      slot<&Streams::create_event>,
      slot<&Streams::destroy_event>,
      slot<&Streams::record_event>,
      slot<&Streams::wait_event>,
      slot<&Streams::query_event>,
      slot<&Streams::synchronize_event>,
      slot<&Streams::query_capture>,
      traits.device_events ? +slot<&Streams::record_device_event> : nullptr,
      traits.contexts
          ? +[](void* self,
                void* stream) { return static_cast<const Streams*>(self)->resolve_stream(stream); }
          : nullptr,
  };
  check(create_stream(&private_stream_));
}

Streams::~Streams() { destroy_stream(private_stream_); }

void* Streams::resolve_stream(void* stream) const {
  if (canonical(stream) != nullptr) return stream;
  return runtime_.other_context_id() != 0 ? to_pointer(kStreamLegacy) : nullptr;
}

void* Streams::queue(const lamina_stream_t* stream) const {
  return stream == LAMINA_HOST_STREAM ? private_stream_ : canonical(stream->native);
}

lamina_status_t Streams::finish(const lamina_stream_t* stream) const {
  if (stream != LAMINA_HOST_STREAM) return LAMINA_OK;
  return runtime_.call(calls_.stream_synchronize, private_stream_);
}

lamina_status_t Streams::synchronize_device() {
  lamina_status_t status = Scope(runtime_).call(calls_.device_synchronize);
  keep_first(status, runtime_.synchronize_other_contexts());
  return status;
}

lamina_status_t Streams::create_stream(void** out) {
  return Scope(runtime_).call(calls_.stream_create, out, kStreamNonBlocking);
}

void Streams::destroy_stream(void* stream) {
  const Scope scope(runtime_);
  runtime_.call(calls_.stream_destroy, stream);
}

lamina_status_t Streams::identify_stream(void* stream, uint64_t* out_id, uint32_t* out_per_thread) {
  const uint64_t context = runtime_.other_context_id();
  if (context != 0) runtime_.note_current_context();
  const bool is_per_thread = to_address(stream) == kStreamPerThread;
  const bool is_other_null = to_address(stream) == kStreamLegacy && context != 0;
  *out_per_thread = is_per_thread || is_other_null ? 1 : 0;
  *out_id = *out_per_thread != 0 ? built_in_stream_id(context, is_per_thread) : 0;
  if (is_per_thread || canonical(stream) == nullptr) return LAMINA_OK;
  return runtime_.stream_id(stream, *out_id);
}

lamina_status_t Streams::query_stream(void* stream) {
  return poll(calls_.stream_query, canonical(stream));
}

lamina_status_t Streams::synchronize_stream(void* stream) {
  return Scope(runtime_, Scope::kRelaxed, stream)
      .call(calls_.stream_synchronize, canonical(stream));
}

lamina_status_t Streams::launch_host_function(void* stream, void (*function)(void*), void* user) {
  return Scope(runtime_, Scope::kQueue, stream)
      .call(calls_.launch_host_function, canonical(stream), function, user);
}

lamina_status_t Streams::create_event(void** out) {
  return Scope(runtime_).call(calls_.event_create, out, kEventDisableTiming);
}

void Streams::destroy_event(void* event) {
  const Scope scope(runtime_);
  runtime_.call(calls_.event_destroy, event);
}

lamina_status_t Streams::record_event(void* event, void* stream) {
  return Scope(runtime_, Scope::kQueue).call(calls_.event_record, event, canonical(stream));
}

lamina_status_t Streams::record_device_event(void* event) {
  // The event does not cover the contexts that the program made, so the host waits for those.
  if (const auto status = runtime_.synchronize_other_contexts()) return status;
  const Scope scope(runtime_);
  return scope.status() != LAMINA_OK ? scope.status() : runtime_.record_device_event(event);
}

lamina_status_t Streams::wait_event(void* event, void* stream) {
  return Scope(runtime_, Scope::kQueue, stream)
      .call(calls_.stream_wait_event, canonical(stream), event, 0);
}

lamina_status_t Streams::query_event(void* event) { return poll(calls_.event_query, event); }

lamina_status_t Streams::synchronize_event(void* event) {
  return Scope(runtime_).call(calls_.event_synchronize, event);
}

// Fails for the null stream while a blocking stream is captured, since any use would ruin that.
lamina_status_t Streams::query_capture(void* stream, uint32_t* out_captured) {
  int capture_status = kCaptureStatusNone;
  const lamina_status_t status =
      Scope(runtime_, Scope::kRelaxed, stream)
          .call(calls_.stream_is_capturing, canonical(stream), &capture_status);
  *out_captured = capture_status != kCaptureStatusNone ? 1 : 0;
  return status;
}

lamina_status_t Streams::poll(const Function<void*>& query, void* object) const {
  const Scope scope(runtime_);
  if (scope.status() != LAMINA_OK) return scope.status();
  const int code = query(object);
  if (code == kErrorNotReady) return LAMINA_NOT_READY;
  // Before HIP 7.2.1, a capture on any thread makes the runtime refuse to answer.
  if (code == kErrorCaptureUnsupported) {
    runtime_.clear_error();
    return LAMINA_NOT_READY;
  }
  return runtime_.result(query.name, code);
}

}  // namespace lamina::gpu
