/* A layer that fills every slot, built from a kept header. Use only what the first release had. */
#include <lamina/lamina.h>

static const lamina_api_t* api;

static void destroy(const lamina_allocator_t* self) { (void)self; }

static lamina_status_t allocate(const lamina_allocator_t* self, const lamina_request_t* request,
                                lamina_stream_t* stream, lamina_block_t* out_block) {
  /* Copies, as real layers make, show whether these structs have kept their size. */
  const lamina_request_t copy = *request;
  lamina_block_t block;
  const lamina_status_t status =
      self->upstream->vtable->allocate(self->upstream, &copy, stream, &block);
  if (status == LAMINA_OK) *out_block = block;
  return status;
}

static lamina_status_t free_block(const lamina_allocator_t* self, const lamina_block_t* block,
                                  lamina_stream_t* stream) {
  if (!api->fence_precedes(api->fence_mark(stream), stream)) {
    return api->fail(LAMINA_INTERNAL, "a fence does not precede its own stream");
  }
  const lamina_block_t copy = *block;
  return self->upstream->vtable->free(self->upstream, &copy, stream);
}

static lamina_status_t trim(const lamina_allocator_t* self, uint64_t target_bytes) {
  (void)self;
  (void)target_bytes;
  return LAMINA_OK;
}

static lamina_status_t query_heap(const lamina_allocator_t* self, uint32_t index,
                                  lamina_heap_t* out_heap) {
  return self->upstream->vtable->query_heap(self->upstream, index, out_heap);
}

static void query_statistics(const lamina_allocator_t* self, uint32_t flags,
                             lamina_statistics_t* out_statistics) {
  self->upstream->vtable->query_statistics(self->upstream, flags, out_statistics);
}

static lamina_capability_t query_capability(const lamina_allocator_t* self, const char* id) {
  return self->upstream->vtable->query_capability(self->upstream, id);
}

static const lamina_allocator_vtable_t vtable = {
    sizeof(vtable), destroy,    allocate,         free_block,
    trim,           query_heap, query_statistics, query_capability};

static lamina_status_t create(const lamina_create_info_t* info,
                              const lamina_allocator_vtable_t** out_vtable, void** out_state) {
  (void)info;
  *out_vtable = &vtable;
  *out_state = NULL;
  return LAMINA_OK;
}

const lamina_plugin_t* lamina_plugin_entry(const lamina_api_t* loader) {
  static const lamina_plugin_t plugin = {sizeof(plugin),
                                         LAMINA_ABI_VERSION,
                                         LAMINA_PLUGIN_LAYER,
                                         "old",
                                         "forwards every call",
                                         NULL,
                                         0,
                                         0,
                                         create};
  if (loader->abi_version != LAMINA_ABI_VERSION || loader->struct_size < sizeof(*loader))
    return NULL;
  api = loader;
  return &plugin;
}
