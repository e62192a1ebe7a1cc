#include "buffer/buffer_access.hpp"

#include <cstring>

#include "base/errors.hpp"
#include "base/text.hpp"
#include "buffer/buffer.hpp"

namespace lamina::loader {
namespace {

constexpr uint32_t kReadWrite = LAMINA_ACCESS_READ | LAMINA_ACCESS_WRITE;

void check_access(uint32_t allowed, uint32_t wanted, const char* what) {
  if (((allowed | wanted) & LAMINA_ACCESS_ANY) != 0 || has_all(allowed, wanted & kReadWrite))
    return;
  throw Error(LAMINA_PERMISSION_DENIED, "the ", what, " allows ",
              flag_names(LAMINA_FLAGS_ACCESS, allowed), " access, not ",
              flag_names(LAMINA_FLAGS_ACCESS, wanted & kReadWrite));
}

// Returns the range's size.
uint64_t check_use(const lamina_buffer_t& buffer, uint32_t access, uint64_t offset, uint64_t size) {
  size = checked_range(buffer.size, offset, size);
  check_access(buffer.storage.access, access, "buffer");
  return size;
}

// The storage, if the driver's own transfers can reach it.
BlockStorage* transferable(const lamina_buffer_t& buffer) {
  BlockStorage* storage = buffer.storage.block;
  return storage != nullptr && storage->transfer() ? storage : nullptr;
}

// The storage, if the host has no other way to it, so that mapping it would copy twice.
BlockStorage* device_only(const lamina_buffer_t& buffer) {
  BlockStorage* storage = transferable(buffer);
  return storage != nullptr && storage->block().host_address == nullptr ? storage : nullptr;
}

lamina_span_t ready_span(const lamina_buffer_t& buffer, uint64_t offset, uint64_t size,
                         lamina_stream_t* stream) {
  return slice(buffer.storage.block->ready_for(stream).span, buffer.offset + offset, size);
}

void require_host_stream(lamina_stream_t* stream) {
  if (stream == nullptr) return;
  throw Error(LAMINA_UNSUPPORTED,
              "no one driver can reach all of this memory on a stream; use the host stream");
}

template <class Use>
void with_mapping(lamina_buffer_t* buffer, uint32_t access, uint64_t offset, uint64_t size,
                  Use use) {
  lamina_mapping_t mapping;
  check(buffer_map(buffer, LAMINA_MAP_SCOPED, access, offset, size, &mapping));
  const lamina_status_t status = guard([&] { return use(static_cast<std::byte*>(mapping.data)); });
  check(buffer_unmap(&mapping));
  check(status);
}

using Synchronise = decltype(lamina_buffer_vtable_t::flush) lamina_buffer_vtable_t::*;

lamina_status_t synchronise(const lamina_mapping_t& mapping, Synchronise slot, uint32_t access,
                            uint64_t offset, uint64_t size) {
  if (mapping.buffer == nullptr) return fail(LAMINA_FAILED_PRECONDITION, "the mapping has ended");
  return guard([&]() -> lamina_status_t {
    size = checked_range(mapping.size, offset, size);
    check_access(mapping.access, access, "mapping");
    const Storage& storage = mapping.buffer->storage;
    if (size == 0 || storage.vtable.*slot == nullptr) return LAMINA_OK;
    return ensure_message(
        [&] { return (storage.vtable.*slot)(storage.state, &mapping, offset, size); });
  });
}

void check_disjoint(const lamina_buffer_t& source, uint64_t source_offset,
                    const lamina_buffer_t& target, uint64_t target_offset, uint64_t size) {
  const auto owner = [](const lamina_buffer_t& buffer) {
    return buffer.owner ? buffer.owner.get() : &buffer;
  };
  const uint64_t from = source.offset + source_offset;
  const uint64_t to = target.offset + target_offset;
  if (owner(source) != owner(target) || from + size <= to || to + size <= from) return;
  throw Error(LAMINA_INVALID_ARGUMENT, "the ranges of a copy overlap; copy through another buffer");
}

}  // namespace

lamina_status_t buffer_map(lamina_buffer_t* buffer, uint32_t mode, uint32_t access, uint64_t offset,
                           uint64_t size, lamina_mapping_t* out_mapping) {
  *out_mapping = {};
  return guard([&] {
    if (mode != LAMINA_MAP_SCOPED && mode != LAMINA_MAP_PERSISTENT) {
      throw Error(LAMINA_INVALID_ARGUMENT,
                  "a mapping is LAMINA_MAP_SCOPED or LAMINA_MAP_PERSISTENT");
    }
    if ((access & (kReadWrite | LAMINA_ACCESS_ANY)) == LAMINA_ACCESS_ANY) access |= kReadWrite;
    if ((access & kReadWrite) == 0) {
      throw Error(LAMINA_INVALID_ARGUMENT, "a mapping needs READ or WRITE access");
    }
    size = check_use(*buffer, access, offset, size);
    lamina_mapping_t mapping{buffer, nullptr, buffer->offset + offset, size, mode, access};
    if (size != 0)
      check(ensure_message(
          [&] { return buffer->storage.vtable.map(buffer->storage.state, &mapping); }));
    buffer_retain(buffer);
    *out_mapping = mapping;
  });
}

lamina_status_t buffer_unmap(lamina_mapping_t* mapping) {
  const lamina_mapping_t ended = std::exchange(*mapping, {});
  const BufferReference buffer(ended.buffer);
  if (!buffer || ended.size == 0 || buffer->storage.vtable.unmap == nullptr) return LAMINA_OK;
  return ensure_message(
      [&] { return buffer->storage.vtable.unmap(buffer->storage.state, &ended); });
}

lamina_status_t buffer_flush(const lamina_mapping_t* mapping, uint64_t offset, uint64_t size) {
  return synchronise(*mapping, &lamina_buffer_vtable_t::flush, LAMINA_ACCESS_WRITE, offset, size);
}

lamina_status_t buffer_invalidate(const lamina_mapping_t* mapping, uint64_t offset, uint64_t size) {
  return synchronise(*mapping, &lamina_buffer_vtable_t::invalidate, LAMINA_ACCESS_READ, offset,
                     size);
}

lamina_status_t buffer_read(lamina_buffer_t* buffer, uint64_t offset, void* target, uint64_t size) {
  return guard([&] {
    size = check_use(*buffer, LAMINA_ACCESS_READ, offset, size);
    if (size == 0) return;
    if (BlockStorage* storage = device_only(*buffer)) {
      const lamina_span_t span = ready_span(*buffer, offset, size, LAMINA_HOST_STREAM);
      return check(ensure_message(
          [&] { return storage->transfer()->read(storage->transfer().context, &span, target); }));
    }
    with_mapping(buffer, LAMINA_ACCESS_READ, offset, size,
                 [&](std::byte* data) { std::memcpy(target, data, size); });
  });
}

lamina_status_t buffer_write(lamina_buffer_t* buffer, uint64_t offset, const void* source,
                             uint64_t size) {
  return guard([&] {
    size = check_use(*buffer, LAMINA_ACCESS_WRITE, offset, size);
    if (size == 0) return;
    if (BlockStorage* storage = device_only(*buffer)) {
      const lamina_span_t span = ready_span(*buffer, offset, size, LAMINA_HOST_STREAM);
      return check(ensure_message(
          [&] { return storage->transfer()->write(storage->transfer().context, source, &span); }));
    }
    with_mapping(buffer, LAMINA_ACCESS_WRITE, offset, size,
                 [&](std::byte* data) { std::memcpy(data, source, size); });
  });
}

lamina_status_t buffer_fill(lamina_buffer_t* buffer, uint64_t offset, uint64_t size,
                            uint32_t pattern, uint32_t pattern_size, lamina_stream_t* stream) {
  return guard([&] {
    if (pattern_size != 1 && pattern_size != 2 && pattern_size != 4) {
      throw Error(LAMINA_INVALID_ARGUMENT, "a pattern has 1, 2 or 4 bytes, not ", pattern_size);
    }
    size = check_use(*buffer, LAMINA_ACCESS_WRITE, offset, size);
    if ((buffer->offset + offset) % pattern_size != 0 || size % pattern_size != 0) {
      throw Error(LAMINA_INVALID_ARGUMENT,
                  "a fill's size, and its offset from the storage's start, ",
                  "must be multiples of the pattern's ", pattern_size, " bytes");
    }
    if (size == 0) return;
    if (BlockStorage* storage = transferable(*buffer)) {
      const lamina_span_t span = ready_span(*buffer, offset, size, stream);
      const auto& transfer = storage->transfer();
      return check(ensure_message(
          [&] { return transfer->fill(transfer.context, &span, pattern, pattern_size, stream); }));
    }
    require_host_stream(stream);
    with_mapping(buffer, LAMINA_ACCESS_DISCARD_WRITE, offset, size, [&](std::byte* data) {
      for (uint64_t at = 0; at < size; at += pattern_size) {
        std::memcpy(data + at, &pattern, pattern_size);
      }
    });
  });
}

lamina_status_t buffer_copy(lamina_buffer_t* source, uint64_t source_offset,
                            lamina_buffer_t* target, uint64_t target_offset, uint64_t size,
                            lamina_stream_t* stream) {
  return guard([&] {
    size = check_use(*source, LAMINA_ACCESS_READ, source_offset, size);
    check_use(*target, LAMINA_ACCESS_WRITE, target_offset, size);
    if (size == 0) return;
    check_disjoint(*source, source_offset, *target, target_offset, size);
    BlockStorage* from = transferable(*source);
    BlockStorage* to = transferable(*target);
    if (from != nullptr && to != nullptr && &from->chain().device() == &to->chain().device()) {
      const lamina_span_t read = ready_span(*source, source_offset, size, stream);
      const lamina_span_t written = ready_span(*target, target_offset, size, stream);
      return check(ensure_message(
          [&] { return to->transfer()->copy(to->transfer().context, &read, &written, stream); }));
    }
    require_host_stream(stream);
    with_mapping(source, LAMINA_ACCESS_READ, source_offset, size,
                 [&](std::byte* data) { return buffer_write(target, target_offset, data, size); });
  });
}

}  // namespace lamina::loader
