/* A layer from the future: its tables go on past today's ends, and it has a new capability. */
#include "long_table.h"

#include <lamina/lamina.h>
#include <stdlib.h>
#include <string.h>

static uint64_t request_count;

static uint64_t requests(void) { return __atomic_load_n(&request_count, __ATOMIC_RELAXED); }

static lamina_status_t allocate(const lamina_allocator_t* self, const lamina_request_t* request,
                                lamina_stream_t* stream, lamina_block_t* out_block) {
  __atomic_fetch_add(&request_count, 1, __ATOMIC_RELAXED);
  return self->upstream->vtable->allocate(self->upstream, request, stream, out_block);
}

static lamina_capability_t query_capability(const lamina_allocator_t* self, const char* id) {
  static const census_table_t census = {sizeof(census), requests};
  if (strcmp(id, CENSUS_CAPABILITY) == 0) return (lamina_capability_t){&census, NULL};
  return self->upstream->vtable->query_capability(self->upstream, id);
}

static lamina_status_t create(const lamina_create_info_t* info,
                              const lamina_allocator_vtable_t** out_vtable, void** out_state) {
  static const struct {
    lamina_allocator_vtable_t known;
    void (*unknown[32])(void);
  } vtable = {
      {.struct_size = sizeof(vtable), .allocate = allocate, .query_capability = query_capability},
      {abort, abort, abort, abort}};
  (void)info;
  *out_vtable = &vtable.known;
  *out_state = NULL;
  return LAMINA_OK;
}

const lamina_plugin_t* lamina_plugin_entry(const lamina_api_t* api) {
  static const struct {
    lamina_plugin_t known;
    void (*unknown[32])(void);
  } plugin = {{.struct_size = sizeof(plugin),
               .abi_version = LAMINA_ABI_VERSION,
               .kind = LAMINA_PLUGIN_LAYER,
               .name = "long-table",
               .summary = "has tables that go on",
               .create = create},
              {abort, abort, abort, abort}};
  (void)api;
  return &plugin.known;
}
