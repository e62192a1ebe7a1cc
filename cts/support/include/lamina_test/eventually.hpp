// For what another library does on a thread of its own, and does not announce.
#pragma once

#include <chrono>
#include <thread>

namespace lamina::test {

// Returns as soon as `holds()` does, or false after several seconds.
template <class Condition>
bool eventually(Condition holds) {
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::seconds(5);
  while (!holds()) {
    if (std::chrono::steady_clock::now() > deadline) return false;
    std::this_thread::yield();
  }
  return true;
}

}  // namespace lamina::test
