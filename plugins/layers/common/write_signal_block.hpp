#pragma once

#include <pthread.h>

#include <csignal>

namespace lamina {

// A write past the limit on file size, or to a pipe with no reader, would kill the process.
class WriteSignalBlock {
 public:
  WriteSignalBlock() {
    sigemptyset(&signals_);
    sigaddset(&signals_, SIGXFSZ);
    sigaddset(&signals_, SIGPIPE);
    pthread_sigmask(SIG_BLOCK, &signals_, &before_);
  }
  WriteSignalBlock(const WriteSignalBlock&) = delete;
  WriteSignalBlock& operator=(const WriteSignalBlock&) = delete;
  ~WriteSignalBlock() { pthread_sigmask(SIG_SETMASK, &before_, nullptr); }

  void discard_raised() const {
    const timespec no_wait{};
    sigtimedwait(&signals_, nullptr, &no_wait);
  }

 private:
  sigset_t signals_{};
  sigset_t before_{};
};

}  // namespace lamina
