// The streams capability, and the private stream that stands in for the host stream.
#pragma once

#include <lamina/lamina.h>

#include "gpu/runtime.hpp"

namespace lamina::gpu {

class Streams {
 public:
  explicit Streams(const Runtime& runtime);
  Streams(const Streams&) = delete;
  Streams& operator=(const Streams&) = delete;
  ~Streams();

  lamina_capability_t capability() { return {&table_, this}; }

  // Where work for `stream` is queued. The private stream never waits for another.
  void* queue(const lamina_stream_t* stream) const;
  // Completes work that was queued for the host stream. The device must be current.
  lamina_status_t finish(const lamina_stream_t* stream) const;
  lamina_status_t synchronize_device();

 private:
  lamina_status_t create_stream(void** out);
  void destroy_stream(void* stream);
  lamina_status_t identify_stream(void* stream, uint64_t* out_id, uint32_t* out_per_thread);
  lamina_status_t query_stream(void* stream);
  lamina_status_t synchronize_stream(void* stream);
  lamina_status_t launch_host_function(void* stream, void (*function)(void*), void* user);
  lamina_status_t create_event(void** out);
  void destroy_event(void* event);
  lamina_status_t record_event(void* event, void* stream);
  lamina_status_t record_device_event(void* event);
  void* resolve_stream(void* stream) const;
  lamina_status_t wait_event(void* event, void* stream);
  lamina_status_t query_event(void* event);
  lamina_status_t synchronize_event(void* event);
  lamina_status_t query_capture(void* stream, uint32_t* out_captured);
  lamina_status_t poll(const Function<void*>& query, void* object) const;

  const Runtime& runtime_;
  const Calls& calls_;
  lamina_streams_table_t table_{};
  void* private_stream_ = nullptr;
};

}  // namespace lamina::gpu
