// The loader's table.
#include "api.hpp"

#include "base/errors.hpp"
#include "base/text.hpp"
#include "buffer/buffer.hpp"
#include "buffer/buffer_access.hpp"
#include "chain/blocks.hpp"
#include "chain/chain_builder.hpp"
#include "chain/default_chains.hpp"
#include "chain/listing.hpp"
#include "chain/reclaiming.hpp"
#include "chain/reports.hpp"
#include "chain/request.hpp"
#include "chain/sharing.hpp"
#include "chain/streams.hpp"
#include "registry/library.hpp"
#include "registry/registry.hpp"
#include "stacks/stacks.hpp"
#include "stream/fences.hpp"

namespace lamina::loader {
namespace {

void note_fallback(const lamina_allocator_t* self, const char* text) {
  lamina_chain_t::of(self).note_fallback(text);
}

constexpr lamina_api_t kApi = {
    .struct_size = sizeof(lamina_api_t),
    .abi_version = LAMINA_ABI_VERSION,
    .version = LAMINA_VERSION,
    .last_error = &last_error,
    .fail = &record_failure,
    .status_name = &status_name,
    .parse_size = &parse_size,
    .format_size = &write_size,
    .parse_flags = &parse_flags,
    .format_flags = &write_flags,
    .plugin_register = &plugin_register,
    .plugin_open = &plugin_open,
    .plugin_find = &plugin_find,
    .plugin_list = &plugin_list,
    .chain_create = &chain_create,
    .chain_create_list = &chain_create_list,
    .chain_default = &chain_default,
    .chain_retain = &chain_retain,
    .chain_release = &chain_release,
    .chain_query = &chain_query,
    .chain_query_heaps = &chain_query_heaps,
    .chain_query_compatibility = &chain_query_compatibility,
    .chain_query_capability = &chain_query_capability,
    .chain_query_statistics = &chain_query_statistics,
    .chain_format_statistics = &chain_format_statistics,
    .chain_trim = &chain_trim,
    .chain_synchronize = &chain_synchronize,
    .capture_begin = &capture_begin,
    .capture_end = &capture_end,
    .block_allocate = &block_allocate,
    .block_free = &block_free,
    .block_free_after = &block_free_after,
    .span_export = &span_export,
    .stream_create = &stream_create,
    .stream_register = &stream_register,
    .stream_close = &stream_close,
    .stream_borrow = &stream_borrow,
    .stream_return = &stream_return,
    .stream_call = &stream_call,
    .stream_pin = &stream_pin,
    .stream_unpin = &stream_unpin,
    .fence_mark = &fence_mark,
    .fence_precedes = &fence_precedes,
    .fence_order = &fence_order,
    .fence_wait = &fence_wait,
    .buffer_allocate = &buffer_allocate,
    .buffer_import = &buffer_import,
    .buffer_export = &buffer_export,
    .buffer_wrap = &buffer_wrap,
    .buffer_subspan = &buffer_subspan,
    .buffer_view = &buffer_view,
    .buffer_retain = &buffer_retain,
    .buffer_release = &buffer_release,
    .buffer_query = &buffer_query,
    .buffer_use_on = &buffer_use_on,
    .buffer_free = &buffer_free,
    .buffer_map = &buffer_map,
    .buffer_unmap = &buffer_unmap,
    .buffer_flush = &buffer_flush,
    .buffer_invalidate = &buffer_invalidate,
    .buffer_read = &buffer_read,
    .buffer_write = &buffer_write,
    .buffer_fill = &buffer_fill,
    .buffer_copy = &buffer_copy,
    .note_fallback = &note_fallback,
    .is_capturing = &is_capturing,
    .device_wait = &device_wait,
    .library_open = &library_open,
    .library_path = &library_path,
    .library_bind = &library_bind,
    .reclaim_callback_add = &reclaim_callback_add,
    .reclaim_callback_remove = &reclaim_callback_remove,
    .delay_free = &delay_free,
    .collect_frees = &collect_frees,
    .await_frees = &await_frees,
    .capture_exclude = &capture_exclude,
    .capture_allow = &capture_allow,
    .fence_widen = &fence_widen,
    .other_streams_are_idle = &other_streams_are_idle,
    .stacks = &kStacks,
    .chain_list = &chain_list,
};

// So that threads which start later only ever read it.
[[maybe_unused]] const lamina_api_t* const published_at_load = publish_api();

}  // namespace

const lamina_api_t* publish_api() {
  use_api(&kApi);
  return &kApi;
}

}  // namespace lamina::loader

const lamina_api_t* lamina_get_api(uint32_t abi_version) {
  return abi_version == LAMINA_ABI_VERSION ? lamina::loader::publish_api() : nullptr;
}
