// The fence calls of the loader's table, which lamina.h describes.
#pragma once

#include <lamina/lamina.h>

namespace lamina::loader {

lamina_fence_t fence_mark(lamina_stream_t* stream);
uint32_t fence_precedes(lamina_fence_t fence, lamina_stream_t* waiter);
lamina_status_t fence_order(lamina_fence_t fence, lamina_stream_t* waiter);
lamina_status_t fence_wait(lamina_fence_t fence);
lamina_fence_t fence_widen(lamina_fence_t fence, uint32_t flags);

// Puts later work on `waiter` behind the work now on `stream`, by any means that is allowed, even
// during capture. If `waiter` is itself being captured, the host orders the graph's launches.
lamina_status_t order_streams(lamina_stream_t* stream, lamina_stream_t& waiter);

}  // namespace lamina::loader
