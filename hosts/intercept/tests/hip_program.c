/* A plain HIP program that knows nothing of Lamina: hip_program SCENE [WAY].
 *
 * With LINKED defined it calls HIP directly. Otherwise WAY is how it finds each function: dlsym,
 * dlvsym, proc-address or entry-point; or the path of a linked build, which it opens with
 * RTLD_DEEPBIND. */
#include <dlfcn.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { kMiB = 1 << 20, kDeviceToHost = 2, kRangeStart = 11, kRangeSize = 12 };
#define PER_THREAD_STREAM ((void*)2)

typedef struct {
  size_t width, height, depth;
} Extent;
typedef struct {
  void* pointer;
  size_t pitch, width, height;
} Pitched;

int hipMalloc(void**, size_t);
int hipMallocPitch(void**, size_t*, size_t, size_t);
int hipMalloc3D(Pitched*, Extent);
int hipMallocAsync(void**, size_t, void*);
int hipHostMalloc(void**, size_t, unsigned);
int hipHostFree(void*);
int hipFree(void*);
int hipFreeAsync(void*, void*);
int hipMemsetAsync(void*, int, size_t, void*);
int hipMemcpy(void*, const void*, size_t, int);
int hipMemGetInfo(size_t*, size_t*);
int hipMemGetAddressRange(void**, size_t*, void*);
int hipPointerGetAttribute(void*, int, void*);
int hipIpcGetMemHandle(void*, void*);
int hipStreamCreateWithFlags(void**, unsigned);
int hipStreamSynchronize(void*);
int hipStreamDestroy(void*);
int hipStreamBeginCapture(void*, int);
int hipStreamEndCapture(void*, void**);
int hipGraphInstantiateWithFlags(void**, void*, unsigned long long);
int hipGraphLaunch(void*, void*);
int hipGraphExecDestroy(void*);
int hipGraphDestroy(void*);
int hipSetDevice(int);
int hipDeviceEnablePeerAccess(int, unsigned);
int hipDeviceReset(void);
int hipGetLastError(void);
int hipGetProcAddress(const char*, void**, int, uint64_t, int*);

static const char* way = "dlsym";

static void* library;

static void (*find(const char* name))(void) {
  union {
    void* address;
    void (*function)(void);
  } found = {dlsym(library, name)};
  if (strcmp(way, "dlvsym") == 0 && dlvsym(library, name, "hip_4.2") != NULL) {
    found.address = dlvsym(library, name, "hip_4.2");
  } else if (strcmp(way, "proc-address") == 0) {
    __typeof__(&hipGetProcAddress) resolve = NULL;
    *(void**)&resolve = dlsym(library, "hipGetProcAddress");
    int status = 0;
    found.address = NULL;
    resolve(name, &found.address, 601, 0, &status);
  } else if (strcmp(way, "entry-point") == 0) {
    int (*resolve)(const char*, void**, unsigned long long, int*) = NULL;
    *(void**)&resolve = dlsym(library, "hipGetDriverEntryPoint");
    int status = 0;
    found.address = NULL;
    resolve(name, &found.address, 0, &status);
  }
  return found.function;
}

#define FOUND(name) ((__typeof__(&(name)))find(#name))
#ifdef LINKED
#define HIP(name) name
#else
#define HIP(name) FOUND(name)
#endif

static void expect_success(int code, const char* call) {
  if (code == 0) return;
  printf("%s failed with %d\n", call, code);
  exit(1);
}
#define CHECK(name, ...) expect_success(HIP(name)(__VA_ARGS__), #name)

static void print_sum(const char* label, const void* memory, size_t size) {
  unsigned char* bytes = malloc(size);
  CHECK(hipMemcpy, bytes, memory, size, kDeviceToHost);
  unsigned long sum = 0;
  for (size_t index = 0; index < size; ++index) sum += bytes[index];
  printf("%s: %lu\n", label, sum);
  free(bytes);
}

static void fill(void* memory, int byte, size_t size, void* stream) {
  CHECK(hipMemsetAsync, memory, byte, size, stream);
  CHECK(hipStreamSynchronize, stream);
}

static void use_plain_memory(void* stream) {
  void* blocks[8];
  for (int index = 0; index < 8; ++index) {
    const size_t size = (size_t)1000 << index;
    CHECK(hipMalloc, &blocks[index], size);
    fill(blocks[index], index + 1, size, stream);
  }
  for (int index = 0; index < 8; ++index) print_sum("plain", blocks[index], (size_t)1000 << index);

  char* const inside = (char*)blocks[3] + 100;
  void* base = NULL;
  size_t size = 0;
  CHECK(hipMemGetAddressRange, &base, &size, inside);
  printf("range: %td, %zu\n", inside - (char*)base, size);
  base = NULL;
  size = 0;
  CHECK(hipPointerGetAttribute, &base, kRangeStart, inside);
  CHECK(hipPointerGetAttribute, &size, kRangeSize, inside);
  printf("range by attribute: %td, %zu\n", inside - (char*)base, size);
  for (int index = 0; index < 8; ++index) CHECK(hipFree, blocks[index]);

  Pitched volume;
  CHECK(hipMalloc3D, &volume, (Extent){300, 5, 4});
  fill(volume.pointer, 3, volume.pitch * 20, stream);
  printf("volume: %zu, %zu, %zu\n", volume.pitch, volume.width, volume.height);
  CHECK(hipFree, volume.pointer);
  CHECK(hipMallocPitch, &base, &size, 700, 3);
  printf("pitch: %zu\n", size);
  CHECK(hipFree, base);
}

static void use_ordered_memory(void* stream) {
  void* memory = NULL;
  CHECK(hipMallocAsync, &memory, 70000, stream);
  fill(memory, 9, 70000, stream);
  print_sum("ordered", memory, 70000);
  CHECK(hipFreeAsync, memory, stream);
  CHECK(hipStreamSynchronize, stream);
}

static void use_a_graph(void* stream) {
  void* memory = NULL;
  void* graph = NULL;
  void* executable = NULL;
  CHECK(hipMalloc, &memory, 4096);
  CHECK(hipStreamBeginCapture, stream, 0);
  CHECK(hipMemsetAsync, memory, 5, 4096, stream);
  CHECK(hipStreamEndCapture, stream, &graph);
  CHECK(hipGraphInstantiateWithFlags, &executable, graph, 0);
  CHECK(hipGraphLaunch, executable, stream);
  CHECK(hipStreamSynchronize, stream);
  print_sum("graph", memory, 4096);
  CHECK(hipGraphExecDestroy, executable);
  CHECK(hipGraphDestroy, graph);
  CHECK(hipFree, memory);
}

static void work(void) {
  void* stream = NULL;
  void* pinned = NULL;
  CHECK(hipFree, NULL);
  CHECK(hipStreamCreateWithFlags, &stream, 1);
  CHECK(hipHostMalloc, &pinned, 100, 0);
  use_plain_memory(stream);
  use_ordered_memory(stream);
  use_ordered_memory(NULL);
  use_ordered_memory(PER_THREAD_STREAM);
  use_a_graph(stream);
  CHECK(hipHostFree, pinned);
  CHECK(hipStreamDestroy, stream);
  printf("last error: %d\n", HIP(hipGetLastError)());
}

/* What the last error is after a failure differs by version, so this prints it. */
static void fail(void) {
  int (*const last_error)(void) = HIP(hipGetLastError); /* looking it up may replace the error */
  void* memory = NULL;
  printf("too much: %d\n", HIP(hipMalloc)(&memory, (size_t)1 << 48));
  printf("last error: %d\n", last_error());
  printf("once more: %d\n", last_error());
  HIP(hipMalloc)(&memory, (size_t)1 << 48);
  CHECK(hipSetDevice, 0);
  printf("after another call: %d\n", last_error());
  HIP(hipSetDevice)(99);
  CHECK(hipMalloc, &memory, 100);
  CHECK(hipFree, memory);
  printf("an earlier error: %d\n", last_error());
}

static void reach_a_peer(void) {
  void* memory = NULL;
  CHECK(hipMalloc, &memory, 4096);
  CHECK(hipSetDevice, 1);
  CHECK(hipDeviceEnablePeerAccess, 0, 0);
  fill(memory, 7, 4096, NULL);
  print_sum("peer", memory, 4096);
  CHECK(hipFree, memory);
}

static void exhaust(void) {
  size_t free_bytes = 0;
  size_t total_bytes = 0;
  CHECK(hipMemGetInfo, &free_bytes, &total_bytes);
  int count = 0;
  int code = 0;
  for (void* memory = NULL;
       count < 16 && (code = HIP(hipMalloc)(&memory, (size_t)32 * kMiB)) == 0;) {
    ++count;
  }
  printf("%zu MiB free, %d blocks, code %d\n", free_bytes / kMiB, count, code);
}

__attribute__((visibility("default"), noinline)) void overrun_a_block(void) {
  void* memory = NULL;
  CHECK(hipMalloc, &memory, 1000);
  fill(memory, 1, 1001, NULL);
  CHECK(hipFree, memory);
}

static void share(void) {
  void* small = NULL;
  void* large = NULL;
  char handle[64];
  CHECK(hipMalloc, &small, 1000);
  CHECK(hipMalloc, &large, (size_t)3 * kMiB);
  printf("small: %d\n", HIP(hipIpcGetMemHandle)(handle, small));
  printf("large: %d\n", HIP(hipIpcGetMemHandle)(handle, large));
}

static void reset(void) {
  void* memory = NULL;
  void* stream = NULL;
  CHECK(hipStreamCreateWithFlags, &stream, 1);
  use_ordered_memory(stream);
  CHECK(hipMalloc, &memory, 1000);
  expect_success(FOUND(hipDeviceReset)(), "hipDeviceReset");
  work();
}

__attribute__((visibility("default"))) int play(const char* scene) {
  if (strcmp(scene, "work") == 0) {
    work();
    fail();
    reach_a_peer();
  }
  if (strcmp(scene, "exhaust") == 0) exhaust();
  if (strcmp(scene, "overrun") == 0) overrun_a_block();
  if (strcmp(scene, "share") == 0) share();
  if (strcmp(scene, "reset") == 0) reset();
  return 0;
}

int main(int argc, char** argv) {
  if (argc > 2) way = argv[2];
  library = dlopen(getenv("LAMINA_HIP_LIBRARY"), RTLD_NOW | RTLD_LOCAL);
  int (*start)(const char*) = play;
  if (way[0] == '/') *(void**)&start = dlsym(dlopen(way, RTLD_LAZY | RTLD_DEEPBIND), "play");
  return start(argv[1]);
}
