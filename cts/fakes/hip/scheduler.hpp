// When queued work runs: a little later, or when something waits for it, whichever comes first.
#pragma once

#include "state.hpp"

namespace lamina::sim {

// Resolves the null and per-thread handles too.
std::shared_ptr<Stream> find_stream(hipStream_t handle);
const std::shared_ptr<Stream>& null_stream(int device);

// The point after the stream's work, and after the work that it implicitly waits for.
Point mark(const std::shared_ptr<Stream>& stream);
void submit(const std::shared_ptr<Stream>& stream, Operation operation);

// These release the lock while a host function holds them up. They run nothing but what they wait
// for, so that a wait for the wrong thing shows.
void wait_for(const Point& point);
void wait_for_device(int device);

// The first queued operation that touches the range, among those submitted before `before`.
const Operation* find_user(uint64_t address, uint64_t size, uint64_t before = UINT64_MAX);
void require_unused(uint64_t address, uint64_t size);

}  // namespace lamina::sim
