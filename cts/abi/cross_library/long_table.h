/* The capability of the layer `long-table`, which no other plugin has heard of. */
#ifndef LAMINA_CTS_LONG_TABLE_H_
#define LAMINA_CTS_LONG_TABLE_H_

#include <stdint.h>

#define CENSUS_CAPABILITY "example.census"
typedef struct census_table_t {
  uint64_t struct_size;
  /* How many requests this library has seen, in all of its allocators. */
  uint64_t (*requests)(void);
} census_table_t;

#endif /* LAMINA_CTS_LONG_TABLE_H_ */
