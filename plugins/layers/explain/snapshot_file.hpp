#pragma once

#include <cstdio>

#include "history.hpp"

namespace lamina::explain {

// Writes a PyTorch memory snapshot that ends with the refusal. It is a pickle, since that can name
// a call stack again without repeating it. Errors show in `file`.
void write_snapshot(std::FILE* file, const Window& window, const Refusal& refusal);

}  // namespace lamina::explain
