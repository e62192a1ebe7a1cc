// A subcommand's options as a table, which both `getopt_long` and the help are made from.
#pragma once

#include <functional>
#include <string>
#include <vector>

namespace lamina::cli {

struct Option {
  std::string name;   // such as "--chain" or "-m"
  std::string value;  // its form, such as "SPEC"; empty for a flag
  std::string help;
  std::function<void(const std::string& value)> read;  // may throw
};

inline Option flag(std::string name, bool& target, std::string help) {
  return {std::move(name), "", std::move(help), [&target](const std::string&) { target = true; }};
}

struct Subcommand {
  std::string usage;
  std::string summary;
  std::vector<Option> options;
  std::string footer;
  // The first operand, or a short option's value, begins another program's command line.
  bool takes_a_command = false;

  std::string help() const;
  // Appends the operands to `out`. Returns false if it printed the help instead, and throws for a
  // bad call. `arguments[0]` is ignored.
  bool parse(int count, char** arguments, std::vector<std::string>& out) const;
  [[noreturn]] void refuse(const std::string& cause) const;
};

}  // namespace lamina::cli
