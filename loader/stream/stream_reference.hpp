// How a block that may outlive its stream remembers that stream.
#pragma once

#include <utility>

#include "stream/stream_table.hpp"

namespace lamina::loader {

// Keeps an unregistered stream's object from going to another stream. A stream that Lamina destroys
// gives up its object at once, and the reference then knows that it has ended.
class StreamReference {
 public:
  StreamReference() = default;
  // Takes over a reference that the table has counted. `stream` may be NULL.
  explicit StreamReference(Stream* stream)
      : stream_(stream),
        generation_(stream != nullptr ? stream->registration.generation.load() : 0) {}
  StreamReference(StreamReference&& other) noexcept
      : stream_(std::exchange(other.stream_, nullptr)), generation_(other.generation_) {}
  StreamReference& operator=(StreamReference other) noexcept {
    std::swap(stream_, other.stream_);
    generation_ = other.generation_;
    return *this;
  }
  ~StreamReference() {
    if (stream_ != nullptr) StreamTable::release(*stream_);
  }

  static StreamReference share(lamina_stream_t* stream) {
    if (stream != nullptr) StreamTable::retain(*Stream::of(stream));
    return StreamReference(Stream::of(stream));
  }

  // The stream; or the host stream, if all of its work is done and no more can come.
  Stream* get() const {
    return stream_ != nullptr && stream_->registration.generation == generation_ ? stream_
                                                                                 : nullptr;
  }
  // The same object as at first, whatever it now stands for.
  Stream* object() const { return stream_; }

  // Whether `handle`, passed by the calling thread, can only mean this stream.
  bool is_named_by(void* handle) const {
    // The generation comes last, so that it shows whether the other two were still this stream's.
    return stream_->registration.handle == handle &&
           (!stream_->registration.per_thread || stream_->table.is_meant_here(*stream_)) &&
           get() != nullptr;
  }

 private:
  Stream* stream_ = nullptr;
  uint32_t generation_ = 0;
};

}  // namespace lamina::loader
