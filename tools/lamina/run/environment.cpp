#include "environment.hpp"

#include <dlfcn.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <filesystem>
#include <lamina/host.hpp>
#include <lamina/spec.hpp>
#include <vector>

namespace lamina::run {
namespace {

void set_unless_chosen(const char* name, const std::string& value) {
  if (get_variable(name).empty()) set_variable(name, value);
}

enum class Place { kFirst, kLast };

void add_to_list(const char* name, const std::string& item, Place place, char separator = ':') {
  const std::string list = get_variable(name);
  if (concat(separator, list, separator).find(concat(separator, item, separator)) !=
      std::string::npos) {
    return;
  }
  if (list.empty()) return set_variable(name, item);
  set_variable(
      name, place == Place::kFirst ? concat(item, separator, list) : concat(list, separator, item));
}

// The folder of liblamina.so.
std::filesystem::path library_folder() {
  Dl_info library{};
  dladdr(api().version, &library);
  const std::filesystem::path folder = std::filesystem::canonical(library.dli_fname).parent_path();
  if (folder.native().find(':') == std::string::npos) return folder;
  throw Error(LAMINA_UNSUPPORTED, "Lamina is installed in ", folder.native(),
              ", and no search path can hold a colon; move it");
}

std::string chosen_chain() {
  const std::string spec = get_variable("LAMINA_CHAIN");
  return spec.empty() ? "auto+arena" : spec;
}

// The plugins of that chain, innermost first. One that is named by its path gives its own name.
std::vector<std::string> chosen_plugins() {
  std::vector<std::string> names;
  for (const LinkSpec& link : parse_spec(chosen_chain())) {
    const lamina_plugin_t* plugin = nullptr;
    const bool is_path = link.name.find('/') != std::string::npos;
    const bool is_loaded = is_path && api().plugin_find(link.name.c_str(), &plugin) == LAMINA_OK;
    names.emplace_back(is_loaded ? plugin->name : link.name);
  }
  return names;
}

// Asks no driver, since the job may never use one.
bool expects_hip() {
  const std::string driver = chosen_plugins().front();
  if (driver == "hip" || driver == "cuda") return driver == "hip";
  return access("/dev/kfd", F_OK) == 0 && access("/dev/nvidiactl", F_OK) != 0;
}

void load_into_every_process(const std::filesystem::path& library) {
  if (!std::filesystem::exists(library)) {
    throw Error(LAMINA_UNAVAILABLE, library.native(), " is missing; install Lamina again");
  }
  std::string name = library;
  // A space ends an item of LD_PRELOAD, but not of LD_LIBRARY_PATH.
  if (name.find(' ') != std::string::npos) {
    add_to_list("LD_LIBRARY_PATH", library.parent_path(), Place::kLast);
    name = library.filename();
  }
  // Last, so that a library of the user's that wraps the same calls still sees them.
  add_to_list("LD_PRELOAD", name, Place::kLast);
  add_to_list("LD_AUDIT", name, Place::kLast);

  // Under an auditor, glibc sizes static thread-local storage before it has seen the program's
  // libraries. This is room for the likes of jemalloc; more would not fit the smallest stacks.
  const std::string tunable = "glibc.rtld.optional_static_tls=";
  if (get_variable("GLIBC_TUNABLES").find(tunable) == std::string::npos) {
    add_to_list("GLIBC_TUNABLES", tunable + "8192", Place::kLast);
  }
}

}  // namespace

std::string get_variable(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : "";
}

void set_variable(const char* name, const std::string& value) {
  if (setenv(name, value.c_str(), /*replace=*/1) != 0) throw std::bad_alloc();
}

void reach_frameworks() {
  for (const char* framework : {"torch", "cupy", "numba", "rmm"}) {
    add_to_list("LAMINA_FRAMEWORKS", framework, Place::kFirst, ',');
  }
  add_to_list("PYTHONPATH", (library_folder() / LAMINA_STARTUP_FOLDER).lexically_normal(),
              Place::kFirst);
}

// lamina/_usage.py knows the log by this name.
void begin_usage_log() {
  const int log = memfd_create("lamina-run", 0);
  if (log >= 0) set_variable("LAMINA_RUN_LOG", concat("/proc/", getpid(), "/fd/", log));
}

void intercept_vendors() {
  load_into_every_process(library_folder() / "liblamina-preload.so");
  set_variable("LAMINA_INTERCEPT", "1");
  // XLA's other allocators cut up memory themselves, or map it without an allocation call.
  set_unless_chosen("XLA_PYTHON_CLIENT_ALLOCATOR", expects_hip() ? "platform" : "cuda_async");
  set_unless_chosen("XLA_PYTHON_CLIENT_PREALLOCATE", "false");
  // NCCL would share a graph's buffers as if each were a whole allocation of the vendor's.
  set_unless_chosen("NCCL_GRAPH_REGISTER", "0");
}

void explain_exhaustion() {
  set_unless_chosen("LAMINA_EXPLAIN", std::filesystem::current_path());
  set_variable("LAMINA_EXPLAIN_COMMAND",
               std::filesystem::canonical("/proc/self/exe").replace_filename("lamina"));
}

void require_debug_layer() {
  const bool has_it = std::ranges::count(chosen_plugins(), "debug") != 0;
  if (!has_it) set_variable("LAMINA_CHAIN", chosen_chain() + "+debug");
}

}  // namespace lamina::run
