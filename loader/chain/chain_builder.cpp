#include "chain/chain_builder.hpp"

#include <algorithm>
#include <cstdlib>
#include <lamina/options.hpp>
#include <lamina/spec.hpp>

#include "base/errors.hpp"
#include "base/sized.hpp"
#include "chain/chain.hpp"
#include "registry/registry.hpp"

namespace lamina::loader {
namespace {

constexpr size_t kMostLinks = 64;
constexpr const char* kDeviceKey = "device";

// The first driver that has a device. One that is there but fails must not be passed over.
std::string choose_driver() {
  std::string reasons;
  for (const char* name : {"hip", "cuda", "host"}) {
    const lamina_plugin_t* plugin = nullptr;
    lamina_status_t status = plugin_find(name, &plugin);
    const bool installed = status != LAMINA_NOT_FOUND;
    if (uint32_t count = 0; status == LAMINA_OK && plugin->count_devices != nullptr) {
      status = ensure_message([&] { return plugin->count_devices(&count); });
    }
    if (status == LAMINA_OK) return name;
    if (installed && status != LAMINA_UNAVAILABLE) {
      throw Error(status, "auto: ", name, ": ", last_error(),
                  " (name another driver instead of 'auto' to do without it)");
    }
    reasons += concat("\n  ", name, ": ", last_error());
  }
  throw Error(LAMINA_UNAVAILABLE, "auto: no driver has a device", reasons);
}

std::string option_forms(const lamina_plugin_t& plugin) {
  std::string forms = plugin.kind == LAMINA_PLUGIN_DRIVER ? concat(kDeviceKey, "=INDEX") : "";
  for (const lamina_option_help_t& option : std::span(plugin.options, plugin.option_count)) {
    forms += concat(forms.empty() ? "" : ", ", option.key, "=", option.value);
  }
  return forms.empty() ? "it takes no options" : "its options are " + forms;
}

// The strings stay in `link`.
std::vector<lamina_option_t> checked_options(const lamina_plugin_t& plugin, const LinkSpec& link) {
  const std::span known(plugin.options, plugin.option_count);
  const auto is_known = [&](std::string_view key) {
    return (plugin.kind == LAMINA_PLUGIN_DRIVER && key == kDeviceKey) ||
           std::any_of(known.begin(), known.end(), [&](auto& help) { return key == help.key; });
  };
  const auto reject = [&](std::string_view key, std::string_view why) {
    throw Error(LAMINA_INVALID_ARGUMENT, "option '", key, "' ", why, "; ", option_forms(plugin));
  };
  std::vector<lamina_option_t> options;
  for (const SpecItem& item : link.items) {
    lamina_option_t option{item.key.c_str(), item.value ? item.value->c_str() : nullptr};
    if (!item.value && (plugin.flags & LAMINA_PLUGIN_BARE_VALUE) != 0 && !known.empty() &&
        !is_known(item.key)) {
      option = {known.front().key, item.key.c_str()};
    }
    if ((plugin.flags & LAMINA_PLUGIN_ANY_KEYS) == 0) {
      const std::string_view key = option.key;
      if (!is_known(key)) reject(key, "is unknown");
      if (option.value == nullptr || *option.value == '\0') reject(key, "lacks a value");
      if (std::any_of(options.begin(), options.end(),
                      [&](auto& seen) { return key == seen.key; })) {
        reject(key, "is given twice");
      }
    }
    options.push_back(option);
  }
  return options;
}

// Removes `device=` from a driver's options, and checks that the device exists.
uint32_t take_device(const lamina_plugin_t& driver, std::vector<lamina_option_t>& options,
                     uint32_t otherwise) {
  const lamina_create_info_t given{.options = options.data(),
                                   .option_count = static_cast<uint32_t>(options.size())};
  const auto device = static_cast<uint32_t>(Options(given).count(kDeviceKey, otherwise, INT32_MAX));
  std::erase_if(options, [](auto& option) { return std::string_view(option.key) == kDeviceKey; });
  uint32_t count = 0;
  check(ensure_message([&] { return driver.count_devices(&count); }));
  if (device < count) return device;
  throw Error(LAMINA_OUT_OF_RANGE, "there is no device ", device, "; it has ", count,
              ", numbered from 0");
}

void check_place(const lamina_plugin_t& plugin, const LinkSpec& link, bool innermost) {
  if ((plugin.kind == LAMINA_PLUGIN_DRIVER) == innermost) return;
  if (innermost) {
    throw Error(LAMINA_INVALID_ARGUMENT, "'", link.name,
                "' is a layer, but a chain starts with a driver; write auto+", link.name_text);
  }
  throw Error(LAMINA_INVALID_ARGUMENT, "'", link.name,
              "' is a driver, but only layers can be stacked; a chain has one driver, named first");
}

// Runs `body`, and puts the link's name in front of its error.
template <class Body>
void on_behalf_of(const LinkSpec& link, Body body) {
  try {
    body();
  } catch (const Error& error) {
    if (std::string_view(error.what()).starts_with(link.name + ": ")) throw;
    throw Error(error.status(), link.name, ": ", error.what());
  }
}

// Every chain gets one, so that blocks are seen wherever they enter, as in a graph's pool.
void add_explain_layer_if_asked(std::vector<LinkSpec>& links) {
  const char* folder = secure_getenv("LAMINA_EXPLAIN");
  if (folder == nullptr || *folder == '\0' || links.empty()) return;
  links.push_back(parse_spec("explain").front());
}

ChainReference build(std::vector<LinkSpec>& links, const lamina_chain_options_t& options) {
  if (links.empty()) throw Error(LAMINA_INVALID_ARGUMENT, "the list of chain specs is empty");
  if (links.size() > kMostLinks) {
    throw Error(LAMINA_INVALID_ARGUMENT, "the chain has ", links.size(), " links; the limit is ",
                kMostLinks);
  }
  if (options.base != nullptr && options.base->inherited()) check(refuse_inherited());
  const lamina_host_allocator_t* memory = options.host_allocator;
  if (memory == nullptr) {
    memory = options.base != nullptr ? options.base->memory() : &kMallocMemory;
  }
  if (memory->allocate == nullptr || memory->free == nullptr) {
    throw Error(LAMINA_INVALID_ARGUMENT, "a host allocator needs both `allocate` and `free`");
  }

  // Everything is checked before anything is made, so that a typing error has no side effect.
  std::vector<const lamina_plugin_t*> plugins;
  std::vector<std::vector<lamina_option_t>> link_options;
  for (LinkSpec& link : links) {
    if (link.name == kAutoDriver) link.name = link.name_text = choose_driver();
    const lamina_plugin_t& plugin = find_plugin(link.name);
    check_place(plugin, link, plugins.empty() && options.base == nullptr);
    plugins.push_back(&plugin);
    on_behalf_of(link, [&] { link_options.push_back(checked_options(plugin, link)); });
  }

  ChainReference chain = share(options.base);
  for (size_t index = 0; index < links.size(); ++index) {
    const LinkSpec& link = links[index];
    on_behalf_of(link, [&] {
      const uint32_t device =
          chain ? chain->device().index : take_device(*plugins[0], link_options[0], options.device);
      chain = lamina_chain_t::create(
          chain.get(),
          {plugins[index], link_options[index], link.name_text + link.options_text, device},
          *memory);
    });
  }
  return chain;
}

}  // namespace

lamina_status_t chain_create(const char* spec, const lamina_chain_options_t* options,
                             lamina_chain_t** out_chain) {
  return chain_create_list(&spec, 1, options, out_chain);
}

lamina_status_t chain_create_list(const char* const* specs, uint32_t spec_count,
                                  const lamina_chain_options_t* options,
                                  lamina_chain_t** out_chain) {
  *out_chain = nullptr;
  return guard([&] {
    if (options != nullptr && options->struct_size == 0) {
      throw Error(LAMINA_INVALID_ARGUMENT,
                  "the options' `struct_size` is 0; set it to sizeof(lamina_chain_options_t)");
    }
    std::vector<LinkSpec> links;
    for (const char* spec : std::span(specs, spec_count)) {
      for (LinkSpec& link : parse_spec(spec != nullptr ? spec : "")) {
        links.push_back(std::move(link));
      }
    }
    add_explain_layer_if_asked(links);
    *out_chain = build(links, read_sized(options)).release();
  });
}

}  // namespace lamina::loader
