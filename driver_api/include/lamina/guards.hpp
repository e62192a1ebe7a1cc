// Scopes for the loader's paired calls, for hosts and plugins alike.
#pragma once

#include <lamina/lamina.h>

#include <lamina/error.hpp>
#include <memory>

namespace lamina {

namespace detail {

// Calls the loader's slot `End` on the handle, once.
template <auto End>
struct EndWith {
  template <class Handle>
  void operator()(Handle* handle) const {
    (api().*End)(handle);
  }
};
template <class Handle, auto End>
using Scoped = std::unique_ptr<Handle, EndWith<End>>;

}  // namespace detail

// A native stream that Lamina may use only while the host allocates or transfers on it.
class BorrowedStream {
 public:
  BorrowedStream() = default;
  // Throws lamina::Error.
  BorrowedStream(lamina_chain_t* chain, void* native) {
    lamina_stream_t* stream = nullptr;
    check(api().stream_borrow(chain, native, &stream));
    stream_.reset(stream);
  }

  lamina_stream_t* get() const { return stream_.get(); }

 private:
  detail::Scoped<lamina_stream_t, &lamina_api_t::stream_return> stream_;
};

// Converts to true if the stream may be used for as long as this lives. The host stream always may.
class StreamPin {
 public:
  explicit StreamPin(lamina_stream_t* stream)
      : usable_(api().stream_pin(stream) != 0), stream_(usable_ ? stream : nullptr) {}
  StreamPin(const StreamPin&) = delete;
  StreamPin& operator=(const StreamPin&) = delete;

  explicit operator bool() const { return usable_; }

 private:
  bool usable_;
  detail::Scoped<lamina_stream_t, &lamina_api_t::stream_unpin> stream_;
};

// Declares a graph capture on the chain's driver (R7). The chain must outlive it.
class CaptureScope {
 public:
  CaptureScope() = default;
  // Throws lamina::Error.
  explicit CaptureScope(lamina_chain_t* chain) {
    check(api().capture_begin(chain));
    chain_.reset(chain);
  }

  explicit operator bool() const { return chain_ != nullptr; }
  // Ends it early. Unlike the destructor, this throws if a free that waited for the end fails.
  void end() {
    if (chain_) check(api().capture_end(chain_.release()));
  }

 private:
  detail::Scoped<lamina_chain_t, &lamina_api_t::capture_end> chain_;
};

// For plugins. Converts to false during capture. Otherwise no capture begins while it lives.
// It needs LAMINA_PLUGIN_USING(capture_allow, ...).
class OutsideCapture {
 public:
  explicit OutsideCapture(const lamina_allocator_t* self)
      : self_(api().capture_exclude(self) != 0 ? self : nullptr) {}

  explicit operator bool() const { return self_ != nullptr; }

 private:
  detail::Scoped<const lamina_allocator_t, &lamina_api_t::capture_allow> self_;
};

}  // namespace lamina
