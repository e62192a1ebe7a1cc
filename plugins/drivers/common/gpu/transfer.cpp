#include "gpu/transfer.hpp"

#include <algorithm>
#include <lamina/plugin.hpp>

#include "gpu/span.hpp"

namespace lamina::gpu {

lamina_capability_t Transfer::capability() {
  static constexpr lamina_transfer_table_t kTable = {
      sizeof(kTable),        slot<&Transfer::fill>,  slot<&Transfer::copy>,
      slot<&Transfer::read>, slot<&Transfer::write>,
  };
  return {&kTable, this};
}

uint64_t Transfer::stretch(const lamina_span_t& span, uint64_t offset) const {
  const uint64_t rest = span.size - offset;
  if (runtime_.traits().transfers_cross_pages || !in_range(span)) return rest;
  return std::min(rest, page_granularity_ - (span.offset + offset) % page_granularity_);
}

template <class Enqueue>
lamina_status_t Transfer::run(const lamina_span_t& source, const lamina_span_t& target,
                              const lamina_stream_t* stream, Enqueue enqueue) const {
  const Scope scope = stream == LAMINA_HOST_STREAM ? Scope(runtime_)
                                                   : Scope(runtime_, Scope::kQueue, stream->native);
  if (scope.status() != LAMINA_OK) return scope.status();
  lamina_status_t status = LAMINA_OK;
  for (uint64_t offset = 0; offset < target.size && status == LAMINA_OK;) {
    const uint64_t size = std::min(stretch(source, offset), stretch(target, offset));
    status = enqueue(offset, size, streams_.queue(stream));
    offset += size;
  }
  // Even after a failure, since earlier stretches may still be using the caller's memory.
  keep_first(status, streams_.finish(stream));
  return status;
}

lamina_status_t Transfer::fill(const lamina_span_t* target, uint32_t pattern, uint32_t pattern_size,
                               lamina_stream_t* stream) {
  if (pattern_size != 1 && pattern_size != 2 && pattern_size != 4) {
    return fail(LAMINA_INVALID_ARGUMENT, "a pattern has 1, 2 or 4 bytes, not ", pattern_size);
  }
  if (address_of(*target) % pattern_size != 0) {
    return fail(LAMINA_INVALID_ARGUMENT, "a fill with a ", pattern_size,
                "-byte pattern needs an address that is a multiple of ", pattern_size);
  }
  const Calls& calls = runtime_.calls();
  return run(*target, *target, stream, [&](uint64_t offset, uint64_t size, void* queue) {
    void* start = to_pointer(address_of(*target) + offset);
    switch (pattern_size) {
      case 1:
        return runtime_.call(calls.fill8, start, static_cast<uint8_t>(pattern), size, queue);
      case 2:
        return runtime_.call(calls.fill16, start, static_cast<uint16_t>(pattern), size / 2, queue);
      default:
        return runtime_.call(calls.fill32, start, pattern, size / 4, queue);
    }
  });
}

lamina_status_t Transfer::copy(const lamina_span_t* source, const lamina_span_t* target,
                               lamina_stream_t* stream) {
  return run(*source, *target, stream, [&](uint64_t offset, uint64_t size, void* queue) {
    return runtime_.copy(to_pointer(address_of(*target) + offset),
                         to_pointer(address_of(*source) + offset), size, queue);
  });
}

lamina_status_t Transfer::read(const lamina_span_t* source, void* target) {
  const lamina_span_t host = {to_address(target), 0, source->size};
  return copy(source, &host, LAMINA_HOST_STREAM);
}

lamina_status_t Transfer::write(const void* source, const lamina_span_t* target) {
  const lamina_span_t host = {to_address(source), 0, target->size};
  return copy(&host, target, LAMINA_HOST_STREAM);
}

}  // namespace lamina::gpu
