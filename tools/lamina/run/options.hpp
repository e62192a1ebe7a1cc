// The command line of `lamina run`.
#pragma once

#include <string>
#include <vector>

#include "command_line.hpp"

namespace lamina::run {

struct Options {
  std::string chain;         // empty for the default
  std::string python;        // empty if none was named
  std::string pass_through;  // a size, or empty
  bool intercept = false;
  bool defer_frees = false;
  bool explain = false;
  bool fail_on_findings = false;
  bool is_module = false;            // the command follows -m
  std::vector<std::string> command;  // the program and its arguments
};

// Parsing with the result fills `options`.
cli::Subcommand describe_command(Options& options);

}  // namespace lamina::run
