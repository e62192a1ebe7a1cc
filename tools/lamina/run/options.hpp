// What the command line of `lamina run` asks for.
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
  bool is_module = false;            // the command starts with Python's -m
  std::vector<std::string> command;  // the program and its arguments; never empty

  bool asks_for_interception() const { return intercept || defer_frees || !pass_through.empty(); }
};

}  // namespace lamina::run
