// The stream and capture calls of the loader's table, which lamina.h describes.
#pragma once

#include <lamina/lamina.h>

namespace lamina::loader {

lamina_status_t stream_create(lamina_chain_t* chain, lamina_stream_t** out_stream);
lamina_status_t stream_register(lamina_chain_t* chain, void* native, lamina_stream_t** out_stream);
lamina_status_t stream_close(lamina_stream_t* stream);
lamina_status_t stream_borrow(lamina_chain_t* chain, void* native, lamina_stream_t** out_stream);
void stream_return(lamina_stream_t* stream);
lamina_status_t stream_call(lamina_stream_t* stream, void (*function)(void*), void* user);
uint32_t stream_pin(lamina_stream_t* stream);
void stream_unpin(lamina_stream_t* stream);
lamina_status_t device_wait(const lamina_allocator_t* self);
uint32_t other_streams_are_idle(const lamina_allocator_t* self, lamina_stream_t* stream);

lamina_status_t capture_begin(lamina_chain_t* chain);
lamina_status_t capture_end(lamina_chain_t* chain);
uint32_t is_capturing(const lamina_allocator_t* self);
uint32_t capture_exclude(const lamina_allocator_t* self);
void capture_allow(const lamina_allocator_t* self);

}  // namespace lamina::loader
