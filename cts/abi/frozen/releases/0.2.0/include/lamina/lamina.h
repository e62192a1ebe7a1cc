/* Lamina's whole contract, for hosts and for plugins. Compiles alone as C99.
 *
 * A chain is a driver with layers stacked on it. A host asks the chain for blocks or buffers, and
 * each layer asks the allocator beneath it, its upstream. lamina-cts cites these rules by number.
 *
 * R1 Boundaries. A struct that starts with `struct_size` grows only at its end: read a field only
 *    if the size covers it. Other structs have a fixed size, and their reserved words are zero.
 *    No exception crosses a library, and the library that made an object frees it.
 * R2 No types. Never compare tables, function addresses or plugin names. Ask for a capability by
 *    id. A layer forwards the ids that it does not know, and may hide one that it would break.
 * R3 Any order. Every layer works over every allocator. Where a capability is missing it falls
 *    back, and says so through `note_fallback`.
 * R4 One way in. All memory comes through `allocate`; a capability only makes a source that a
 *    request names. A block is reused only for its own heap and source. A request with any flag,
 *    known or not, goes upstream unchanged and is never cached or split, unless the flag asks for
 *    this very layer.
 * R5 One way back. A layer frees exactly the block that its upstream gave it. It replaces the
 *    cookie on all of its blocks or on none, keeps spans true, and never keys on an address.
 * R6 Stream order. A block allocated on a stream is ready in that stream's order; one allocated on
 *    the host stream is idle. It changes streams only after its users have finished or behind a
 *    device-side wait. A layer blocks the host only to give memory back.
 * R7 Capture. Between `capture_begin` and `capture_end` nothing queries the device, waits for it
 *    or frees to it. The fence calls and the loader see to that for layers that use them.
 * R8 Exhaustion. Running out is the plain code LAMINA_OUT_OF_MEMORY and leaves nothing behind. The
 *    loader then reclaims in stages, and tries again after each: it completes the driver's delayed
 *    frees and waits for those in flight; trims the chain from the outside in; trims the driver's
 *    other chains, except held pools; and runs the hosts' callbacks. It repeats this for as long as
 *    that makes progress, and meanwhile holds back new allocations, so that other threads cannot
 *    starve a request that fits. Last of all, a chain that can spill is asked to. Nothing is
 *    reclaimed or spilled during capture.
 * R9 Lifetime. Anything may be released in any order, from any thread. Libraries stay loaded, and
 *    no static destructor calls a driver. In a forked child, inherited chains ignore frees and
 *    refuse allocations.
 * R10 Sharing. Memory that is asked for as exportable is an object of its own, which shows no other
 *    block's bytes and is never reused or moved. An export makes a new descriptor, which the caller
 *    closes; an import only borrows one.
 *
 * Unless its comment says otherwise, any thread may make any call at any time, pointer arguments
 * are borrowed for the call and must not be NULL, and a failed call changes nothing but its `out_`
 * arguments. That includes the time before liblamina's static constructors have run, and a plugin's
 * `create`. From its other slots a plugin gets memory through its upstream, not through the hosts'
 * calls on its own driver, since those may trim it.
 */
#ifndef LAMINA_LAMINA_H_
#define LAMINA_LAMINA_H_

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Changes only if the contract breaks. Additions show in `struct_size`. */
#define LAMINA_ABI_VERSION 1u

#define LAMINA_EXPORT __attribute__((visibility("default")))

/* Whether the size-prefixed struct at `pointer` is long enough to have `field`. */
#define LAMINA_HAS_FIELD(type, pointer, field) \
  ((pointer)->struct_size >= offsetof(type, field) + sizeof(((type*)0)->field))

/* ---- Status ---------------------------------------------------------------------------------- */

/* After a failure, `last_error` has the cause. Plugins supply it through `fail`, except with
 * LAMINA_OUT_OF_MEMORY and LAMINA_NOT_READY, which are routine and stay cheap. */
typedef int32_t lamina_status_t;
#define LAMINA_OK 0
#define LAMINA_OUT_OF_MEMORY 1      /* the heap or a budget is exhausted */
#define LAMINA_OUT_OF_HOST_MEMORY 2 /* a bookkeeping allocation failed */
#define LAMINA_INVALID_ARGUMENT 3
#define LAMINA_OUT_OF_RANGE 4
#define LAMINA_NOT_FOUND 5
#define LAMINA_ALREADY_EXISTS 6
#define LAMINA_PERMISSION_DENIED 7
#define LAMINA_FAILED_PRECONDITION 8
#define LAMINA_UNSUPPORTED 9
#define LAMINA_UNAVAILABLE 10  /* this machine has no such runtime or device */
#define LAMINA_INCOMPATIBLE 11 /* a library is no plugin, or has the wrong version */
#define LAMINA_NOT_READY 12    /* the device has not got that far */
#define LAMINA_DEVICE_ERROR 13
#define LAMINA_INTERNAL 14

/* ---- Flags, with IREE's names and values. Test a composite for all of its bits. -------------- */

#define LAMINA_MEMORY_OPTIMAL 0x1u /* in requests only: the chain chooses */
#define LAMINA_MEMORY_HOST_VISIBLE 0x2u
#define LAMINA_MEMORY_HOST_COHERENT 0x4u
#define LAMINA_MEMORY_HOST_CACHED 0x8u
#define LAMINA_MEMORY_DEVICE_VISIBLE 0x10u
#define LAMINA_MEMORY_DEVICE_LOCAL 0x30u
#define LAMINA_MEMORY_HOST_LOCAL 0x46u

#define LAMINA_USAGE_TRANSFER_SOURCE 0x1u
#define LAMINA_USAGE_TRANSFER_TARGET 0x2u
#define LAMINA_USAGE_TRANSFER 0x3u
#define LAMINA_USAGE_DISPATCH_INDIRECT_PARAMETERS 0x100u
#define LAMINA_USAGE_DISPATCH_UNIFORM_READ 0x200u
#define LAMINA_USAGE_DISPATCH_STORAGE_READ 0x400u
#define LAMINA_USAGE_DISPATCH_STORAGE_WRITE 0x800u
#define LAMINA_USAGE_DISPATCH_STORAGE 0xC00u
#define LAMINA_USAGE_DISPATCH_IMAGE_READ 0x1000u
#define LAMINA_USAGE_DISPATCH_IMAGE_WRITE 0x2000u
#define LAMINA_USAGE_DISPATCH_IMAGE 0x3000u
#define LAMINA_USAGE_DISPATCH 0x3F00u
#define LAMINA_USAGE_SHARING_EXPORT 0x10000u
#define LAMINA_USAGE_SHARING_REPLICATE 0x20000u
#define LAMINA_USAGE_SHARING_CONCURRENT 0x40000u
#define LAMINA_USAGE_SHARING_IMMUTABLE 0x80000u
#define LAMINA_USAGE_SHARING 0xF0000u
#define LAMINA_USAGE_MAPPING_SCOPED 0x1000000u
#define LAMINA_USAGE_MAPPING_PERSISTENT 0x2000000u
#define LAMINA_USAGE_MAPPING_OPTIONAL 0x4000000u
#define LAMINA_USAGE_MAPPING_ACCESS_RANDOM 0x8000000u
#define LAMINA_USAGE_MAPPING_ACCESS_SEQUENTIAL_WRITE 0x10000000u
#define LAMINA_USAGE_MAPPING 0x9000000u
#define LAMINA_USAGE_DEFAULT 0xC03u
#define LAMINA_USAGE_ALL 0x1F0F3F03u

#define LAMINA_ACCESS_READ 0x1u
#define LAMINA_ACCESS_WRITE 0x2u
#define LAMINA_ACCESS_DISCARD 0x4u /* the old contents may be lost */
#define LAMINA_ACCESS_DISCARD_WRITE 0x6u
#define LAMINA_ACCESS_ALL 0x7u
#define LAMINA_ACCESS_MAY_ALIAS 0x8u
#define LAMINA_ACCESS_UNALIGNED 0x10u
#define LAMINA_ACCESS_ANY 0x20u /* skips the access check */

#define LAMINA_COMPATIBILITY_ALLOCATABLE 0x1u
#define LAMINA_COMPATIBILITY_IMPORTABLE 0x2u
#define LAMINA_COMPATIBILITY_EXPORTABLE 0x4u
#define LAMINA_COMPATIBILITY_QUEUE_TRANSFER 0x400u
#define LAMINA_COMPATIBILITY_QUEUE_DISPATCH 0x800u
#define LAMINA_COMPATIBILITY_LOW_PERFORMANCE 0x100000u

/* Which of the sets above `parse_flags` and `format_flags` work on. */
#define LAMINA_FLAGS_MEMORY 0u
#define LAMINA_FLAGS_USAGE 1u
#define LAMINA_FLAGS_ACCESS 2u
#define LAMINA_FLAGS_COMPATIBILITY 3u

/* ---- Heaps, requests and blocks -------------------------------------------------------------- */

/* The largest size and alignment that a host may ask for. The margin below 2^64 lets layers pad
 * and round without overflow. */
#define LAMINA_MAX_SIZE ((uint64_t)1 << 56)
/* As a size within a buffer: up to its end. */
#define LAMINA_WHOLE_BUFFER UINT64_MAX
#define LAMINA_MAX_HEAPS 16u

#define LAMINA_HEAP_BLOCKING_FREE 0x1u /* the driver's own free may wait for the device */
#define LAMINA_HEAP_SLOW 0x2u          /* migrates on access; chosen only when nothing else fits */
#define LAMINA_HEAP_CHEAP_FREE 0x4u    /* freeing an idle block waits for no other work */

/* One kind of memory. Any block of a heap serves any usage that the heap allows. */
typedef struct lamina_heap_t {
  char name[24];
  uint32_t memory_type;
  uint32_t allowed_usage;
  uint32_t flags;
  uint32_t import_types; /* LAMINA_EXTERNAL_* bits */
  uint32_t export_types;
  uint32_t reserved0;
  uint64_t max_allocation_size;
  uint64_t min_alignment; /* every block has it, so layers split only at its multiples */
  uint64_t reserved[4];
} lamina_heap_t;

#define LAMINA_EXTERNAL_HOST_POINTER 0x1u
#define LAMINA_EXTERNAL_DEVICE_POINTER 0x2u
#define LAMINA_EXTERNAL_FD 0x4u         /* a file descriptor, which keeps the memory alive */
#define LAMINA_EXTERNAL_IPC_HANDLE 0x8u /* plain bytes, valid while the exporter has the memory */
#define LAMINA_EXTERNAL_SHARED 0xCu     /* the types that reach other processes and APIs */

/* Whose object a descriptor or handle is. A driver may define further formats. */
#define LAMINA_FORMAT_FILE "file"     /* `mmap` maps it */
#define LAMINA_FORMAT_VULKAN "vulkan" /* a whole VkDeviceMemory, as an opaque descriptor */
#define LAMINA_FORMAT_CUDA "cuda"     /* from cuMemCreate, or a CUipcMemHandle */
#define LAMINA_FORMAT_HIP "hip"       /* from hipMemCreate, or a hipIpcMemHandle_t */

#define LAMINA_OBJECT_DEDICATED 0x1u /* a dedicated allocation, in Vulkan's sense */

/* Memory as something outside Lamina names it. Fields that a type does not use are zero. The shared
 * types are plain bytes that may be sent to another process. A descriptor travels beside them
 * (SCM_RIGHTS), and the receiver stores its own number for it in `fd`. */
typedef struct lamina_external_t {
  uint32_t type; /* one LAMINA_EXTERNAL_* bit */
  int32_t fd;
  uint64_t address; /* of a pointer */
  uint64_t size;

  /* The loader sets these two on export and checks them on import. Leave them zero when describing
   * memory that Lamina did not export. */
  uint64_t checksum; /* of every other field but `fd` */
  uint64_t file_id;  /* of the file that `fd` must refer to */

  uint64_t offset;      /* of the bytes within the object */
  uint64_t object_size; /* all that an importer can reach */
  char format[16];      /* ends with a zero byte */
  uint8_t device_uuid[16];
  uint32_t flags; /* LAMINA_OBJECT_* bits */
  uint32_t reserved0;
  uint8_t handle[64]; /* the IPC handle; beside a descriptor, whatever its format needs */
  uint64_t reserved[4];
} lamina_external_t;

/* Bytes as the driver names them. Only the driver gives `handle` a meaning. */
typedef struct lamina_span_t {
  uint64_t handle;
  uint64_t offset;
  uint64_t size;
} lamina_span_t;

/* Where a driver takes memory from: mappable pages, or a vendor's pool. Only it looks inside. */
typedef struct lamina_source_t lamina_source_t;

#define LAMINA_REQUEST_DEDICATED 0x1u /* memory of its own; set for shared and exported usage */
#define LAMINA_REQUEST_PAGE 0x2u      /* a page of `source`, with no address until it is mapped */
#define LAMINA_REQUEST_IMPORT 0x4u    /* wraps `external`; counts in no statistic or budget */
#define LAMINA_REQUEST_PLACED 0x8u    /* at `place`; see LAMINA_CAPABILITY_HOLD */
#define LAMINA_REQUEST_SPILL 0x10u    /* set only by the loader; see LAMINA_CAPABILITY_SPILL */

/* A host sets `size` and leaves zero whatever it does not care about, which gives device memory.
 * The loader resolves the rest, so an allocator sees a size of at least 1, a power-of-two alignment
 * of at least the heap's, and a valid `heap`. Drivers ignore the flags that they do not know. */
typedef struct lamina_request_t {
  uint64_t size;
  uint64_t alignment;
  uint32_t memory_type; /* the bits that the memory must have; its heap may have more */
  uint32_t usage;
  uint32_t access; /* enforced by buffers; blocks are always readable and writable */
  uint32_t flags;
  uint32_t heap; /* an index, set by the loader */
  uint32_t reserved0;
  lamina_source_t* source;           /* NULL for the heap's ordinary memory */
  const lamina_external_t* external; /* with LAMINA_REQUEST_IMPORT */
  /* The length of that array; 0 means 1. Its pieces are joined end to end into one block. */
  uint32_t external_count;
  /* How the memory will be exported: one of the shared types, which implies
   * LAMINA_USAGE_SHARING_EXPORT. With that usage and 0 here, the loader takes a descriptor where a
   * heap has one, else an IPC handle, else leaves 0. Drivers act on this, not on the usage. */
  uint32_t export_type;
  const lamina_span_t* place; /* with LAMINA_REQUEST_PLACED */
  uint64_t reserved[2];
  uint32_t may_spill; /* a host leaves it 0; see LAMINA_CAPABILITY_SPILL */
  uint32_t reserved1;
} lamina_request_t;

#define LAMINA_PLACEMENT_SPILLED 0x1u /* host memory stands in for the device's */

/* A plain value. To cut a piece from it, advance the offset and each address that is not zero.
 * Alignment holds for the device address; without one, for the host address; without either, for
 * the span's offset. */
typedef struct lamina_block_t {
  uint64_t device_address; /* 0 if the device has no address for it */
  void* host_address;      /* NULL unless the host can address it */
  lamina_span_t span;      /* `size` is exactly the size asked for */
  uint32_t memory_type;    /* its heap's */
  uint32_t flags;          /* its request's */
  void* cookie;            /* private to the allocator that set it */
  uint32_t placement;      /* LAMINA_PLACEMENT_* bits */
  uint32_t reserved[1];
} lamina_block_t;

/* ---- Streams and fences ---------------------------------------------------------------------- */

/* The loader owns stream objects, and keeps their memory valid as long as their driver lives, so
 * layers store the pointers without counting them. An object is given to a new stream only after
 * all of its earlier fences have passed, though blocks of the old stream may still be live.
 *
 * `native` may be used during an `allocate` or a transfer that was passed the stream. Anywhere
 * else, `free` included, the native stream may be gone: use it only under `stream_pin`. */
typedef struct lamina_stream_t {
  void* native;
  uint32_t index; /* small, dense and constant, for tables by stream */
  uint32_t reserved;
} lamina_stream_t;

/* The calling thread itself, accepted wherever a stream is. It is not the device's null stream. */
#define LAMINA_HOST_STREAM ((lamina_stream_t*)0)

/* A point in a stream's order. It owns nothing. A zeroed fence has always passed. */
typedef struct lamina_fence_t {
  lamina_stream_t* stream;
  uint64_t epoch;
} lamina_fence_t;

/* A free that a plugin can complete only behind a fence. See `delay_free`. */
typedef struct lamina_delayed_free_t {
  lamina_fence_t fence;
  lamina_stream_t* home; /* may take the memory back behind a device-side wait; may be NULL */
  uint64_t size;
  /* Called once, on any thread. The fence precedes `stream`, which is the host stream or `home`. */
  lamina_status_t (*complete)(void* context, void* cookie, lamina_stream_t* stream);
  void* context;
  void* cookie;
  uint64_t reserved[4];
} lamina_delayed_free_t;

/* ---- Statistics ------------------------------------------------------------------------------ */

typedef struct lamina_counters_t {
  uint64_t live_bytes; /* asked of this allocator and not yet freed */
  uint64_t held_bytes; /* taken from its upstream, or by a driver from the device */
  uint64_t peak_live_bytes;
  uint64_t peak_held_bytes;
  uint64_t allocations; /* successful calls: hits + misses */
  uint64_t frees;
  uint64_t hits;   /* served from what it already held */
  uint64_t misses; /* needed more from beneath */
  /* The host memory that the chain holds in place of the device's. The loader fills these in. */
  uint64_t spilled_bytes;
  uint64_t peak_spilled_bytes;
  uint64_t reserved[2];
} lamina_counters_t;

/* One allocator's own figures. Memory that is LAMINA_MEMORY_DEVICE_LOCAL counts as `device`. */
typedef struct lamina_statistics_t {
  lamina_counters_t device;
  lamina_counters_t host;
} lamina_statistics_t;

#define LAMINA_STATISTICS_RESET_PEAKS 0x1u /* after the read, peaks restart from current values */

/* ---- Allocators ------------------------------------------------------------------------------ */

/* A size-prefixed table of functions, and their first argument. Valid while its allocator lives. */
typedef struct lamina_capability_t {
  const void* table;
  void* context;
} lamina_capability_t;

typedef struct lamina_allocator_t lamina_allocator_t;

/* A layer may leave any slot NULL, or end its table early: the loader then forwards `allocate`,
 * `free` and the queries, and does nothing for `destroy` and `trim`. A driver needs all but
 * `destroy` and `trim`. The table must outlive the allocator. It will get no new slots. */
typedef struct lamina_allocator_vtable_t {
  uint64_t struct_size;

  /* Called once, alone, while the upstream still lives and no capture is under way. Returns what
   * the allocator holds, and frees `state`. May block. Blocks that the host never freed are its
   * leak: they may be reclaimed or left, but must not cause a crash. */
  void (*destroy)(const lamina_allocator_t* self);

  /* Makes a block that is ready in the order of `stream`. The caller owns it until `free`. Never
   * waits for the device except to give memory back. Fails with LAMINA_OUT_OF_MEMORY (R8),
   * LAMINA_OUT_OF_HOST_MEMORY or the driver's error, and then `out_block` is undefined. */
  lamina_status_t (*allocate)(const lamina_allocator_t* self, const lamina_request_t* request,
                              lamina_stream_t* stream, lamina_block_t* out_block);

  /* Takes back a block, exactly as `allocate` made it. The allocation and all work on the block are
   * ordered before this point of `stream`, which may differ from the allocating stream; on the host
   * stream they have finished. Needs no memory to succeed. An error reports a device fault or
   * misuse, and the caller must not free the block again. */
  lamina_status_t (*free)(const lamina_allocator_t* self, const lamina_block_t* block,
                          lamina_stream_t* stream);

  /* Gives idle memory to the upstream until this allocator holds at most `target_bytes`, host and
   * device together, or has none idle. May block. Does not trim the upstream: the loader does. */
  lamina_status_t (*trim)(const lamina_allocator_t* self, uint64_t target_bytes);

  /* Describes a heap, or returns the plain code LAMINA_OUT_OF_RANGE past the last. Heaps come in
   * order of preference and never change. A layer may narrow one, but keeps the indices. */
  lamina_status_t (*query_heap)(const lamina_allocator_t* self, uint32_t index,
                                lamina_heap_t* out_heap);

  /* Fills `out_statistics`, which arrives zeroed. Never waits for the device. A layer that keeps
   * or splits blocks must supply this, since forwarding gives its upstream's figures. */
  void (*query_statistics)(const lamina_allocator_t* self, uint32_t flags,
                           lamina_statistics_t* out_statistics);

  /* Returns the capability named `id`, or one whose table is NULL (R2). */
  lamina_capability_t (*query_capability)(const lamina_allocator_t* self, const char* id);
} lamina_allocator_vtable_t;

/* One link of a chain. The loader owns it, and keeps each upstream alive for the layer above. */
struct lamina_allocator_t {
  const lamina_allocator_vtable_t* vtable; /* complete: no slot is NULL */
  void* state;                             /* what the plugin's `create` returned */
  const lamina_allocator_t* upstream;      /* NULL for a driver */
};

/* Where Lamina's own bookkeeping comes from. `allocate` returns NULL on failure, and gives the
 * alignment of `malloc`. Both are called from any thread, and must not call Lamina. */
typedef struct lamina_host_allocator_t {
  void* user;
  void* (*allocate)(void* user, size_t size);
  void (*free)(void* user, void* pointer, size_t size);
} lamina_host_allocator_t;

/* ---- Plugins --------------------------------------------------------------------------------- */

/* One comma-separated item of a spec, with its quotes removed. */
typedef struct lamina_option_t {
  const char* key;
  const char* value; /* NULL if the item has no '=' */
} lamina_option_t;

/* The strings and the array last only for the call to `create`. */
typedef struct lamina_create_info_t {
  uint64_t struct_size;
  const lamina_allocator_t* self; /* the link being made; its `upstream` is ready for use */
  const lamina_host_allocator_t* host_allocator; /* never NULL; outlives the allocator */
  const lamina_option_t* options;
  uint32_t option_count;
  uint32_t device; /* the chain's device; the loader reads each driver's `device=` option */
} lamina_create_info_t;

typedef struct lamina_option_help_t {
  const char* key;
  const char* value; /* its form, such as "SIZE" or "pages|slabs" */
  const char* help;
} lamina_option_help_t;

#define LAMINA_PLUGIN_DRIVER 1u
#define LAMINA_PLUGIN_LAYER 2u

#define LAMINA_PLUGIN_ANY_KEYS 0x1u   /* checks its own keys; `options` is only help text */
#define LAMINA_PLUGIN_BARE_VALUE 0x2u /* an item with no '=' is the value of its first option */

/* Everything that this points to must last for the life of the process. Without
 * LAMINA_PLUGIN_ANY_KEYS, the loader refuses unknown keys, repeated keys and missing values. */
typedef struct lamina_plugin_t {
  uint64_t struct_size;
  uint32_t abi_version;
  uint32_t kind;
  const char* name; /* lower-case letters, digits, '_' and '-' */
  const char* summary;
  const lamina_option_help_t* options;
  uint32_t option_count;
  uint32_t flags;

  /* Makes an allocator. On failure it leaves nothing behind, and `destroy` is not called. */
  lamina_status_t (*create)(const lamina_create_info_t* info,
                            const lamina_allocator_vtable_t** out_vtable, void** out_state);

  /* Drivers only; NULL means one device. Succeeds with at least 1. LAMINA_UNAVAILABLE means that
   * the machine has no such device; any other failure, that it may have one which does not work. */
  lamina_status_t (*count_devices)(uint32_t* out_count);
} lamina_plugin_t;

typedef struct lamina_plugin_listing_t {
  uint64_t struct_size;
  const char* name;
  const char* path;              /* empty if the host registered it */
  const lamina_plugin_t* plugin; /* NULL if it does not load */
  const char* error;             /* why it does not */
} lamina_plugin_listing_t;

/* ---- Vendor runtimes ------------------------------------------------------------------------- */

typedef struct lamina_symbol_t {
  const char* name;
  void** out_address; /* set to NULL if an optional symbol is missing */
  uint32_t required;
  uint32_t reserved;
} lamina_symbol_t;

/* How to find a vendor's runtime, in order: the path in `override_variable`; a copy that the
 * process has loaded, whose file name starts with `stem`; each of `sonames`. */
typedef struct lamina_library_search_t {
  uint64_t struct_size;
  const char* override_variable; /* may be NULL */
  const char* stem;              /* such as "libamdhip64" */
  const char* const* sonames;    /* ends with NULL */
} lamina_library_search_t;

typedef struct lamina_library_t lamina_library_t;

/* ---- Capabilities ---------------------------------------------------------------------------- */

typedef struct lamina_device_info_t {
  char name[128];
  char runtime[64];           /* such as "HIP 6.3.42134" */
  int32_t dlpack_device_type; /* of device-local memory; 0 if DLPack has none for it */
  uint32_t reserved[15];
} lamina_device_info_t;

#define LAMINA_CAPABILITY_DEVICE "lamina.device"
typedef struct lamina_device_table_t {
  uint64_t struct_size;
  void (*query_info)(void* context, lamina_device_info_t* out_info);
  /* The device's own count, which includes other users. */
  lamina_status_t (*query_memory)(void* context, uint64_t* out_free, uint64_t* out_total);
} lamina_device_table_t;

/* The vendor's runtime, for plugins and hosts that call it themselves. */
#define LAMINA_CAPABILITY_RUNTIME "lamina.runtime"
typedef struct lamina_runtime_table_t {
  uint64_t struct_size;
  /* The one copy that the driver uses, for `library_bind`. */
  const lamina_library_t* (*library)(void* context);
  /* In the vendor's own encoding. */
  uint64_t (*version)(void* context);
  /* The vendor's device handle or ordinal. */
  uint64_t (*native_device)(void* context);
} lamina_runtime_table_t;

/* A driver's native streams and events. Hosts and layers use the loader's stream and fence calls
 * instead. A NULL `stream` is the device's null stream. A driver without this capability finishes
 * all work before it returns, and has only a null stream. */
#define LAMINA_CAPABILITY_STREAMS "lamina.streams"
typedef struct lamina_streams_table_t {
  uint64_t struct_size;
  /* The new stream does not synchronise with the null stream. */
  lamina_status_t (*create_stream)(void* context, void** out_stream);
  /* The stream is idle and has no events left. */
  void (*destroy_stream)(void* context, void* stream);
  /* Two handles get one id only if work on the later is ordered after work on the earlier. Every
   * spelling of the null stream gets 0. `out_per_thread` is set to 1 for a handle whose meaning
   * depends on the calling thread, and otherwise to 0. */
  lamina_status_t (*identify_stream)(void* context, void* stream, uint64_t* out_id,
                                     uint32_t* out_per_thread);
  /* LAMINA_OK if the stream is idle, else LAMINA_NOT_READY. */
  lamina_status_t (*query_stream)(void* context, void* stream);
  lamina_status_t (*synchronize_stream)(void* context, void* stream);
  /* Waits for every stream of the device, those already destroyed included. */
  lamina_status_t (*synchronize_device)(void* context);
  /* Runs `function` in stream order on another thread. Later work waits until it returns. */
  lamina_status_t (*launch_host_function)(void* context, void* stream, void (*function)(void*),
                                          void* user);
  lamina_status_t (*create_event)(void* context, void** out_event);
  void (*destroy_event)(void* context, void* event);
  lamina_status_t (*record_event)(void* context, void* event, void* stream);
  /* Makes `stream` wait, on the device, for the event's latest record so far. */
  lamina_status_t (*wait_event)(void* context, void* event, void* stream);
  lamina_status_t (*query_event)(void* context, void* event);
  lamina_status_t (*synchronize_event)(void* context, void* event);
  /* Optional, and not in 0.1.0. Sets `out_captured` to 1 if work on `stream` now goes into a graph,
   * and otherwise to 0. It is called during capture, and must not disturb one. */
  lamina_status_t (*query_capture)(void* context, void* stream, uint32_t* out_captured);
  /* Optional, and not in 0.1.0. Records `event` behind the work now on every stream of the device,
   * without holding up later work. It may ruin a capture that is under way. */
  lamina_status_t (*record_device_event)(void* context, void* event);
  /* Optional, and not in 0.1.0. For a vendor whose null stream belongs to the thread's current
   * context. Returns NULL if `stream` now means the device's own null stream; a per-thread handle
   * if it means another context's; and otherwise `stream`. It must not touch that stream. */
  void* (*resolve_stream)(void* context, void* stream);
} lamina_streams_table_t;

/* Moving bytes. A call with a stream is queued on it; on the host stream it is done on return, and
 * has waited for no other stream. Spans are never empty, and may start at any offset. */
#define LAMINA_CAPABILITY_TRANSFER "lamina.transfer"
typedef struct lamina_transfer_table_t {
  uint64_t struct_size;
  /* Repeats the low `pattern_size` (1, 2 or 4) bytes of `pattern`. The span's offset and size are
   * multiples of `pattern_size`. */
  lamina_status_t (*fill)(void* context, const lamina_span_t* target, uint32_t pattern,
                          uint32_t pattern_size, lamina_stream_t* stream);
  /* The spans have one size and do not overlap. */
  lamina_status_t (*copy)(void* context, const lamina_span_t* source, const lamina_span_t* target,
                          lamina_stream_t* stream);
  /* To and from ordinary host memory, on the host stream. */
  lamina_status_t (*read)(void* context, const lamina_span_t* source, void* target);
  lamina_status_t (*write)(void* context, const void* source, const lamina_span_t* target);
  /* Called only for host-visible memory that is not coherent; NULL if the driver has none. */
  lamina_status_t (*flush)(void* context, const lamina_span_t* span);
  lamina_status_t (*invalidate)(void* context, const lamina_span_t* span);
} lamina_transfer_table_t;

#define LAMINA_PAGES_PREFERRED 0x1u   /* mapping is sound enough here to be a layer's default */
#define LAMINA_PAGES_MIXED_SIZES 0x2u /* one range may have pages of several sizes */

typedef struct lamina_pages_t {
  lamina_source_t* source; /* lives as long as the driver */
  uint64_t granularity;    /* a power of two; all sizes and offsets are its multiples */
  uint32_t flags;
  uint32_t reserved[3];
} lamina_pages_t;

/* Address ranges, backed by pages that are requested with LAMINA_REQUEST_PAGE. A page maps whole,
 * and may be mapped at several addresses. Keep to one page size in a range, unless the driver sets
 * LAMINA_PAGES_MIXED_SIZES. A vendor's calls may wait for some streams, but never count on that:
 * unmap only what no work uses, and unmap a page everywhere before freeing it. */
#define LAMINA_CAPABILITY_VIRTUAL_MEMORY "lamina.virtual_memory"
typedef struct lamina_virtual_memory_table_t {
  uint64_t struct_size;
  /* LAMINA_UNSUPPORTED for a heap that has no pages. */
  lamina_status_t (*query_pages)(void* context, uint32_t heap, lamina_pages_t* out_pages);
  /* Reserves addresses, aligned to the granularity, with no memory behind them. Pieces cut from
   * `out_range` are true blocks of `heap` once mapped. */
  lamina_status_t (*reserve)(void* context, uint32_t heap, uint64_t size,
                             lamina_block_t* out_range);
  /* Takes the span of a whole range with nothing mapped. */
  lamina_status_t (*release)(void* context, const lamina_span_t* range);
  /* Maps `pages` one after another so that they cover `target`, which is unmapped: all or none. */
  lamina_status_t (*map)(void* context, const lamina_span_t* target, const lamina_span_t* pages,
                         uint32_t page_count);
  /* Unmaps exactly one page. */
  lamina_status_t (*unmap)(void* context, const lamina_span_t* target);
} lamina_virtual_memory_table_t;

typedef struct lamina_pool_options_t {
  uint64_t struct_size;
  uint32_t heap;
  uint32_t reserved;
  uint64_t release_threshold; /* idle bytes that the vendor may keep across synchronisations */
  uint64_t minimum_capacity;  /* bytes that the driver's `trim` leaves in the pool */
  /* Not in 0.1.0. The pool reserves at most this and one step of its growth; 0 means no bound. */
  uint64_t maximum_capacity;
} lamina_pool_options_t;

/* The vendor's stream-ordered pools. The driver allocates from one when a request names it as its
 * source, and frees such blocks in stream order. That blocks only where the vendor's pool does. */
#define LAMINA_CAPABILITY_POOLS "lamina.pools"
typedef struct lamina_pools_table_t {
  uint64_t struct_size;
  /* LAMINA_UNSUPPORTED for a heap that has no pools. */
  lamina_status_t (*create_pool)(void* context, const lamina_pool_options_t* options,
                                 lamina_source_t** out_pool);
  /* The pool lasts until its last block is freed. */
  void (*release_pool)(void* context, lamina_source_t* pool);
  /* The bytes that the pool has taken from the device, idle ones included. */
  uint64_t (*held_bytes)(void* context, lamina_source_t* pool);
} lamina_pools_table_t;

/* Naming memory for other processes (R10). Hosts use `buffer_export` or `span_export`, which add
 * the checks. A driver imports in `allocate`, where the loader has checked that each piece lies
 * within its object and that each descriptor is open. The driver checks the format and device. */
#define LAMINA_CAPABILITY_SHARING "lamina.sharing"
typedef struct lamina_sharing_table_t {
  uint64_t struct_size;
  /* Fills `out_external`, which arrives zeroed, as one of `types`, for as much of the span's start
   * as lies in one object. A descriptor is new and has FD_CLOEXEC. LAMINA_UNSUPPORTED if this
   * memory cannot be named so. */
  lamina_status_t (*export_span)(void* context, const lamina_span_t* span, uint32_t types,
                                 lamina_external_t* out_external);
} lamina_sharing_table_t;

/* Other devices of the same driver, numbered as in `device=`. */
#define LAMINA_CAPABILITY_PEERS "lamina.peers"
typedef struct lamina_peers_table_t {
  uint64_t struct_size;
  /* Sets `out_possible` to 1 if `enable_access` can succeed, and otherwise to 0. */
  lamina_status_t (*query_access)(void* context, uint32_t peer, uint32_t* out_possible);
  /* Lets work on `peer` read and write all device-local memory that this driver has made or will
   * make, wherever its pages are mapped. It lasts as long as the driver, and may be repeated.
   * LAMINA_UNSUPPORTED if there is no path between the devices. A failure may leave some memory
   * reachable. */
  lamina_status_t (*enable_access)(void* context, uint32_t peer);
} lamina_peers_table_t;

#define LAMINA_EXTENT_LIVE 1u
#define LAMINA_EXTENT_FREE 2u

/* A stretch of memory that an allocator holds. */
typedef struct lamina_extent_t {
  uint64_t device_address; /* 0 if it has none, as for an idle page */
  lamina_span_t span;      /* padding included */
  uint32_t state;
  uint32_t heap;
  const lamina_stream_t* stream; /* in whose order it is, where the allocator knows */
  uint64_t reserved[2];
} lamina_extent_t;

/* Offered by allocators that track their memory. The extents are disjoint, and their sizes add up
 * to the bytes held, apart from those idle in a vendor's pool. `visit` must not call the chain. */
#define LAMINA_CAPABILITY_WALK "lamina.walk"
typedef struct lamina_walk_table_t {
  uint64_t struct_size;
  void (*walk)(void* context, void (*visit)(void* user, const lamina_extent_t* extent), void* user);
} lamina_walk_table_t;

/* A byte budget for device memory. Lowering it below what is in use only fails new requests. */
#define LAMINA_CAPABILITY_BUDGET "lamina.budget"
typedef struct lamina_budget_table_t {
  uint64_t struct_size;
  void (*query)(void* context, uint64_t* out_budget, uint64_t* out_used);
  void (*set)(void* context, uint64_t budget);
} lamina_budget_table_t;

/* Offered by an allocator that keeps its idle memory in place through any trim, as a graph's pool
 * must. It is the one that serves a request with LAMINA_REQUEST_PLACED: `place` is the span of a
 * block that it made earlier, on the same heap, and the request fails if any of that is in use.
 * With another flag, or on a chain without this capability, it is LAMINA_UNSUPPORTED. */
#define LAMINA_CAPABILITY_HOLD "lamina.hold"
typedef struct lamina_hold_table_t {
  uint64_t struct_size;
  /* Gives what is idle now to the upstream after all. May block. */
  lamina_status_t (*release_idle)(void* context);
} lamina_hold_table_t;

/* The host declares every graph capture (R7), so the device may be marked as a whole. */
#define LAMINA_GRACE_DEVICE_MARKS 0x1u

/* A grace period, for hosts whose programs use a block on streams that Lamina is not told of. Freed
 * memory is reused at once on the stream that allocated it, but changes streams or goes back to the
 * driver only after all the work that was on the device at its free. Without device marks, only a
 * wait for the device shows that. A layer that would hand freed memory on sooner hides this. */
#define LAMINA_CAPABILITY_GRACE "lamina.grace"
typedef struct lamina_grace_table_t {
  uint64_t struct_size;
  /* Turns it on for good. `flags` are LAMINA_GRACE_* bits; one counts if every caller sets it. */
  lamina_status_t (*enable)(void* context, uint32_t flags);
} lamina_grace_table_t;

/* Offered by a layer whose device blocks lie in mapped pages, where the vendors' IPC handles and
 * some other libraries do not work. */
#define LAMINA_CAPABILITY_PAGED "lamina.paged"
typedef struct lamina_paged_table_t {
  uint64_t struct_size;
} lamina_paged_table_t;

typedef struct lamina_spill_statistics_t {
  uint64_t live_bytes; /* of the spilled blocks */
  uint64_t held_bytes; /* of host memory, for those blocks and for the next */
  uint64_t peak_live_bytes;
  uint64_t peak_held_bytes;
  uint64_t allocations;       /* blocks spilled so far */
  uint64_t allocations_ahead; /* those of them that were chosen before the device ran out */
  uint64_t max_bytes;         /* the cap on `held_bytes`, as it stands now */
  uint64_t reserved[5];
} lamina_spill_statistics_t;

/* As a cap: half of what the host, or its cgroup, has available at each growth. */
#define LAMINA_SPILL_DEFAULT_MAX UINT64_MAX

/* Offered by a layer that serves device-local requests from host memory that kernels can reach.
 * Such a block keeps the heap and type that were asked for, has LAMINA_PLACEMENT_SPILLED, counts
 * in no budget, and never moves. Requests with a source or with flags of their own do not spill,
 * and neither does a chain that offers LAMINA_CAPABILITY_HOLD.
 *
 * When R8's reclaiming has failed, the loader repeats the request with LAMINA_REQUEST_SPILL, which
 * the layer serves from the host or not at all. It may also spill a request that has `may_spill`,
 * which the loader sets only if no layer above it keeps freed blocks. */
#define LAMINA_CAPABILITY_SPILL "lamina.spill"
typedef struct lamina_spill_table_t {
  uint64_t struct_size;
  /* `flags` are LAMINA_STATISTICS_* bits. */
  void (*query)(void* context, uint32_t flags, lamina_spill_statistics_t* out_statistics);
  /* Lowering the cap below what is held only stops growth. */
  void (*set_max)(void* context, uint64_t max_bytes);
  /* For hosts that have only a pointer. Returns 1 if it points into a live spilled block. */
  uint32_t (*is_spilled)(void* context, uint64_t device_address);
  /* Forgets how much fits the device. A layer above calls it when it changes a budget. */
  void (*forget_capacity)(void* context);
} lamina_spill_table_t;

#define LAMINA_FINDING_OVERRUN 1u
#define LAMINA_FINDING_UNDERRUN 2u
#define LAMINA_FINDING_WRITE_AFTER_FREE 3u
#define LAMINA_FINDING_DOUBLE_FREE 4u
#define LAMINA_FINDING_FOREIGN_FREE 5u
#define LAMINA_FINDING_WRONG_SIZE 6u
#define LAMINA_FINDING_LEAK 7u

typedef struct lamina_finding_t {
  uint64_t struct_size;
  uint32_t kind;
  uint32_t reserved;
  uint64_t serial; /* which allocation, counted from 1; 0 if unknown */
  uint64_t device_address;
  uint64_t size;
  int64_t offset;      /* of the first damaged byte, from the block's start */
  const char* stack;   /* who allocated it, one frame a line */
  const char* message; /* all of the above as text */
  /* Not in 0.1.0. Who freed it, as `stack`; empty while the block is live. */
  const char* free_stack;
} lamina_finding_t;

#define LAMINA_CAPABILITY_FINDINGS "lamina.findings"
typedef struct lamina_findings_table_t {
  uint64_t struct_size;
  /* Replaces the default, which prints to stderr; NULL restores it. `handler` may run on any
   * thread until the allocator is destroyed, and must not call the chain. */
  void (*set_handler)(void* context, void (*handler)(void* user, const lamina_finding_t* finding),
                      void* user);
  /* Waits for the device, then checks every guard and all quarantined memory. */
  lamina_status_t (*check)(void* context);
  /* Reports each live block as a leak. */
  void (*report_leaks)(void* context);
  /* For hosts that track their blocks by address: reports a free that matched no block of that
   * size. `size` is 0 if the caller gave none. */
  void (*report_bad_free)(void* context, uint64_t device_address, uint64_t size);
  /* Not in 0.1.0. Returns how many findings were made since the last call, wherever they went.
   * `out_text` gets their messages, cut to `capacity` and ended with a zero byte. */
  uint64_t (*take_findings)(void* context, char* out_text, size_t capacity);
  /* Not in 0.1.0. For hosts that keep blocks until the process ends: those are then no leaks. */
  void (*allow_live_at_exit)(void* context);
} lamina_findings_table_t;

/* ---- Chains and buffers ---------------------------------------------------------------------- */

/* Counted. A chain keeps the chain beneath it alive, and a buffer its chain. */
typedef struct lamina_chain_t lamina_chain_t;
typedef struct lamina_buffer_t lamina_buffer_t;

typedef struct lamina_chain_options_t {
  uint64_t struct_size;
  /* If set, the spec names only layers, which are stacked on this chain and share its streams. */
  lamina_chain_t* base;
  /* Copied. NULL means the base's, or else `malloc`. */
  const lamina_host_allocator_t* host_allocator;
  /* Used where the spec has no `device=`. */
  uint32_t device;
  uint32_t reserved;
} lamina_chain_options_t;

/* A chain's outermost link. The pointers are valid while the chain lives. */
typedef struct lamina_chain_info_t {
  uint64_t struct_size;
  const char* name;         /* of the plugin */
  const char* spec;         /* of the whole chain, with `auto` resolved */
  const char* fallbacks;    /* what this link does without, one a line */
  lamina_chain_t* upstream; /* NULL for a driver */
  uint32_t device;
  uint32_t reserved;
  /* What keeping stream order has cost, for all chains on this driver. */
  uint64_t device_waits;
  uint64_t host_waits;
  uint64_t host_wait_ns;
} lamina_chain_info_t;

#define LAMINA_MAP_SCOPED 1u     /* may be a copy, written back by flush and unmap */
#define LAMINA_MAP_PERSISTENT 2u /* the memory itself, or the call fails */

typedef struct lamina_mapping_t {
  lamina_buffer_t* buffer; /* kept alive until the unmap */
  void* data;
  uint64_t offset; /* from the start of the storage, not of a subspan */
  uint64_t size;
  uint32_t mode;
  uint32_t access;
  uint64_t reserved[3];
} lamina_mapping_t;

/* The storage behind a buffer and its subspans. The loader has checked ranges and access, never
 * passes an empty range, and calls from any thread. Only `map` is required. */
typedef struct lamina_buffer_vtable_t {
  uint64_t struct_size;
  /* Called once, when the last reference goes. Frees `state`. */
  void (*destroy)(void* state);
  /* Sets `mapping->data`, valid until `unmap`, once the bytes are ready for the host. May block. */
  lamina_status_t (*map)(void* state, lamina_mapping_t* mapping);
  /* Publishes the host's writes and ends the mapping, even if it fails. */
  lamina_status_t (*unmap)(void* state, const lamina_mapping_t* mapping);
  /* Shows the host's writes to the device, for a range given from the start of the mapping. */
  lamina_status_t (*flush)(void* state, const lamina_mapping_t* mapping, uint64_t offset,
                           uint64_t size);
  /* Shows the device's finished writes to the host, likewise. */
  lamina_status_t (*invalidate)(void* state, const lamina_mapping_t* mapping, uint64_t offset,
                                uint64_t size);
} lamina_buffer_vtable_t;

/* Laid out like DLPack's DLDataType, with its codes. */
typedef struct lamina_element_type_t {
  uint8_t code;
  uint8_t bits;
  uint16_t lanes;
} lamina_element_type_t;
#define LAMINA_ELEMENT_INT 0u
#define LAMINA_ELEMENT_UINT 1u
#define LAMINA_ELEMENT_FLOAT 2u
#define LAMINA_ELEMENT_BFLOAT 4u
#define LAMINA_ELEMENT_COMPLEX 5u
#define LAMINA_ELEMENT_BOOL 6u
#define LAMINA_MAX_RANK 64u

typedef struct lamina_buffer_info_t {
  uint64_t struct_size;
  uint64_t size;
  /* The addresses and the span are zero if the buffer is empty or has been freed. */
  uint64_t device_address;
  void* host_address;
  lamina_span_t span;
  uint32_t memory_type;
  uint32_t usage;
  uint32_t access;
  /* A buffer that is no view is one dimension of bytes. `shape` lives as long as the buffer. */
  lamina_element_type_t element_type;
  const uint64_t* shape;
  uint32_t rank;
  uint32_t placement; /* LAMINA_PLACEMENT_* bits */
  /* It was allocated on this. Once that stream is closed, the object may stand for a later one. */
  lamina_stream_t* stream;
} lamina_buffer_info_t;

/* Asks the host to free what it can do without, because `request` cannot be served (R8). Returns 1
 * if it may have freed anything. It runs on the thread that ran out, perhaps on several at once,
 * with no lock held. It may call Lamina; an allocation that it makes runs no callbacks. */
typedef uint32_t (*lamina_reclaim_fn)(void* user, const lamina_request_t* request);

/* ---- The loader ------------------------------------------------------------------------------ */

/* Hosts get this table from `lamina_get_api`, and plugins are handed it. It lasts for the life of
 * the process. Functions that write text follow `snprintf`: they cut it to `capacity`, end it with
 * a zero byte, and return the length that it needs. For structs that start with `struct_size` and
 * that the loader fills, the caller sets the size. */
typedef struct lamina_api_t {
  uint64_t struct_size;
  uint32_t abi_version;
  uint32_t reserved;
  const char* version; /* of Lamina, such as "0.1.0" */

  /* -- Errors and text -- */

  /* The cause of this thread's latest failure. The thread's next call to Lamina may replace it. */
  const char* (*last_error)(void);
  /* Copies `message` as that cause, and returns `status`. */
  lamina_status_t (*fail)(lamina_status_t status, const char* message);
  const char* (*status_name)(lamina_status_t status);
  /* Reads "4096", "32mib", "1.5 GiB" or "2tb". A fraction needs a unit, and is rounded down to
   * whole bytes. Refuses what is negative or too large for 64 bits. */
  lamina_status_t (*parse_size)(const char* text, uint64_t* out_bytes);
  size_t (*format_size)(uint64_t bytes, char* out_text, size_t capacity);
  /* Names in any letter case, or numbers, joined by '|'. `set` is a LAMINA_FLAGS_* value. */
  lamina_status_t (*parse_flags)(uint32_t set, const char* text, uint32_t* out_flags);
  size_t (*format_flags)(uint32_t set, uint32_t flags, char* out_text, size_t capacity);

  /* -- Registry. A name is looked up among those already known, then as "lamina-NAME.so" in each
   *    folder of LAMINA_PLUGIN_PATH, then in the folder "lamina" beside liblamina.so. -- */

  /* Adds a plugin from the host's own code. LAMINA_ALREADY_EXISTS if its name is known. */
  lamina_status_t (*plugin_register)(const lamina_plugin_t* plugin);
  /* Adds the plugin in a file, under `name` or, if that is NULL, its own. */
  lamina_status_t (*plugin_open)(const char* path, const char* name);
  lamina_status_t (*plugin_find)(const char* name, const lamina_plugin_t** out_plugin);
  /* Visits every plugin that is known or on the search path, in order of name. */
  lamina_status_t (*plugin_list)(void (*visit)(void* user, const lamina_plugin_listing_t* listing),
                                 void* user);

  /* -- Chains -- */

  /* `spec` is "DRIVER[:options]+LAYER[:options]+...", innermost first. A name with a '/' is the
   * path of a plugin. `options` may be NULL. The caller owns one reference. */
  lamina_status_t (*chain_create)(const char* spec, const lamina_chain_options_t* options,
                                  lamina_chain_t** out_chain);
  /* The same, from specs that are stacked in turn. */
  lamina_status_t (*chain_create_list)(const char* const* specs, uint32_t spec_count,
                                       const lamina_chain_options_t* options,
                                       lamina_chain_t** out_chain);
  /* The chain behind `lamina_malloc`, made on first use. It is borrowed, and never destroyed.
   * LAMINA_FAILED_PRECONDITION in a `create` that this very chain is waiting for. */
  lamina_status_t (*chain_default)(uint32_t device, lamina_chain_t** out_chain);
  void (*chain_retain)(lamina_chain_t* chain);
  /* Accepts NULL. The last release gives memory back, so it may block. */
  void (*chain_release)(lamina_chain_t* chain);
  void (*chain_query)(lamina_chain_t* chain, lamina_chain_info_t* out_info);
  /* Always sets `out_count`; LAMINA_OUT_OF_RANGE if that is more than `capacity`. */
  lamina_status_t (*chain_query_heaps)(lamina_chain_t* chain, uint32_t capacity,
                                       lamina_heap_t* out_heaps, uint32_t* out_count);
  /* Returns LAMINA_COMPATIBILITY_* bits, or 0 with the cause in `last_error`. `out_resolved`, if
   * given, gets the heap, memory type, usage, access, alignment and size that would be used.
   * For a request that asks to be exportable, EXPORTABLE means: to another process. */
  uint32_t (*chain_query_compatibility)(lamina_chain_t* chain, const lamina_request_t* request,
                                        lamina_request_t* out_resolved);
  lamina_capability_t (*chain_query_capability)(lamina_chain_t* chain, const char* id);
  /* Of the outermost link. A driver's held bytes are the chain's footprint. */
  void (*chain_query_statistics)(lamina_chain_t* chain, uint32_t flags,
                                 lamina_statistics_t* out_statistics);
  /* A line for each link and kind of memory. */
  size_t (*chain_format_statistics)(lamina_chain_t* chain, char* out_text, size_t capacity);
  /* Waits for delayed frees, then trims each link to `target_bytes`, outermost first. Does nothing
   * during capture. The trims of one driver's chains run one at a time. */
  lamina_status_t (*chain_trim)(lamina_chain_t* chain, uint64_t target_bytes);
  /* Waits for the whole device, and completes the delayed frees of every chain on the driver. Fails
   * during capture. */
  lamina_status_t (*chain_synchronize)(lamina_chain_t* chain);
  /* Bracket graph capture on any stream of the chain's driver (R7). They nest. */
  lamina_status_t (*capture_begin)(lamina_chain_t* chain);
  lamina_status_t (*capture_end)(lamina_chain_t* chain);

  /* -- Blocks, for hosts with their own bookkeeping. The host keeps the chain alive for them. -- */

  /* As the `allocate` slot, after resolving the request, and with R8's further tries. Size 0 gives
   * a zeroed block, which may be freed. */
  lamina_status_t (*block_allocate)(lamina_chain_t* chain, const lamina_request_t* request,
                                    lamina_stream_t* stream, lamina_block_t* out_block);
  /* As the `free` slot. */
  lamina_status_t (*block_free)(lamina_chain_t* chain, const lamina_block_t* block,
                                lamina_stream_t* stream);
  /* The same, but delayed until the work now on `other_streams` has passed. It does not block,
   * except to wait for the device once much memory hangs on streams that are not registered.
   * `other_streams` may be those of another driver, which then lives until the free is done. */
  lamina_status_t (*block_free_after)(lamina_chain_t* chain, const lamina_block_t* block,
                                      lamina_stream_t* stream,
                                      lamina_stream_t* const* other_streams, uint32_t other_count);
  /* Exports the start of `span`, a part of a live block, as one of the shared `types`. While
   * `out_external->size` falls short, call again with the rest, and import the pieces together. The
   * importer can reach each piece's whole page or slab, and must finish before the block is freed.
   * LAMINA_UNSUPPORTED if this memory cannot be shared. The caller closes `fd`. */
  lamina_status_t (*span_export)(lamina_chain_t* chain, const lamina_span_t* span, uint32_t types,
                                 lamina_external_t* out_external);

  /* -- Streams. One serves every chain on the driver that it was made for, and keeps that driver
   *    alive until it is closed. -- */

  /* Makes a native stream that Lamina owns. */
  lamina_status_t (*stream_create)(lamina_chain_t* chain, lamina_stream_t** out_stream);
  /* Wraps the host's stream, which must live until `stream_close`. NULL is the current context's
   * null stream, which acts as an unregistered one unless that context is the primary. A handle may
   * be registered repeatedly; the per-thread handle cannot be. */
  lamina_status_t (*stream_register)(lamina_chain_t* chain, void* native,
                                     lamina_stream_t** out_stream);
  /* Ends one `stream_create` or `stream_register`. The last waits for the stream's work, so it
   * fails during capture. Blocks and buffers allocated on the stream may outlive it. */
  lamina_status_t (*stream_close)(lamina_stream_t* stream);
  /* Wraps a handle that need be valid only during allocations and transfers. Unless it is
   * also registered, its blocks serve other streams only after a wait for the whole device, which
   * this call makes after every few handles that it has not seen before. */
  lamina_status_t (*stream_borrow)(lamina_chain_t* chain, void* native,
                                   lamina_stream_t** out_stream);
  /* Ends one `stream_borrow`. Never touches the native stream. */
  void (*stream_return)(lamina_stream_t* stream);
  /* Runs `function` in stream order on another thread; at once for the host stream, and on a driver
   * without streams. It must not call Lamina or the device. */
  lamina_status_t (*stream_call)(lamina_stream_t* stream, void (*function)(void*), void* user);
  /* Returns 1 if `native` stays usable until `stream_unpin`, which must follow soon, since
   * `stream_close` waits for it. Returns 0, and pins nothing, if `native` may be gone. */
  uint32_t (*stream_pin)(lamina_stream_t* stream);
  void (*stream_unpin)(lamina_stream_t* stream);

  /* -- Fences: all that a layer needs for R6 and R7. Only `fence_order` may need memory. -- */

  /* The point after all work queued on `stream` so far. Makes no driver call. */
  lamina_fence_t (*fence_mark)(lamina_stream_t* stream);
  /* Returns 1 if later work on `waiter` is already known to run after the fence; for the host
   * stream, if the fence is known to have passed. Makes no driver call. */
  uint32_t (*fence_precedes)(lamina_fence_t fence, lamina_stream_t* waiter);
  /* Makes that so without blocking: by a device-side wait, or for the host stream by asking the
   * device. Otherwise LAMINA_NOT_READY. The caller must be allowed to use `waiter->native`. */
  lamina_status_t (*fence_order)(lamina_fence_t fence, lamina_stream_t* waiter);
  /* Blocks until the fence has passed: if its stream is not registered, by waiting for the whole
   * device. LAMINA_NOT_READY during capture. */
  lamina_status_t (*fence_wait)(lamina_fence_t fence);

  /* -- Buffers. Offsets count from the buffer's own start, and sizes may be LAMINA_WHOLE_BUFFER.
   *    A bad range gives LAMINA_OUT_OF_RANGE, and forbidden access LAMINA_PERMISSION_DENIED. Host
   *    access first waits for the streams that the buffer is known to be used on. -- */

  /* `initial_data`, if given, has `request->size` bytes and is in place on return. */
  lamina_status_t (*buffer_allocate)(lamina_chain_t* chain, const lamina_request_t* request,
                                     lamina_stream_t* stream, const void* initial_data,
                                     lamina_buffer_t** out_buffer);
  /* `request` may be NULL; its size is ignored, and its `external_count` is the length of
   * `external`. Descriptors are borrowed, and may be closed on return. `release`, if given, runs
   * exactly once, when the memory is no longer used, and never after a failed import. */
  lamina_status_t (*buffer_import)(lamina_chain_t* chain, const lamina_request_t* request,
                                   const lamina_external_t* external, void (*release)(void* user),
                                   void* user, lamina_buffer_t** out_buffer);
  /* Names the buffer's memory as `type`. A pointer is valid while the buffer has its memory. The
   * shared types need a buffer that was allocated exportable, and LAMINA_EXTERNAL_SHARED takes the
   * one that it has. The caller closes `fd`. It waits for no stream. */
  lamina_status_t (*buffer_export)(lamina_buffer_t* buffer, uint32_t type,
                                   lamina_external_t* out_external);
  /* Makes a buffer over the caller's own storage, which `request` describes. It works on the host
   * stream only. The table is copied. On failure `destroy` is not called. */
  lamina_status_t (*buffer_wrap)(const lamina_buffer_vtable_t* vtable, void* state,
                                 const lamina_request_t* request, lamina_buffer_t** out_buffer);
  lamina_status_t (*buffer_subspan)(lamina_buffer_t* buffer, uint64_t offset, uint64_t size,
                                    lamina_buffer_t** out_buffer);
  /* A subspan from the buffer's start, with a dense row-major shape. */
  lamina_status_t (*buffer_view)(lamina_buffer_t* buffer, lamina_element_type_t element_type,
                                 const uint64_t* shape, uint32_t rank,
                                 lamina_buffer_t** out_buffer);
  void (*buffer_retain)(lamina_buffer_t* buffer);
  /* Accepts NULL. The last release frees the memory after the work on each of its streams. */
  void (*buffer_release)(lamina_buffer_t* buffer);
  void (*buffer_query)(lamina_buffer_t* buffer, lamina_buffer_info_t* out_info);
  /* Declares that work on `stream` uses the buffer, so that its memory outlasts that work. It
   * orders nothing: the host makes `stream` wait for the allocation. */
  lamina_status_t (*buffer_use_on)(lamina_buffer_t* buffer, lamina_stream_t* stream);
  /* Frees the whole storage after the work on `stream`, while the handles live on. Fails while it
   * is mapped. A second free does nothing, and a buffer that was imported or allocated on the host
   * stream keeps its memory until its last release. */
  lamina_status_t (*buffer_free)(lamina_buffer_t* buffer, lamina_stream_t* stream);
  lamina_status_t (*buffer_map)(lamina_buffer_t* buffer, uint32_t mode, uint32_t access,
                                uint64_t offset, uint64_t size, lamina_mapping_t* out_mapping);
  /* Zeroes `mapping`, so that a second call does nothing. */
  lamina_status_t (*buffer_unmap)(lamina_mapping_t* mapping);
  /* The range counts from the start of the mapping. */
  lamina_status_t (*buffer_flush)(const lamina_mapping_t* mapping, uint64_t offset, uint64_t size);
  lamina_status_t (*buffer_invalidate)(const lamina_mapping_t* mapping, uint64_t offset,
                                       uint64_t size);
  lamina_status_t (*buffer_read)(lamina_buffer_t* buffer, uint64_t offset, void* target,
                                 uint64_t size);
  lamina_status_t (*buffer_write)(lamina_buffer_t* buffer, uint64_t offset, const void* source,
                                  uint64_t size);
  /* Fill and copy are queued on `stream`, behind each buffer's allocating stream but not its
   * others, and declare that use. On a stream that is being captured, that order is the host's job.
   * During any other capture they fail with LAMINA_FAILED_PRECONDITION if it cannot be had. */
  lamina_status_t (*buffer_fill)(lamina_buffer_t* buffer, uint64_t offset, uint64_t size,
                                 uint32_t pattern, uint32_t pattern_size, lamina_stream_t* stream);
  /* The ranges must not overlap. Buffers of different drivers copy on the host stream only. */
  lamina_status_t (*buffer_copy)(lamina_buffer_t* source, uint64_t source_offset,
                                 lamina_buffer_t* target, uint64_t target_offset, uint64_t size,
                                 lamina_stream_t* stream);

  /* -- For plugins -- */

  /* During `create`: says what the allocator must do without, and what it does instead (R3). */
  void (*note_fallback)(const lamina_allocator_t* self, const char* text);
  /* Returns 1 while the host has declared a capture on this allocator's driver. */
  uint32_t (*is_capturing)(const lamina_allocator_t* self);
  /* Waits for every stream of this allocator's driver, which passes all fences marked so far.
   * LAMINA_NOT_READY during capture. */
  lamina_status_t (*device_wait)(const lamina_allocator_t* self);
  /* Finds one copy of a runtime, and never unloads it. LAMINA_UNAVAILABLE if there is none. */
  lamina_status_t (*library_open)(const lamina_library_search_t* search,
                                  const lamina_library_t** out_library);
  const char* (*library_path)(const lamina_library_t* library);
  /* Binds what it finds. LAMINA_INCOMPATIBLE, with their names, if required symbols are missing. */
  lamina_status_t (*library_bind)(const lamina_library_t* library, const lamina_symbol_t* symbols,
                                  uint32_t symbol_count);

  /* The table of 0.1.0 ends here. Test LAMINA_HAS_FIELD before using what follows. */

  /* -- Reclaiming, for hosts -- */

  /* Adds a last stage to R8, for every chain on the driver. Callbacks run in the order added. */
  lamina_status_t (*reclaim_callback_add)(lamina_chain_t* chain, lamina_reclaim_fn callback,
                                          void* user);
  /* Waits for its calls that are under way, so the callback must not remove itself. */
  lamina_status_t (*reclaim_callback_remove)(lamina_chain_t* chain, lamina_reclaim_fn callback,
                                             void* user);

  /* -- Reclaiming, for plugins. The first three may run this allocator's `complete` functions, so
   *    call them without the locks that those take. -- */

  /* Queues a free until one of the next two calls, or until the loader needs the memory; always
   * before `trim` and `destroy`. It blocks as `block_free_after` does, and also if there is no host
   * memory to queue the free. If that wait fails, `complete` is never called. */
  lamina_status_t (*delay_free)(const lamina_allocator_t* self, const lamina_delayed_free_t* free);
  /* Without blocking, completes this allocator's delayed frees whose fence has passed, and those
   * whose `home` is `waiter` if `fence_order` can put that behind the fence. */
  lamina_status_t (*collect_frees)(const lamina_allocator_t* self, lamina_stream_t* waiter);
  /* Waits for them and completes them. LAMINA_NOT_READY if a capture prevents that. */
  lamina_status_t (*await_frees)(const lamina_allocator_t* self);
  /* Returns 0 during capture. Otherwise returns 1, and `capture_begin` waits until the matching
   * `capture_allow`. Unlike `is_capturing`, the answer cannot go stale. They nest. */
  uint32_t (*capture_exclude)(const lamina_allocator_t* self);
  void (*capture_allow)(const lamina_allocator_t* self);

  /* -- The device as a whole, for plugins -- */

  /* The same moment as `fence`, on every stream of its device, seen by Lamina or not. A zeroed
   * fence stays zeroed. With LAMINA_GRACE_DEVICE_MARKS in `flags` and a driver that has such marks,
   * it acts as a registered stream's fence, and otherwise as an unregistered one's. Its `stream` is
   * only for the fence calls and `stream_pin`. Makes no driver call. */
  lamina_fence_t (*fence_widen)(lamina_fence_t fence, uint32_t flags);
  /* Returns 1 if, of the streams that Lamina knows, none but `stream` can have unfinished work. A
   * free that waits for the device then waits for no other. Never blocks; 0 during capture. */
  uint32_t (*other_streams_are_idle)(const lamina_allocator_t* self, lamina_stream_t* stream);

  /* -- For tools -- */

  /* Call stacks. The table is in stacks.h, and lasts for the life of the process. */
  const struct lamina_stacks_table_t* stacks;
  /* Visits each link of every chain in the process, with no lock held, and keeps it alive. */
  void (*chain_list)(void (*visit)(void* user, lamina_chain_t* link), void* user);
} lamina_api_t;

/* The one symbol that a host needs. Returns NULL if the library does not speak `abi_version`. */
LAMINA_EXPORT const lamina_api_t* lamina_get_api(uint32_t abi_version);
typedef const lamina_api_t* (*lamina_get_api_fn)(uint32_t abi_version);

/* The one symbol that a plugin exports. It may be called more than once, and returns NULL if it
 * cannot work with `api`. */
LAMINA_EXPORT const lamina_plugin_t* lamina_plugin_entry(const lamina_api_t* api);
typedef const lamina_plugin_t* (*lamina_plugin_entry_fn)(const lamina_api_t* api);

/* ---- The pointer API ------------------------------------------------------------------------- */

/* Device memory from the chain that LAMINA_CHAIN names, by default "auto+arena", ready in the order
 * of the native `stream`. NULL means failure or size 0. */
LAMINA_EXPORT void* lamina_malloc(size_t size, int device, void* stream);
/* Frees after the work on `stream` and on the allocating stream. `pointer` may be NULL, and `size`
 * 0. A pointer that is no live block is left alone, with the cause in `lamina_last_error`. */
LAMINA_EXPORT void lamina_free(void* pointer, size_t size, int device, void* stream);
/* Promises that `stream` lives until it is unregistered, so that its memory can serve other streams
 * without a wait on the host. Both return a lamina_status_t. */
LAMINA_EXPORT int lamina_register_stream(int device, void* stream);
LAMINA_EXPORT int lamina_unregister_stream(int device, void* stream);
/* The same as `last_error`. */
LAMINA_EXPORT const char* lamina_last_error(void);

#ifdef __cplusplus
}
#endif

#endif /* LAMINA_LAMINA_H_ */
