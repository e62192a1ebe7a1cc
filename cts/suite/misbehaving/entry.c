/* Compiled once for each plugin, with the name of its fault. */
#include <lamina/lamina.h>

const lamina_plugin_t* describe_shelf(const lamina_api_t* api, const char* name);

const lamina_plugin_t* lamina_plugin_entry(const lamina_api_t* api) {
  return describe_shelf(api, PLUGIN_NAME);
}
