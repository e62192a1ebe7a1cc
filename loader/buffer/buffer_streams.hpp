// The streams that a buffer is used on, besides the one that it was allocated on.
#pragma once

#include <algorithm>
#include <lamina/host_memory.hpp>
#include <span>

#include "stream/stream_reference.hpp"

namespace lamina::loader {

// Not thread-safe. A stream keeps its position, so a reader may go by index while others add.
class BufferStreams {
 public:
  explicit BufferStreams(HostMemory memory) : references_(memory), current_(memory) {}

  size_t size() const { return references_.size(); }
  // The host stream, for one that has ended.
  Stream* at(size_t index) const { return references_[index].get(); }

  // After this, the next `add` cannot fail.
  void reserve() {
    reserve_more(references_);
    current_.reserve(references_.capacity());
  }

  // Takes the place of a stream that has ended, so a long-lived buffer does not collect them all.
  void add(lamina_stream_t* stream) {
    if (position_of(stream) != references_.end()) return;
    if (const auto ended = position_of(nullptr); ended != references_.end()) {
      *ended = StreamReference::share(stream);
      return;
    }
    reserve();
    references_.push_back(StreamReference::share(stream));
  }

  // Valid until the next call. Needs no memory.
  std::span<lamina_stream_t* const> current() {
    current_.clear();
    for (const StreamReference& reference : references_) {
      if (Stream* stream = reference.get()) current_.push_back(stream);
    }
    return current_;
  }

  void clear() { references_.clear(); }

 private:
  Vector<StreamReference>::iterator position_of(const lamina_stream_t* stream) {
    return std::find_if(references_.begin(), references_.end(),
                        [&](const StreamReference& each) { return each.get() == stream; });
  }

  Vector<StreamReference> references_;
  Vector<lamina_stream_t*> current_;
};

}  // namespace lamina::loader
