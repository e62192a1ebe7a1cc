// Tells the objects that a forked child inherited from its own (R9).
#pragma once

#include <lamina/lamina.h>
#include <pthread.h>

#include <lamina/error.hpp>

namespace lamina::loader {

class Birth {
 public:
  bool inherited() const { return forks_at_birth_ != forks; }

  static lamina_status_t refuse() {
    return fail(LAMINA_FAILED_PRECONDITION,
                "this chain was inherited through fork, and a device cannot be used from there; "
                "start the process with spawn or exec instead");
  }

 private:
  // Written only in a new child, which has one thread.
  static inline uint32_t forks = 0;
  static inline const bool watching = pthread_atfork(nullptr, nullptr, [] { ++forks; }) == 0;

  uint32_t forks_at_birth_ = forks;
};

}  // namespace lamina::loader
