// Which file a command names, and what kind of program that is.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "options.hpp"

namespace lamina::run {

struct Program {
  std::filesystem::path file;
  std::vector<std::string> arguments;  // from the program's own name on
  bool is_python = false;
};

// Throws an Error with LAMINA_NOT_FOUND if there is none.
Program find_program(const Options& options);

// What keeps the dynamic linker from loading Lamina into `file`, such as "is statically linked".
// Empty if nothing does.
std::string obstacle_to_interception(const std::filesystem::path& file);

}  // namespace lamina::run
