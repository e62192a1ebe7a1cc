// Telling the user's own code from libraries in a call stack.
#pragma once

#include <lamina_traces/trace.hpp>
#include <span>

namespace lamina::cli {

// The innermost frame that is the user's; failing that, the innermost outside PyTorch, or of all.
// Empty for an empty stack.
std::string users_line(const traces::Stack& stack);

// The file of the user's outermost Python frame, or nothing.
std::string users_script(const traces::Stack& stack);

// The frames from the outermost call that goes through a model's layers, such as `forward`, out to
// the program's start. Empty if the stack is in no such call.
std::span<const std::string> call_into_model(const traces::Stack& stack);

// A frame in about `most` bytes. It keeps the function, the file's name and the line.
std::string shorten_frame(std::string_view frame, size_t most);

}  // namespace lamina::cli
