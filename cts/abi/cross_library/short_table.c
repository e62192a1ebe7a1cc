/* A layer from before most of today's slots: its tables end early. A trap lies in each slot past
 * their ends, so a loader that reads too far crashes. */
#include <lamina/lamina.h>
#include <stdlib.h>

static void trap(void) { abort(); }

static lamina_status_t allocate(const lamina_allocator_t* self, const lamina_request_t* request,
                                lamina_stream_t* stream, lamina_block_t* out_block) {
  return self->upstream->vtable->allocate(self->upstream, request, stream, out_block);
}

static lamina_status_t create(const lamina_create_info_t* info,
                              const lamina_allocator_vtable_t** out_vtable, void** out_state) {
  static const struct {
    uint64_t struct_size;
    void (*destroy)(const lamina_allocator_t*);
    lamina_status_t (*allocate)(const lamina_allocator_t*, const lamina_request_t*,
                                lamina_stream_t*, lamina_block_t*);
    void (*beyond[5])(void);
  } vtable = {
      offsetof(lamina_allocator_vtable_t, free), NULL, allocate, {trap, trap, trap, trap, trap}};
  (void)info;
  *out_vtable = (const lamina_allocator_vtable_t*)&vtable;
  *out_state = NULL;
  return LAMINA_OK;
}

const lamina_plugin_t* lamina_plugin_entry(const lamina_api_t* api) {
  static const lamina_plugin_t plugin = {.struct_size = offsetof(lamina_plugin_t, count_devices),
                                         .abi_version = LAMINA_ABI_VERSION,
                                         .kind = LAMINA_PLUGIN_LAYER,
                                         .name = "short-table",
                                         .summary = "has tables that end early",
                                         .create = create,
                                         .count_devices = (lamina_status_t(*)(uint32_t*))trap};
  (void)api;
  return &plugin;
}
