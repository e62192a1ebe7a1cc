// Fills, copies, reads and writes, at any offset and of any size.
#pragma once

#include "memory.hpp"
#include "streams.hpp"

namespace lamina::vulkan {

// The driver's own coherent host memory, which counts in no statistic.
class Scratch {
 public:
  // Byte N of the buffer has the value N, and the staging area follows.
  static constexpr uint64_t kStagingOffset = 256;
  static constexpr uint64_t kStagingSize = kMiB;

  Scratch(Device& device, const Vector<Heap>& heaps);

  VkBuffer buffer() const { return allocation_.buffer(); }
  std::byte* staging() const { return staging_; }
  lamina_span_t staging_span(uint64_t size) const {
    return slice(allocation_.whole().span, kStagingOffset, size);
  }

 private:
  Allocation allocation_;
  std::byte* staging_ = nullptr;
};

class Transfer {
 public:
  Transfer(const Device& device, const Scratch& scratch, Streams& streams)
      : device_(device), scratch_(scratch), streams_(streams) {}

  lamina_capability_t capability();
  lamina_status_t fill(const lamina_span_t* target, uint32_t pattern, uint32_t pattern_size,
                       lamina_stream_t* stream);

 private:
  // Queues what `record` records, which uses only `spans`.
  template <class Record>
  void run(lamina_stream_t* stream, std::initializer_list<lamina_span_t> spans, Record record);

  lamina_status_t copy(const lamina_span_t* source, const lamina_span_t* target,
                       lamina_stream_t* stream);
  lamina_status_t read(const lamina_span_t* source, void* target);
  lamina_status_t write(const void* source, const lamina_span_t* target);

  const Device& device_;
  const Scratch& scratch_;
  Streams& streams_;
  std::mutex staging_mutex_;
};

}  // namespace lamina::vulkan
