/* Built once for each way in which a library can fail to be a plugin. */
#include <lamina/lamina.h>

#if defined(NO_ENTRY)
LAMINA_EXPORT int odd_answer(void) { return 42; }
#else
const lamina_plugin_t* lamina_plugin_entry(const lamina_api_t* api) {
  static const lamina_plugin_t plugin = {sizeof(plugin), 99, LAMINA_PLUGIN_LAYER, "odd"};
#if defined(REFUSES)
  return api->abi_version == plugin.abi_version ? &plugin : NULL;
#else
  (void)api;
  return &plugin;
#endif
}
#endif
