// The call stacks that findings show.
#pragma once

#include <lamina/stacks.h>

#include "text.hpp"

namespace lamina::debug {

using StackText = Text<6144>;

// Enough of the caller's stack to show `frames` frames.
lamina_stack_t capture_stack(uint32_t frames);

// A line for each of the innermost `frames` frames. Up to as many more follow from the program's
// own scripts, since a framework's frames alone can fill the first.
StackText describe_stack(lamina_stack_t stack, uint32_t frames);

}  // namespace lamina::debug
