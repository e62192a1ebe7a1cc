// What a chain says about itself.
#pragma once

#include <lamina/lamina.h>

namespace lamina::loader {

void chain_query(lamina_chain_t* chain, lamina_chain_info_t* out_info);
lamina_status_t chain_query_heaps(lamina_chain_t* chain, uint32_t capacity,
                                  lamina_heap_t* out_heaps, uint32_t* out_count);
lamina_capability_t chain_query_capability(lamina_chain_t* chain, const char* id);
void chain_query_statistics(lamina_chain_t* chain, uint32_t flags,
                            lamina_statistics_t* out_statistics);
size_t chain_format_statistics(lamina_chain_t* chain, char* out_text, size_t capacity);

// Records what was asked for and who holds what, and returns LAMINA_OUT_OF_MEMORY.
lamina_status_t report_exhaustion(lamina_chain_t& chain, const lamina_request_t& request);

}  // namespace lamina::loader
