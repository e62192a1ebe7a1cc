#include "program.hpp"

#include <link.h>
#include <sys/stat.h>
#include <sys/xattr.h>
#include <unistd.h>

#include <cstdlib>
#include <cstring>
#include <fstream>
#include <lamina/error.hpp>
#include <optional>
#include <sstream>

namespace lamina::run {
namespace {

namespace fs = std::filesystem;

bool is_file(const fs::path& path) {
  std::error_code unreadable;
  return fs::is_regular_file(path, unreadable);
}

bool is_executable(const fs::path& path) {
  return is_file(path) && access(path.c_str(), X_OK) == 0;
}

// Enough for the first two lines of a script. Reading from a pipe would take the program's input.
std::string start_of(const fs::path& file) {
  if (!is_file(file)) return {};
  std::string start(1024, '\0');
  std::ifstream stream(file, std::ios::binary);
  start.resize(stream.read(start.data(), static_cast<std::streamsize>(start.size())).gcount());
  return start;
}

// As in python, python3.12 or python3.13t, but not python3-config.
bool names_python(const fs::path& path) {
  const std::string name = path.filename();
  return name.starts_with("python") &&
         name.find_first_not_of("0123456789.dt", std::strlen("python")) == std::string::npos;
}

// The words of the first line, after "#!".
std::vector<std::string> shebang_of(const std::string& start) {
  if (!start.starts_with("#!")) return {};
  std::istringstream line(start.substr(2, start.find('\n') - 2));
  std::vector<std::string> words;
  for (std::string word; line >> word;) words.push_back(word);
  return words;
}

bool is_python_script(const std::string& start) {
  for (const std::string& word : shebang_of(start)) {
    if (names_python(word)) return true;
  }
  // What pip writes when the interpreter's path is long or has a space.
  return start.starts_with("#!/bin/sh\n'''exec'");
}

// As a shell does.
std::optional<fs::path> search_path(const std::string& name) {
  if (name.find('/') != std::string::npos) {
    return access(name.c_str(), F_OK) == 0 ? std::optional<fs::path>(name) : std::nullopt;
  }
  const char* variable = std::getenv("PATH");
  std::istringstream folders(concat(variable != nullptr ? variable : "/bin:/usr/bin", ":"));
  for (std::string folder; std::getline(folders, folder, ':');) {
    fs::path file = fs::path(folder.empty() ? "." : folder) / name;
    if (is_executable(file)) return file;
  }
  return std::nullopt;
}

// Whether `name` is for the interpreter, rather than a program to start.
bool is_for_python(const std::string& name, bool has_named_python) {
  const fs::path path = name;
  const std::string start = start_of(path);
  std::error_code absent;
  if (name == "-" || is_file(path / "__main__.py")) return true;
  if (!fs::exists(path, absent)) return path.extension() == ".py" && !search_path(name);
  if (fs::is_directory(path, absent) || start.starts_with(ELFMAG)) return false;
  if (path.extension() == ".py" || is_python_script(start)) {
    // An executable script names its own interpreter.
    return has_named_python || !is_executable(path) || !start.starts_with("#!");
  }
  return !start.starts_with("#!") && (has_named_python || path.extension() == ".pyc");
}

template <class Header>
bool read_header(std::ifstream& stream, uint64_t offset, Header& out) {
  stream.seekg(static_cast<std::streamoff>(offset));
  return static_cast<bool>(stream.read(reinterpret_cast<char*>(&out), sizeof(out)));
}

std::string obstacle_in_binary(const fs::path& file) {
  std::ifstream stream(file, std::ios::binary);
  ElfW(Ehdr) header{};
  if (!read_header(stream, 0, header) || std::memcmp(header.e_ident, ELFMAG, SELFMAG) != 0) {
    return {};
  }
  if (header.e_ident[EI_CLASS] != ELFCLASS64) return "is a 32-bit program";
  ElfW(Phdr) segment{};
  for (uint64_t index = 0; index < header.e_phnum; ++index) {
    if (!read_header(stream, header.e_phoff + index * header.e_phentsize, segment)) return {};
    if (segment.p_type == PT_INTERP) return {};
  }
  return "is statically linked";
}

}  // namespace

Program find_program(const Options& options) {
  Program program{.arguments = options.command};
  std::vector<std::string>& arguments = program.arguments;
  if (options.is_module || is_for_python(arguments.front(), !options.python.empty())) {
    if (!options.is_module && arguments.front().starts_with('-') && arguments.front() != "-") {
      arguments.insert(arguments.begin(), "--");
    }
    arguments.insert(arguments.begin(), options.python.empty() ? "python3" : options.python);
    program.is_python = true;
  }
  const std::string& name = arguments.front();
  const std::optional<fs::path> file = search_path(name);
  if (!file) {
    const bool is_path = name.find('/') != std::string::npos;
    throw Error(LAMINA_NOT_FOUND, "there is no program '", name, "'", is_path ? "" : " on the PATH",
                is_executable(name) ? concat("; write ./", name) : "");
  }
  program.file = *file;
  program.is_python = program.is_python || names_python(*file) || is_python_script(start_of(*file));
  return program;
}

std::string obstacle_to_interception(const fs::path& file) {
  if (const auto shebang = shebang_of(start_of(file)); !shebang.empty()) {
    const std::string obstacle = is_file(shebang[0]) ? obstacle_in_binary(shebang[0]) : "";
    return obstacle.empty() ? "" : concat("runs on ", shebang[0], ", which ", obstacle);
  }
  struct stat status {};
  if (!is_file(file) || stat(file.c_str(), &status) != 0) return {};
  if ((status.st_mode & S_ISUID) != 0) return "is setuid";
  if ((status.st_mode & S_ISGID) != 0 && (status.st_mode & S_IXGRP) != 0) return "is setgid";
  if (getxattr(file.c_str(), "security.capability", nullptr, 0) > 0) return "has file capabilities";
  return obstacle_in_binary(file);
}

}  // namespace lamina::run
