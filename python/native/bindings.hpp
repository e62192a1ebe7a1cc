// What the parts of the extension module share. The package's own classes wrap these handles.
#pragma once

#include <nanobind/nanobind.h>
#include <unistd.h>

#include <lamina/guards.hpp>
#include <lamina/host.hpp>
#include <memory>

namespace lamina::python {

namespace nb = nanobind;

// Before 3.14, Python unwinds a daemon thread that asks for its lock once the program is ending. In
// a destructor that would abort the process, so the thread stops here instead, as in later
// versions.
template <class Call>
void asking_for_python(Call call) noexcept {
  try {
    call();
  } catch (...) {
    for (;;) pause();
  }
}

// For calls that may wait, for the device or for a lock that a waiting thread holds.
class WithoutPython {
 public:
  WithoutPython() = default;
  WithoutPython(const WithoutPython&) = delete;
  WithoutPython& operator=(const WithoutPython&) = delete;
  ~WithoutPython() {
    asking_for_python([this] { PyEval_RestoreThread(thread_); });
  }

 private:
  PyThreadState* thread_ = PyEval_SaveThread();
};
using Unlocked = nb::call_guard<WithoutPython>;

// Owns a value whose destructor may wait, and runs that without Python's lock.
template <class T>
class BlockingValue {
 public:
  explicit BlockingValue(T value) : value_(std::make_unique<T>(std::move(value))) {}
  BlockingValue(BlockingValue&&) noexcept = default;
  ~BlockingValue() {
    if (!value_) return;
    const WithoutPython unlocked;
    value_.reset();
  }

  const T& operator*() const { return *value_; }
  const T* operator->() const { return value_.get(); }

 private:
  std::unique_ptr<T> value_;
};

// Its deleter closes it or returns it.
using StreamPointer = std::shared_ptr<lamina_stream_t>;
using PyStream = BlockingValue<StreamPointer>;
using PyBuffer = BlockingValue<Buffer>;

inline lamina_stream_t* stream_or_host(const PyStream* stream) {
  return stream != nullptr ? (*stream)->get() : LAMINA_HOST_STREAM;
}

// Messages and specs may quote paths, which need not be UTF-8.
inline nb::str decoded(const char* text) {
  return nb::steal<nb::str>(PyUnicode_DecodeFSDefault(text));
}

std::string flag_names(uint32_t set, uint32_t flags);

void bind_buffers(nb::module_& module);
void bind_chains(nb::module_& module);
void bind_findings(nb::module_& module);

}  // namespace lamina::python
