/* The address of an access that faulted, from drivers whose runtime tells it. Compiles as C99. */
#ifndef LAMINA_FAULTS_H_
#define LAMINA_FAULTS_H_

#include <lamina/lamina.h>

#ifdef __cplusplus
extern "C" {
#endif

/* A GPU may round `address` down to 4 KiB. This runs on any thread, perhaps in a signal handler,
 * and must not call Lamina's chains or the device. The fault then takes its usual course. */
typedef void (*lamina_fault_fn)(uint64_t address);

#define LAMINA_CAPABILITY_FAULTS "lamina.faults"
typedef struct lamina_faults_table_t {
  uint64_t struct_size;
  /* Calls `handler` for each fault on any device of this kind, for the rest of the process's life.
   * Adding it again changes nothing. LAMINA_UNSUPPORTED if this runtime gives no address. */
  lamina_status_t (*watch)(void* context, lamina_fault_fn handler);
} lamina_faults_table_t;

#ifdef __cplusplus
}
#endif

#endif /* LAMINA_FAULTS_H_ */
