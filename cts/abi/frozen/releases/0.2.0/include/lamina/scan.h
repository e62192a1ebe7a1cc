/* Comparing memory with byte patterns on the device, without reading it back. Compiles as C99. */
#ifndef LAMINA_SCAN_H_
#define LAMINA_SCAN_H_

#include <lamina/lamina.h>

#ifdef __cplusplus
extern "C" {
#endif

#define LAMINA_SCAN_MAX_PATTERNS 4u
#define LAMINA_SCAN_UNCHANGED UINT64_MAX

/* Bytes that should all equal `byte`. The span may be empty, and may start at any offset. */
typedef struct lamina_pattern_t {
  lamina_span_t span;
  uint8_t byte;
  uint8_t reserved[7];
} lamina_pattern_t;

/* For each pattern, the offset of the first byte that differs, or LAMINA_SCAN_UNCHANGED. */
typedef struct lamina_scan_result_t {
  uint64_t offsets[LAMINA_SCAN_MAX_PATTERNS];
} lamina_scan_result_t;

typedef struct lamina_scanner_t lamina_scanner_t;

#define LAMINA_CAPABILITY_SCAN "lamina.scan"
typedef struct lamina_scan_table_t {
  uint64_t struct_size;
  /* `out_results` gets an array of `result_count`, in host memory that the device can write. It
   * belongs to the scanner, and counts in no statistic. May block. */
  lamina_status_t (*create_scanner)(void* context, uint32_t result_count,
                                    lamina_scanner_t** out_scanner,
                                    lamina_scan_result_t** out_results);
  /* Waits for its scans. */
  void (*destroy_scanner)(lamina_scanner_t* scanner);
  /* Queued as a transfer is. `result` is one of the scanner's that no unfinished scan has, and may
   * be read once `stream` has passed this point. */
  lamina_status_t (*scan)(lamina_scanner_t* scanner, const lamina_pattern_t* patterns,
                          uint32_t pattern_count, lamina_scan_result_t* result,
                          lamina_stream_t* stream);
} lamina_scan_table_t;

#ifdef __cplusplus
}
#endif

#endif /* LAMINA_SCAN_H_ */
