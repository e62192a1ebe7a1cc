// The transfer capability.
#pragma once

#include <lamina/lamina.h>

#include "gpu/runtime.hpp"
#include "gpu/streams.hpp"

namespace lamina::gpu {

class Transfer {
 public:
  Transfer(const Runtime& runtime, const Streams& streams, uint64_t page_granularity)
      : runtime_(runtime), streams_(streams), page_granularity_(page_granularity) {}

  lamina_capability_t capability();

 private:
  lamina_status_t fill(const lamina_span_t* target, uint32_t pattern, uint32_t pattern_size,
                       lamina_stream_t* stream);
  lamina_status_t copy(const lamina_span_t* source, const lamina_span_t* target,
                       lamina_stream_t* stream);
  lamina_status_t read(const lamina_span_t* source, void* target);
  lamina_status_t write(const void* source, const lamina_span_t* target);

  // Calls `enqueue(offset, size, native_stream)` for each stretch that the vendor takes at once.
  template <class Enqueue>
  lamina_status_t run(const lamina_span_t& source, const lamina_span_t& target,
                      const lamina_stream_t* stream, Enqueue enqueue) const;
  uint64_t stretch(const lamina_span_t& span, uint64_t offset) const;

  const Runtime& runtime_;
  const Streams& streams_;
  uint64_t page_granularity_;
};

}  // namespace lamina::gpu
