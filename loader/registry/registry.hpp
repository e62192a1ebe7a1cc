// The plugins that this process knows, by name. None is ever forgotten or unloaded.
#pragma once

#include <lamina/lamina.h>

#include <string>

namespace lamina::loader {

// The spec's word for the first driver that has a device. No plugin may take it.
inline constexpr const char* kAutoDriver = "auto";

// `name` may be a path. Throws an Error that names the cause.
const lamina_plugin_t& find_plugin(const std::string& name);

lamina_status_t plugin_register(const lamina_plugin_t* plugin);
lamina_status_t plugin_open(const char* path, const char* name);
lamina_status_t plugin_find(const char* name, const lamina_plugin_t** out_plugin);
lamina_status_t plugin_list(void (*visit)(void*, const lamina_plugin_listing_t*), void* user);

}  // namespace lamina::loader
