#pragma once

namespace lamina::run {

// `arguments[0]` is ignored. Returns an exit status, unless this process becomes the program.
// Throws for a bad call.
int main(int count, char** arguments);

}  // namespace lamina::run
