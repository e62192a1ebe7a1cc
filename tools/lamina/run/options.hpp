// The command line of `lamina run`.
#pragma once

#include <string>
#include <vector>

namespace lamina::run {

struct Options {
  std::string chain;         // empty for the default
  std::string python;        // empty if none was named
  std::string pass_through;  // a size, or empty
  bool intercept = false;
  bool defer_frees = false;
  bool explain = false;
  bool fail_on_findings = false;
  bool help = false;
  bool is_module = false;            // the command follows -m
  std::vector<std::string> command;  // the program and its arguments
};

extern const char* const kUsage;
extern const char* const kHelp;

// Throws an Error with LAMINA_INVALID_ARGUMENT for a bad call.
Options parse_options(int count, char** arguments);

}  // namespace lamina::run
