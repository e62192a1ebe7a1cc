// `lamina run`, for the native command and for the wheel.
#pragma once

namespace lamina::run {

inline constexpr const char* kSummary = "Run any program on Lamina";

// `arguments[0]` is ignored. Returns an exit status, unless this process becomes the program.
int main(int count, char** arguments);

}  // namespace lamina::run
