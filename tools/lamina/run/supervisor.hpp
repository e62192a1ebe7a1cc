// Running a program as a child, for when something must be done after it ends.
#pragma once

#include <functional>

namespace lamina::run {

// Calls `start` in a child, which exits with the result. Passes on the signals that this process
// gets meanwhile, and returns the child's status as `waitpid` gives it.
int supervise(const std::function<int()>& start);

// Returns the exit status in `wait_status`, or dies of the signal in it.
int end_as(int wait_status);

}  // namespace lamina::run
