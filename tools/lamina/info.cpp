// `lamina info`: gathers the facts as JSON, and prints that or a text made from it.
#include <fmt/ranges.h>
#include <lamina/exhaustion.h>
#include <lamina/faults.h>
#include <lamina/region.h>
#include <lamina/scan.h>

#include <array>
#include <cstdlib>
#include <sstream>

#include "chains.hpp"
#include "commands.hpp"
#include "json.hpp"
#include "table.hpp"
#include "units.hpp"

namespace lamina::cli {
namespace {

constexpr std::array kCapabilities = {
    LAMINA_CAPABILITY_DEVICE,   LAMINA_CAPABILITY_RUNTIME,        LAMINA_CAPABILITY_STREAMS,
    LAMINA_CAPABILITY_TRANSFER, LAMINA_CAPABILITY_VIRTUAL_MEMORY, LAMINA_CAPABILITY_POOLS,
    LAMINA_CAPABILITY_WALK,     LAMINA_CAPABILITY_BUDGET,         LAMINA_CAPABILITY_FINDINGS,
    LAMINA_CAPABILITY_SHARING,  LAMINA_CAPABILITY_PEERS,          LAMINA_CAPABILITY_HOLD,
    LAMINA_CAPABILITY_GRACE,    LAMINA_CAPABILITY_PAGED,          LAMINA_CAPABILITY_SPILL,
    LAMINA_CAPABILITY_REGION,   LAMINA_CAPABILITY_FAULTS,         LAMINA_CAPABILITY_SCAN,
    LAMINA_CAPABILITY_EXPLAIN,  LAMINA_CAPABILITY_PROCESS_MEMORY};

const char* or_empty(const char* text) { return text != nullptr ? text : ""; }

std::string flag_names(uint32_t set, uint32_t flags) {
  std::array<char, 1024> text{};
  api().format_flags(set, flags, text.data(), text.size());
  return text.data();
}

Json describe_device(const Chain& chain) {
  Json out = {{"index", chain.info().device}};
  if (const auto device = chain.capability<lamina_device_table_t>()) {
    lamina_device_info_t info{};
    device->query_info(device.context, &info);
    out["name"] = static_cast<const char*>(info.name);
    out["runtime"] = static_cast<const char*>(info.runtime);
    uint64_t free_bytes = 0;
    uint64_t total_bytes = 0;
    if (device->query_memory(device.context, &free_bytes, &total_bytes) == LAMINA_OK) {
      out["free_bytes"] = free_bytes;
      out["total_bytes"] = total_bytes;
    }
  }
  return out;
}

void add_devices(const std::string& name, const lamina_plugin_t& driver, Json& out) {
  uint32_t count = 1;
  const bool counts =
      LAMINA_HAS_FIELD(lamina_plugin_t, &driver, count_devices) && driver.count_devices != nullptr;
  const bool available = !counts || driver.count_devices(&count) == LAMINA_OK;
  if (!available) out["error"] = api().last_error();
  out["available"] = available;
  out["devices"] = Json::array();
  for (uint32_t index = 0; available && index < count; ++index) {
    try {
      out["devices"].push_back(describe_device(Chain::create(name, {.device = index})));
    } catch (const Error& error) {
      out["devices"].push_back(Json{{"index", index}, {"error", error.what()}});
    }
  }
}

Json describe_plugins() {
  struct Listed {
    std::string name, path, error;
    const lamina_plugin_t* plugin;
  };
  std::vector<Listed> listed;
  const auto visit = [](void* user, const lamina_plugin_listing_t* entry) noexcept {
    static_cast<std::vector<Listed>*>(user)->push_back(
        {entry->name, or_empty(entry->path), or_empty(entry->error), entry->plugin});
  };
  check(api().plugin_list(visit, &listed));

  Json plugins = Json::array();
  for (const auto& [name, path, error, plugin] : listed) {
    Json& out = plugins.emplace_back(Json{{"name", name}, {"path", path}});
    if (plugin == nullptr) {
      out["kind"] = "broken";
      out["error"] = error;
      continue;
    }
    const bool is_driver = plugin->kind == LAMINA_PLUGIN_DRIVER;
    out["kind"] = is_driver ? "driver" : "layer";
    out["summary"] = or_empty(plugin->summary);
    out["options"] = Json::array();
    for (const lamina_option_help_t& option : std::span(plugin->options, plugin->option_count)) {
      out["options"].push_back(Json{{"key", or_empty(option.key)},
                                    {"value", or_empty(option.value)},
                                    {"help", or_empty(option.help)}});
    }
    if (is_driver) add_devices(name, *plugin, out);
  }
  return plugins;
}

Json describe_chain(const Chain& chain) {
  Json links = Json::array();
  for (Chain link = chain; link; link = link.upstream()) {
    Json fallbacks = Json::array();
    std::istringstream lines(or_empty(link.info().fallbacks));
    for (std::string line; std::getline(lines, line);) fallbacks.push_back(line);
    links.insert(links.begin(), Json{{"name", link.info().name}, {"fallbacks", fallbacks}});
  }
  Json heaps = Json::array();
  for (const lamina_heap_t& heap : chain.heaps()) {
    heaps.push_back(Json{{"name", static_cast<const char*>(heap.name)},
                         {"memory_type", flag_names(LAMINA_FLAGS_MEMORY, heap.memory_type)},
                         {"allowed_usage", flag_names(LAMINA_FLAGS_USAGE, heap.allowed_usage)},
                         {"max_allocation_bytes", heap.max_allocation_size},
                         {"min_alignment_bytes", heap.min_alignment},
                         {"blocking_free", has_all(heap.flags, LAMINA_HEAP_BLOCKING_FREE)},
                         {"slow", has_all(heap.flags, LAMINA_HEAP_SLOW)}});
  }
  Json capabilities = Json::array();
  for (const char* id : kCapabilities) {
    if (api().chain_query_capability(chain.get(), id).table != nullptr) capabilities.push_back(id);
  }
  return {{"spec", chain.info().spec},
          {"device", describe_device(chain)},
          {"links", links},
          {"heaps", heaps},
          {"capabilities", capabilities}};
}

std::string text(const Json& object, const char* key) { return object.value(key, ""); }
std::string size(const Json& object, const char* key) { return format_size(object.at(key)); }

void print_device(const Json& device, std::string_view indent) {
  std::string line = text(device, device.contains("error") ? "error" : "name");
  if (!text(device, "runtime").empty()) line += ", " + text(device, "runtime");
  if (device.contains("total_bytes")) {
    line += fmt::format(", {} free of {}", size(device, "free_bytes"), size(device, "total_bytes"));
  }
  fmt::print("{}device {}: {}\n", indent, device.at("index").get<uint32_t>(), line);
}

void print_plugins(const Json& plugins, const char* kind, std::string_view heading) {
  constexpr std::string_view kIndent = "            ";
  for (const Json& plugin : plugins) {
    if (plugin.at("kind") != kind) continue;
    if (!heading.empty()) fmt::print("\n{}\n", std::exchange(heading, {}));
    const bool loads = plugin.contains("summary");
    fmt::print("  {:<9} {}\n", text(plugin, "name"), text(plugin, loads ? "summary" : "error"));
    if (!plugin.value("available", true)) {
      fmt::print("{}unavailable: {}\n", kIndent, text(plugin, "error"));
    }
    for (const Json& device : plugin.value("devices", Json::array())) print_device(device, kIndent);
    Rows options{{"", ""}};
    for (const Json& option : plugin.value("options", Json::array())) {
      const std::string value = text(option, "value");
      options.push_back(
          {text(option, "key") + (value.empty() ? "" : "=") + value, text(option, "help")});
    }
    print_table(options, 2, kIndent);
  }
}

void print_chain(const Json& chain) {
  fmt::print("\nChain {}\n", text(chain, "spec"));
  if (chain.contains("error")) return fmt::print("  unavailable: {}\n", text(chain, "error"));
  print_device(chain.at("device"), "  ");
  fmt::print("  capabilities: {}\n",
             fmt::join(chain.at("capabilities").get<std::vector<std::string>>(), ", "));
  for (const Json& link : chain.at("links")) {
    for (const Json& fallback : link.at("fallbacks")) {
      fmt::print("  fall-back in {}: {}\n", text(link, "name"), fallback.get<std::string>());
    }
  }
  Rows heaps{{"Heap", "Memory type", "Notes", "Alignment", "Largest block"}};
  for (const Json& heap : chain.at("heaps")) {
    std::vector<std::string> notes;
    if (heap.value("blocking_free", false)) notes.emplace_back("a free may block");
    if (heap.value("slow", false)) notes.emplace_back("slow");
    heaps.push_back({text(heap, "name"), text(heap, "memory_type"),
                     fmt::format("{}", fmt::join(notes, ", ")), size(heap, "min_alignment_bytes"),
                     size(heap, "max_allocation_bytes")});
  }
  fmt::print("\n");
  print_table(heaps, 3, "  ");
}

std::string choose_chain(const InfoOptions& options) {
  std::string spec = options.chain.empty() ? or_empty(std::getenv("LAMINA_CHAIN")) : options.chain;
  if (spec.empty()) spec = options.layers.empty() ? "auto+arena" : "auto";
  return stack_layers(spec, options.layers);
}

}  // namespace

int run_info(const InfoOptions& options) {
  const std::string spec = choose_chain(options);
  warn_of_missing_units(spec);
  Json chain;
  try {
    chain = describe_chain(Chain::create(spec));
  } catch (const Error& error) {
    // The list of plugins is how a user finds out what is wrong with the default.
    if (!options.chain.empty() || !options.layers.empty()) throw;
    chain = {{"spec", spec}, {"error", error.what()}};
  }
  const Json plugins = describe_plugins();

  if (options.json) {
    const Json out = {{"version", api().version},
                      {"abi_version", api().abi_version},
                      {"plugins", plugins},
                      {"chain", chain}};
    fmt::print("{}\n", to_text(out, 2));
  } else {
    fmt::print("Lamina {}, ABI {}\n", api().version, api().abi_version);
    print_plugins(plugins, "driver", "Drivers");
    print_plugins(plugins, "layer", "Layers");
    print_plugins(plugins, "broken", "Plugins that do not load");
    print_chain(chain);
  }
  return chain.contains("error") ? kExitBadInput : kExitSuccess;
}

}  // namespace lamina::cli
