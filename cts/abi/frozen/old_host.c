/* A host built from a kept header. Use only what the first release had. LAMINA_CHAIN names a chain
 * with a budget of 64 MiB. */
#include <lamina/lamina.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define EXPECT(condition) expect(condition, #condition)
#define MUST(call) expect((call) == LAMINA_OK, #call)

static const size_t mib = (size_t)1 << 20;
static const lamina_api_t* api;

static void expect(int holds, const char* claim) {
  if (holds) return;
  printf("failed: %s (last error: %s)\n", claim, lamina_last_error());
  exit(1);
}

static void use_pointers(void) {
  void* first = lamina_malloc(mib, 0, NULL);
  void* second = lamina_malloc(3 * mib, 0, NULL);
  EXPECT(first != NULL && second != NULL && first != second);
  lamina_free(first, mib, 0, NULL);
  EXPECT(lamina_malloc(65 * mib, 0, NULL) == NULL && *lamina_last_error() != '\0');
  lamina_free(second, 0, 0, NULL);
}

static void use_buffers(lamina_chain_t* chain) {
  const lamina_request_t request = {.size = 4096, .alignment = 1024};
  lamina_stream_t* stream = NULL;
  lamina_buffer_t* source = NULL;
  lamina_buffer_t* target = NULL;
  MUST(api->stream_create(chain, &stream));
  MUST(api->buffer_allocate(chain, &request, stream, NULL, &source));
  MUST(api->buffer_allocate(chain, &request, stream, NULL, &target));
  MUST(api->buffer_fill(source, 0, LAMINA_WHOLE_BUFFER, 0xC0FFEE, 4, stream));
  MUST(api->buffer_copy(source, 0, target, 0, LAMINA_WHOLE_BUFFER, stream));
  MUST(api->fence_wait(api->fence_mark(stream)));
  uint32_t word = 0;
  MUST(api->buffer_read(target, 4092, &word, sizeof(word)));
  EXPECT(word == 0xC0FFEE);
  EXPECT(api->buffer_read(target, 4093, &word, sizeof(word)) == LAMINA_OUT_OF_RANGE);

  /* A library whose struct has grown must not write past ours. */
  struct {
    lamina_buffer_info_t info;
    uint64_t guard;
  } padded = {{sizeof(padded.info)}, UINT64_MAX};
  api->buffer_query(target, &padded.info);
  EXPECT(padded.info.size == 4096 && padded.info.device_address % 1024 == 0);
  EXPECT(padded.info.stream == stream && padded.guard == UINT64_MAX);

  api->buffer_release(source);
  api->buffer_release(target);
  MUST(api->stream_close(stream));
}

static void query(lamina_chain_t* chain) {
  const lamina_capability_t found = api->chain_query_capability(chain, LAMINA_CAPABILITY_BUDGET);
  const lamina_budget_table_t* table = found.table;
  EXPECT(table != NULL);
  uint64_t budget = 0;
  uint64_t used = 1;
  MUST(api->chain_trim(chain, 0));
  table->query(found.context, &budget, &used);
  EXPECT(budget == 64 * mib && used == 0);

  lamina_statistics_t statistics;
  api->chain_query_statistics(chain, 0, &statistics);
  EXPECT(statistics.device.allocations == 4 && statistics.device.peak_live_bytes == 4 * mib);

  lamina_chain_info_t info = {sizeof(info)};
  api->chain_query(chain, &info);
  EXPECT(strcmp(info.spec, getenv("LAMINA_CHAIN")) == 0);
}

int main(void) {
  api = lamina_get_api(LAMINA_ABI_VERSION);
  EXPECT(api != NULL && api->struct_size >= sizeof(*api));
  lamina_chain_t* chain = NULL;
  MUST(api->chain_default(0, &chain));
  use_pointers();
  use_buffers(chain);
  query(chain);
  return 0;
}
