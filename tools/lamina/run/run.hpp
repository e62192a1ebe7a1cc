// `lamina run`.
#pragma once

#include "options.hpp"

namespace lamina::run {

// Returns an exit status, unless this process becomes the program. Throws if it cannot prepare one.
int run_program(const Options& options);

}  // namespace lamina::run
