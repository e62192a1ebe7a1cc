// Tells the objects that a forked child inherited from its own (R9).
#pragma once

#include <lamina/lamina.h>
#include <pthread.h>

#include <lamina/error.hpp>

namespace lamina::loader {

// The process in which an object was made. An inherited object must take none of its locks, since
// a thread that held one at the fork does not exist in the child.
class ForkGeneration {
 public:
  ForkGeneration() {
    [[maybe_unused]] static const int counting = pthread_atfork(nullptr, nullptr, [] { ++forks; });
  }

  bool inherited() const { return generation_ != forks; }

 private:
  // Written only in a new child, which has one thread.
  static inline constinit uint32_t forks = 0;

  uint32_t generation_ = forks;
};

inline lamina_status_t refuse_inherited() {
  return fail(LAMINA_FAILED_PRECONDITION,
              "this chain was inherited through fork, and a device cannot be used from there; "
              "start the process with spawn or exec instead");
}

}  // namespace lamina::loader
