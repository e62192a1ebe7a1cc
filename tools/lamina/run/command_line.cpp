#include "command_line.hpp"

#include <getopt.h>

#include <cstdio>
#include <lamina/error.hpp>
#include <sstream>

namespace lamina::cli {
namespace {

// Beyond every letter, so that `getopt_long` tells the two kinds of option apart.
constexpr int kFirstLongCode = 256;

bool is_long(const Option& option) { return option.name.starts_with("--"); }

std::string describe(const Option& option) {
  constexpr size_t kIndent = 28;
  constexpr size_t kWidth = 100;
  std::string text;
  std::string line = concat("  ", option.name, " ", option.value);
  line.resize(std::max(line.size(), kIndent), ' ');
  std::istringstream words(option.help);
  for (std::string word; words >> word; line += " " + word) {
    if (line.size() + word.size() >= kWidth) {
      text += std::exchange(line, std::string(kIndent, ' ')) + "\n";
    }
  }
  return text + line + "\n";
}

}  // namespace

std::string Subcommand::help() const {
  std::string text = concat("usage: ", usage, "\n\n", summary, "\n\nOptions:\n");
  for (const Option& option : options) text += describe(option);
  return text + describe({"-h, --help", "", "Print this help and exit"}) + footer;
}

void Subcommand::refuse(const std::string& cause) const {
  throw Error(LAMINA_INVALID_ARGUMENT, cause, "\nusage: ", usage);
}

bool Subcommand::parse(int count, char** arguments, std::vector<std::string>& out) const {
  // With '-', operands come back in order as code 1, whatever POSIXLY_CORRECT says.
  std::string letters = takes_a_command ? "+:h" : "-:h";
  std::vector<option> names = {{"help", no_argument, nullptr, 'h'}};
  const auto code_of = [&](const Option& each) {
    return is_long(each) ? kFirstLongCode + static_cast<int>(&each - options.data()) : each.name[1];
  };
  for (const Option& each : options) {
    const int takes = each.value.empty() ? no_argument : required_argument;
    if (is_long(each)) names.push_back({&each.name[2], takes, nullptr, code_of(each)});
    if (!is_long(each)) letters += concat(each.name[1], takes == no_argument ? "" : ":");
  }
  names.emplace_back();

  for (bool has_ended = false; !has_ended && optind < count;) {
    const std::string word = arguments[optind];
    const int code = getopt_long(count, arguments, letters.c_str(), names.data(), nullptr);
    if (code == ':') refuse(word + " needs a value");
    if (code == '?') refuse("there is no option " + word);
    if (code == 'h') {
      std::fputs(help().c_str(), stdout);
      return false;
    }
    if (code == 1) out.emplace_back(optarg);
    has_ended = code == -1 || (takes_a_command && code < kFirstLongCode);
    for (const Option& each : options) {
      if (code_of(each) != code) continue;
      const std::string value = each.value.empty() ? "" : optarg;
      if (!each.value.empty() && value.find_first_not_of(" \t\n") == std::string::npos) {
        refuse(each.name + " is empty");
      }
      try {
        each.read(value);
      } catch (const Error& error) {
        refuse(concat(each.name, ": ", error.what()));
      }
    }
  }
  out.insert(out.end(), arguments + optind, arguments + count);
  return true;
}

}  // namespace lamina::cli
