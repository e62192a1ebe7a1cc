#include "buffer/buffer.hpp"

#include "base/sized.hpp"
#include "chain/blocks.hpp"
#include "chain/sharing.hpp"

namespace lamina::loader {
namespace {

template <class Make>
lamina_status_t hand_out(lamina_buffer_t** out_buffer, Make make) {
  *out_buffer = nullptr;
  return guard([&] { *out_buffer = make().release(); });
}

Owned<lamina_buffer_t> make_allocated(lamina_chain_t& chain, const lamina_request_t& asked,
                                      lamina_stream_t* stream, const void* initial_data) {
  lamina_request_t request;
  check(validate_and_resolve(chain, asked, stream, request));
  auto buffer = make_owned<lamina_buffer_t>(chain.memory(), chain.memory(), request.size);
  BlockStorage* block =
      make_owned<BlockStorage>(chain.memory(), chain, request, stream, initial_data).release();
  buffer->storage = {BlockStorage::kVtable,     block,         block,
                     block->heap().memory_type, request.usage, request.access};
  return buffer;
}

Owned<lamina_buffer_t> make_subspan(lamina_buffer_t& parent, uint64_t offset, uint64_t size) {
  auto buffer = make_owned<lamina_buffer_t>(&parent.memory, &parent.memory,
                                            checked_range(parent.size, offset, size));
  lamina_buffer_t* owner = parent.owner ? parent.owner.get() : &parent;
  buffer_retain(owner);
  buffer->owner.reset(owner);
  buffer->storage = parent.storage;
  buffer->offset = parent.offset + offset;
  return buffer;
}

uint64_t view_bytes(lamina_element_type_t type, std::span<const uint64_t> shape) {
  uint64_t bits = uint64_t{type.bits} * type.lanes;
  if (bits == 0) throw Error(LAMINA_INVALID_ARGUMENT, "an element needs at least one bit and lane");
  if (std::find(shape.begin(), shape.end(), 0) != shape.end()) return 0;
  for (const uint64_t extent : shape) {
    if (__builtin_mul_overflow(bits, extent, &bits)) {
      throw Error(LAMINA_OUT_OF_RANGE, "the view's shape has more bits than 64 bits can count");
    }
  }
  return bits / 8 + (bits % 8 != 0 ? 1 : 0);
}

// Zeroed if the buffer has no memory of a chain's.
lamina_block_t own_piece(const lamina_buffer_t& buffer) {
  if (buffer.storage.block == nullptr || buffer.size == 0) return {};
  const lamina_block_t whole = buffer.storage.block->block();
  return whole.span.size != 0 ? slice(whole, buffer.offset, buffer.size) : whole;
}

lamina_status_t export_shared(const BlockStorage* storage, const lamina_span_t& span,
                              uint32_t types, lamina_external_t* out_external) {
  const uint32_t own_type = storage != nullptr ? storage->export_type() : 0;
  if (own_type == 0) {
    return fail(LAMINA_UNSUPPORTED, "this buffer is not exportable; allocate it with ",
                "LAMINA_USAGE_SHARING_EXPORT, on a chain that answers such a request with ",
                "LAMINA_COMPATIBILITY_EXPORTABLE");
  }
  if ((types & own_type) == 0) {
    return fail(LAMINA_UNSUPPORTED, "this buffer exports as ", external_name(own_type), "; for ",
                external_name(types), ", set `export_type` when allocating it");
  }
  return span_export(&storage->chain(), &span, own_type, out_external);
}

}  // namespace

uint64_t checked_range(uint64_t length, uint64_t offset, uint64_t size) {
  if (offset <= length && size == LAMINA_WHOLE_BUFFER) return length - offset;
  if (offset <= length && size <= length - offset) return size;
  throw Error(LAMINA_OUT_OF_RANGE, "the range at offset ", offset,
              size == LAMINA_WHOLE_BUFFER ? "" : concat(" with size ", size),
              " does not lie within ", length, " bytes");
}

void buffer_retain(lamina_buffer_t* buffer) {
  buffer->references.fetch_add(1, std::memory_order_relaxed);
}

void buffer_release(lamina_buffer_t* buffer) {
  if (buffer == nullptr || buffer->references.fetch_sub(1, std::memory_order_acq_rel) != 1) return;
  HostDeleter<lamina_buffer_t>{&buffer->memory}(buffer);
}

lamina_status_t buffer_allocate(lamina_chain_t* chain, const lamina_request_t* request,
                                lamina_stream_t* stream, const void* initial_data,
                                lamina_buffer_t** out_buffer) {
  return hand_out(out_buffer,
                  [&] { return make_allocated(*chain, *request, stream, initial_data); });
}

lamina_status_t buffer_import(lamina_chain_t* chain, const lamina_request_t* request,
                              const lamina_external_t* external, void (*release)(void*), void* user,
                              lamina_buffer_t** out_buffer) {
  return hand_out(out_buffer, [&] {
    lamina_request_t import = request != nullptr ? *request : lamina_request_t{};
    import.flags |= LAMINA_REQUEST_IMPORT;
    import.external = external;
    import.size = external != nullptr ? checked_import_size(import) : 0;
    auto buffer = make_allocated(*chain, import, LAMINA_HOST_STREAM, nullptr);
    buffer->storage.block->set_release(release, user);
    return buffer;
  });
}

lamina_status_t buffer_export(lamina_buffer_t* buffer, uint32_t type,
                              lamina_external_t* out_external) {
  *out_external = {};
  BlockStorage* storage = buffer->storage.block;
  if (!is_shared(type) && type != LAMINA_EXTERNAL_HOST_POINTER &&
      type != LAMINA_EXTERNAL_DEVICE_POINTER) {
    return fail(LAMINA_INVALID_ARGUMENT, type, " is not one LAMINA_EXTERNAL_* type");
  }
  const bool to_host = type == LAMINA_EXTERNAL_HOST_POINTER;
  const lamina_block_t piece = own_piece(*buffer);
  if (storage != nullptr && piece.span.size != buffer->size) {
    return fail(LAMINA_FAILED_PRECONDITION, "the buffer's memory has been freed");
  }
  if (is_shared(type)) return export_shared(storage, piece.span, type, out_external);
  const uint64_t address =
      to_host ? reinterpret_cast<uintptr_t>(piece.host_address) : piece.device_address;
  if (storage == nullptr || (storage->heap().export_types & type) == 0 ||
      (address == 0 && buffer->size != 0)) {
    return fail(LAMINA_UNSUPPORTED, "this buffer has no ", to_host ? "host" : "device",
                " pointer; allocate it from a heap whose export types include one");
  }
  *out_external = {.type = type, .address = address, .size = buffer->size};
  return LAMINA_OK;
}

lamina_status_t buffer_wrap(const lamina_buffer_vtable_t* vtable, void* state,
                            const lamina_request_t* request, lamina_buffer_t** out_buffer) {
  return hand_out(out_buffer, [&] {
    const lamina_buffer_vtable_t complete = read_sized(vtable);
    if (complete.map == nullptr) throw Error(LAMINA_INVALID_ARGUMENT, "storage needs a `map` slot");
    const HostMemory memory = &kMallocMemory;
    auto buffer = make_owned<lamina_buffer_t>(memory, memory, request->size);
    buffer->storage = {complete,
                       state,
                       nullptr,
                       request->memory_type,
                       request->usage != 0 ? request->usage : LAMINA_USAGE_DEFAULT,
                       request->access != 0 ? request->access : LAMINA_ACCESS_ALL};
    return buffer;
  });
}

lamina_status_t buffer_subspan(lamina_buffer_t* buffer, uint64_t offset, uint64_t size,
                               lamina_buffer_t** out_buffer) {
  return hand_out(out_buffer, [&] { return make_subspan(*buffer, offset, size); });
}

lamina_status_t buffer_view(lamina_buffer_t* buffer, lamina_element_type_t element_type,
                            const uint64_t* shape, uint32_t rank, lamina_buffer_t** out_buffer) {
  return hand_out(out_buffer, [&] {
    if (rank > LAMINA_MAX_RANK) {
      throw Error(LAMINA_INVALID_ARGUMENT, "a view has at most ", LAMINA_MAX_RANK,
                  " dimensions, not ", rank);
    }
    auto view = make_subspan(*buffer, 0, view_bytes(element_type, {shape, rank}));
    view->is_view = true;
    view->element_type = element_type;
    view->shape.assign(shape, shape + rank);
    return view;
  });
}

void buffer_query(lamina_buffer_t* buffer, lamina_buffer_info_t* out_info) {
  const Storage& storage = buffer->storage;
  const lamina_block_t piece = own_piece(*buffer);
  write_sized(
      lamina_buffer_info_t{
          .size = buffer->size,
          .device_address = piece.device_address,
          .host_address = piece.host_address,
          .span = piece.span,
          .memory_type = storage.memory_type,
          .usage = storage.usage,
          .access = storage.access,
          .element_type = buffer->element_type,
          .shape = buffer->is_view ? buffer->shape.data() : &buffer->size,
          .rank = buffer->is_view ? static_cast<uint32_t>(buffer->shape.size()) : 1,
          .placement = piece.placement,
          .stream = storage.block != nullptr ? storage.block->stream() : nullptr,
      },
      out_info);
}

lamina_status_t buffer_use_on(lamina_buffer_t* buffer, lamina_stream_t* stream) {
  if (buffer->storage.block != nullptr)
    return guard([&] { buffer->storage.block->use_on(stream); });
  if (stream == nullptr) return LAMINA_OK;
  return fail(LAMINA_UNSUPPORTED, "a wrapped buffer works on the host stream only");
}

lamina_status_t buffer_free(lamina_buffer_t* buffer, lamina_stream_t* stream) {
  if (buffer->storage.block == nullptr) return LAMINA_OK;
  return guard([&] { buffer->storage.block->free(stream); });
}

}  // namespace lamina::loader
