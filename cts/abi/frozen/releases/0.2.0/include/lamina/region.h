/* Regions: memory that leaves the device while its addresses stay. Compiles as C99.
 *
 * A region is the chain "BASE+region:NAME+arena". Its device memory is pages that no other chain
 * shares. Asleep, the pages have gone back to the device; awake again, new pages are mapped at the
 * same addresses, so blocks, buffers and captured graphs stay valid throughout.
 *
 * While a region sleeps its blocks may be freed. Allocating from it fails with
 * LAMINA_FAILED_PRECONDITION, and so does any call that would touch or export sleeping bytes. A
 * kernel or a pointer that touches them faults.
 *
 * Memory that another process may have mapped stays on the device: an exportable block, and a page
 * that `span_export` has named. So does any block that is no page and has a flag, a source, or
 * another heap than the first. */
#ifndef LAMINA_REGION_H_
#define LAMINA_REGION_H_

#include <lamina/lamina.h>

#ifdef __cplusplus
extern "C" {
#endif

#define LAMINA_SLEEP_DISCARD 0x1u  /* the contents may be lost, so no host memory is needed */
#define LAMINA_WAKE_KEEP_COPY 0x1u /* the host memory stays pinned, for the next sleep */

typedef struct lamina_region_info_t {
  const char* name; /* valid while the region lives */
  uint32_t asleep;  /* 1 or 0 */
  uint32_t reserved0;
  uint64_t sleeping_bytes; /* that a wake takes from the device */
  uint64_t resident_bytes; /* of device memory that it holds now */
  uint64_t copy_bytes;     /* of host memory that it holds for its contents */
  uint64_t reserved[4];
} lamina_region_info_t;

/* `sleep` and `wake` are for hosts only, since they trim: `chain` is the one that gave this
 * capability. No other thread may use the region's memory during either. Both may block. They fail
 * with LAMINA_UNSUPPORTED and the reason where the driver has no pages, and with
 * LAMINA_FAILED_PRECONDITION if they would have to move memory during graph capture. */
#define LAMINA_CAPABILITY_REGION "lamina.region"
typedef struct lamina_region_table_t {
  uint64_t struct_size;
  /* Never waits for the device. */
  void (*query)(void* context, lamina_region_info_t* out_info);
  /* Trims `chain`, waits for the device, copies the contents to the host, and gives the pages back.
   * It does nothing to a region that sleeps already. If the host has no room for the contents it
   * fails with LAMINA_OUT_OF_MEMORY, and the region stays awake. After a device error it may be
   * partly asleep, which `wake` undoes. */
  lamina_status_t (*sleep)(void* context, lamina_chain_t* chain, uint32_t flags);
  /* Takes new pages, reclaiming as in R8, and restores the contents before it returns. After a
   * failure the region sleeps on with its contents, and the call may be repeated. For a region that
   * is awake, it only gives back a copy that `flags` does not ask to keep. */
  lamina_status_t (*wake)(void* context, lamina_chain_t* chain, uint32_t flags);
  /* Fails with LAMINA_FAILED_PRECONDITION if any of `span` sleeps, in this region or in one beneath
   * it; with NULL, if any of those regions sleeps. */
  lamina_status_t (*check_awake)(void* context, const lamina_span_t* span);
} lamina_region_table_t;

#ifdef __cplusplus
}
#endif

#endif /* LAMINA_REGION_H_ */
