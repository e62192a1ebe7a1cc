// The calls of the loader's table that give memory back, which lamina.h describes.
#pragma once

#include <lamina/lamina.h>

namespace lamina::loader {

lamina_status_t chain_trim(lamina_chain_t* chain, uint64_t target_bytes);
lamina_status_t chain_synchronize(lamina_chain_t* chain);
lamina_status_t reclaim_callback_add(lamina_chain_t* chain, lamina_reclaim_fn callback, void* user);
lamina_status_t reclaim_callback_remove(lamina_chain_t* chain, lamina_reclaim_fn callback,
                                        void* user);

lamina_status_t delay_free(const lamina_allocator_t* self, const lamina_delayed_free_t* free);
lamina_status_t collect_frees(const lamina_allocator_t* self, lamina_stream_t* waiter);
lamina_status_t await_frees(const lamina_allocator_t* self);

}  // namespace lamina::loader
