/* Capabilities that the loader uses to say why memory ran out. Compiles as C99. */
#ifndef LAMINA_EXHAUSTION_H_
#define LAMINA_EXHAUSTION_H_

#include <lamina/lamina.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Offered by a driver that can tell this process's use of the device from that of others. */
#define LAMINA_CAPABILITY_PROCESS_MEMORY "lamina.process_memory"
typedef struct lamina_process_memory_table_t {
  uint64_t struct_size;
  /* All that this process holds on the device, its context and other libraries included, or 0 if
   * the system does not say. It may take milliseconds. */
  uint64_t (*query)(void* context);
} lamina_process_memory_table_t;

#define LAMINA_REFUSAL_BUDGET 0x1u  /* a budget had less left than the device */
#define LAMINA_REFUSAL_CAPTURE 0x2u /* it came during graph capture */

/* A request for device memory that failed for good, after every stage of R8. */
typedef struct lamina_refusal_t {
  uint64_t struct_size;
  uint64_t request_bytes;
  uint32_t flags; /* LAMINA_REFUSAL_* bits */
  uint32_t reserved;
  uint64_t free_bytes;    /* on the device, or with LAMINA_REFUSAL_BUDGET in the budget */
  uint64_t total_bytes;   /* of the same; 0 if unknown */
  uint64_t process_bytes; /* from LAMINA_CAPABILITY_PROCESS_MEMORY; 0 if unknown */
} lamina_refusal_t;

/* Offered by a layer that knows which calls made the live blocks. */
#define LAMINA_CAPABILITY_EXPLAIN "lamina.explain"
typedef struct lamina_explain_table_t {
  uint64_t struct_size;
  /* Called on the thread that ran out, and may block. Writes lines for the error, as `snprintf`
   * does, though it is not called again for what was cut. Returns 1 if they have a verdict, which
   * then replaces the loader's. */
  uint32_t (*explain)(void* context, const lamina_refusal_t* refusal, char* out_text,
                      size_t capacity);
} lamina_explain_table_t;

#ifdef __cplusplus
}
#endif

#endif /* LAMINA_EXHAUSTION_H_ */
