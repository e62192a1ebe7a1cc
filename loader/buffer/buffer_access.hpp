// Reading and changing a buffer's bytes.
#pragma once

#include <lamina/lamina.h>

namespace lamina::loader {

lamina_status_t buffer_map(lamina_buffer_t* buffer, uint32_t mode, uint32_t access, uint64_t offset,
                           uint64_t size, lamina_mapping_t* out_mapping);
lamina_status_t buffer_unmap(lamina_mapping_t* mapping);
lamina_status_t buffer_flush(const lamina_mapping_t* mapping, uint64_t offset, uint64_t size);
lamina_status_t buffer_invalidate(const lamina_mapping_t* mapping, uint64_t offset, uint64_t size);
lamina_status_t buffer_read(lamina_buffer_t* buffer, uint64_t offset, void* target, uint64_t size);
lamina_status_t buffer_write(lamina_buffer_t* buffer, uint64_t offset, const void* source,
                             uint64_t size);
lamina_status_t buffer_fill(lamina_buffer_t* buffer, uint64_t offset, uint64_t size,
                            uint32_t pattern, uint32_t pattern_size, lamina_stream_t* stream);
lamina_status_t buffer_copy(lamina_buffer_t* source, uint64_t source_offset,
                            lamina_buffer_t* target, uint64_t target_offset, uint64_t size,
                            lamina_stream_t* stream);

}  // namespace lamina::loader
