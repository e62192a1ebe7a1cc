#include "registry/registry.hpp"

#include <dlfcn.h>
#include <pthread.h>

#include <cstdlib>
#include <filesystem>
#include <lamina/error.hpp>
#include <map>
#include <memory>
#include <mutex>
#include <set>

#include "base/errors.hpp"
#include "base/sized.hpp"
#include "base/text.hpp"
#include "registry/spelling.hpp"

namespace lamina::loader {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kFilePrefix = "lamina-";
constexpr std::string_view kFileSuffix = ".so";

struct Entry {
  lamina_plugin_t plugin;
  std::string path;
};

// `mutex` protects `entries`. It is never held while a plugin's code runs.
struct Registry {
  std::mutex mutex;
  std::map<std::string, Entry> entries;  // by name, or by path for those that a spec named so
  fs::path own_folder;
};

// Made on first use and never destroyed, since static constructors and destructors may make chains.
Registry& registry() {
  static Registry* const only = [] {
    Dl_info self{};
    dladdr(&kFilePrefix, &self);
    std::error_code ignored;
    const fs::path library = fs::canonical(self.dli_fname, ignored);
    const auto unlock = [] { registry().mutex.unlock(); };
    pthread_atfork([] { registry().mutex.lock(); }, unlock, unlock);
    return new Registry{.own_folder = library.parent_path() / "lamina"};
  }();
  return *only;
}

// At load at the latest: the library's path may be relative to a directory that the host leaves.
[[maybe_unused]] const Registry& made_at_load = registry();

bool is_plain_name(std::string_view name) {
  return !name.empty() && name != kAutoDriver &&
         name.find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789_-") == std::string::npos;
}

void check_name(std::string_view name) {
  if (is_plain_name(name)) return;
  throw Error(
      LAMINA_INVALID_ARGUMENT, "'", name,
      "' cannot name a plugin; use lower-case letters, digits, '_' and '-', and not 'auto'");
}

std::vector<fs::path> search_folders() {
  std::vector<fs::path> folders;
  if (const char* list = secure_getenv("LAMINA_PLUGIN_PATH")) {
    for (const std::string_view folder : split(list, ':')) {
      if (!folder.empty()) folders.emplace_back(folder);
    }
  }
  if (registry().own_folder.is_absolute()) folders.push_back(registry().own_folder);
  return folders;
}

// The first file on the search path for each name.
std::map<std::string, fs::path> plugin_files() {
  std::map<std::string, fs::path> files;
  for (const fs::path& folder : search_folders()) {
    std::error_code unreadable;
    for (const auto& file : fs::directory_iterator(folder, unreadable)) {
      const std::string stem = file.path().stem();
      if (file.path().extension() != kFileSuffix || !stem.starts_with(kFilePrefix)) continue;
      const std::string name = stem.substr(kFilePrefix.size());
      if (is_plain_name(name)) files.emplace(name, file.path());
    }
  }
  return files;
}

std::set<std::string> all_names() {
  std::set<std::string> names;
  for (const auto& file : plugin_files()) names.insert(file.first);
  const std::lock_guard lock(registry().mutex);
  for (const auto& entry : registry().entries) {
    if (is_plain_name(entry.first)) names.insert(entry.first);
  }
  return names;
}

lamina_plugin_t validated(const lamina_plugin_t* offered, std::string_view origin) {
  const auto reject = [&](std::string_view why) {
    throw Error(LAMINA_INCOMPATIBLE, origin, " ", why,
                "; rebuild it against the lamina.h of Lamina ", api().version);
  };
  if (offered == nullptr) reject(concat("does not work with ABI version ", LAMINA_ABI_VERSION));
  lamina_plugin_t plugin = read_sized(offered);
  if (plugin.abi_version != LAMINA_ABI_VERSION) {
    reject(concat("has ABI version ", plugin.abi_version, ", not ", LAMINA_ABI_VERSION));
  }
  if (plugin.create == nullptr || plugin.name == nullptr) reject("lacks a name or a `create`");
  if (plugin.kind != LAMINA_PLUGIN_DRIVER && plugin.kind != LAMINA_PLUGIN_LAYER) {
    reject("is neither a driver nor a layer");
  }
  if (plugin.summary == nullptr) plugin.summary = "";
  if (plugin.options == nullptr) plugin.option_count = 0;
  if (plugin.kind == LAMINA_PLUGIN_DRIVER && plugin.count_devices == nullptr) {
    plugin.count_devices = [](uint32_t* out_count) -> lamina_status_t {
      *out_count = 1;
      return LAMINA_OK;
    };
  }
  return plugin;
}

Entry load(const fs::path& file) {
  // Absolute, so that the dynamic linker searches nowhere.
  const std::string path = fs::absolute(file).lexically_normal();
  if (std::error_code ignored; !fs::is_regular_file(path, ignored)) {
    throw Error(LAMINA_NOT_FOUND, "there is no plugin file at '", path, "'; check the path");
  }
  std::unique_ptr<void, int (*)(void*)> library(dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL),
                                                dlclose);
  if (!library) {
    throw Error(LAMINA_INCOMPATIBLE, "'", path, "' does not load as a plugin (", dlerror(),
                "); rebuild or remove it");
  }
  const auto entry =
      reinterpret_cast<lamina_plugin_entry_fn>(dlsym(library.get(), "lamina_plugin_entry"));
  if (entry == nullptr) {
    throw Error(LAMINA_INCOMPATIBLE, "'", path,
                "' is no Lamina plugin: a plugin exports lamina_plugin_entry");
  }
  const lamina_plugin_t plugin = validated(entry(&api()), concat("the plugin '", path, "'"));
  static_cast<void>(library.release());  // stays loaded (R9)
  return {plugin, path};
}

const Entry* known(const std::string& name) {
  const std::lock_guard lock(registry().mutex);
  const auto found = registry().entries.find(name);
  return found != registry().entries.end() ? &found->second : nullptr;
}

// Returns the entry that has the name, and whether it is the new one.
std::pair<const Entry*, bool> add(const std::string& name, Entry entry) {
  const std::lock_guard lock(registry().mutex);
  const auto [place, added] = registry().entries.emplace(name, std::move(entry));
  if (added && is_plain_name(name)) place->second.plugin.name = place->first.c_str();
  return {&place->second, added};
}

void add_new(const std::string& name, Entry entry) {
  check_name(name);
  if (add(name, std::move(entry)).second) return;
  throw Error(LAMINA_ALREADY_EXISTS, "a plugin named '", name, "' is known; choose another name");
}

const Entry& find_entry(const std::string& name) {
  if (name.find('/') != std::string::npos) {
    const std::string path = fs::absolute(name).lexically_normal();
    const Entry* entry = known(path);
    return entry != nullptr ? *entry : *add(path, load(path)).first;
  }
  if (const Entry* entry = known(name)) return *entry;
  const auto files = plugin_files();
  if (const auto file = files.find(name); file != files.end()) {
    return *add(name, load(file->second)).first;
  }
  if (name.ends_with(kFileSuffix)) {
    throw Error(LAMINA_NOT_FOUND, "no plugin is named '", name,
                "'; a file needs a '/' in its path, as in ./", name);
  }
  const std::set<std::string> all = all_names();
  std::string names;
  for (const std::string& other : all) names += concat(names.empty() ? "" : ", ", other);
  if (const auto meant = meant_spec(name, all); meant && *meant != name) {
    throw Error(LAMINA_NOT_FOUND, "no plugin is named '", name, "'; did you mean ", *meant,
                "? Otherwise use one of: ", names);
  }
  throw Error(LAMINA_NOT_FOUND, "no plugin is named '", name, "'; add the folder of ", kFilePrefix,
              name, kFileSuffix, " to LAMINA_PLUGIN_PATH, or use one of: ",
              names.empty() ? concat("(none in ", registry().own_folder.string(), ")") : names);
}

}  // namespace

const lamina_plugin_t& find_plugin(const std::string& name) { return find_entry(name).plugin; }

lamina_status_t plugin_register(const lamina_plugin_t* plugin) {
  if (plugin == nullptr) return fail(LAMINA_INVALID_ARGUMENT, "the plugin to register is NULL");
  return guard([&] {
    const lamina_plugin_t complete = validated(plugin, "the plugin to register");
    add_new(complete.name, {complete, ""});
  });
}

lamina_status_t plugin_open(const char* path, const char* name) {
  if (path == nullptr || *path == '\0') {
    return fail(LAMINA_INVALID_ARGUMENT, "the plugin's path is empty");
  }
  return guard([&] {
    const Entry entry = load(path);
    add_new(name != nullptr ? name : entry.plugin.name, entry);
  });
}

lamina_status_t plugin_find(const char* name, const lamina_plugin_t** out_plugin) {
  *out_plugin = nullptr;
  return guard([&] { *out_plugin = &find_plugin(name != nullptr ? name : ""); });
}

lamina_status_t plugin_list(void (*visit)(void*, const lamina_plugin_listing_t*), void* user) {
  return guard([&] {
    auto files = plugin_files();
    for (const std::string& name : all_names()) {
      const Entry* entry = nullptr;
      guard([&] { entry = &find_entry(name); });
      const std::string path = entry != nullptr ? entry->path : files[name].string();
      const std::string error = entry != nullptr ? "" : last_error();
      const lamina_plugin_listing_t listing{sizeof(listing), name.c_str(), path.c_str(),
                                            entry != nullptr ? &entry->plugin : nullptr,
                                            error.c_str()};
      visit(user, &listing);
    }
  });
}

}  // namespace lamina::loader
