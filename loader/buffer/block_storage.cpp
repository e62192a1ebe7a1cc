#include "buffer/block_storage.hpp"

#include <algorithm>
#include <cstring>

#include "base/errors.hpp"
#include "chain/blocks.hpp"
#include "stream/fences.hpp"

namespace lamina::loader {

const lamina_buffer_vtable_t BlockStorage::kVtable = {
    sizeof(lamina_buffer_vtable_t), slot<&BlockStorage::destroy>, slot<&BlockStorage::map>,
    slot<&BlockStorage::unmap>,     slot<&BlockStorage::flush>,   slot<&BlockStorage::invalidate>};

BlockStorage::BlockStorage(lamina_chain_t& chain, const lamina_request_t& request,
                           lamina_stream_t* stream, const void* initial_data)
    : chain_(share(&chain)),
      transfer_(chain.capability<lamina_transfer_table_t>()),
      heap_(request.heap),
      export_type_(request.export_type),
      made_idle_(stream == nullptr || initial_data != nullptr),
      users_(chain.memory()) {
  if (made_idle_ && stream != nullptr) users_.reserve();
  if (request.size != 0) {
    check(allocate_resolved(chain, request, made_idle_ ? nullptr : stream, block_));
  }
  if (request.size != 0 && initial_data != nullptr) {
    // Writing the caller's bytes is what flushing a discarding mapping of them would do.
    const lamina_mapping_t whole{.data = const_cast<void*>(initial_data)};
    lamina_status_t status = is_staged() ? LAMINA_OK : invalidate(&whole, 0, request.size);
    if (status == LAMINA_OK) {
      if (!is_staged()) std::memcpy(block_.host_address, initial_data, request.size);
      status = flush(&whole, 0, request.size);
    }
    if (status != LAMINA_OK) {
      const Error error(status, last_error());
      block_free(&chain, &block_, LAMINA_HOST_STREAM);
      throw Error(error);
    }
  }
  if (made_idle_) add_user(stream);
  stream_ = StreamReference::share(stream);
}

BlockStorage::~BlockStorage() {
  // The owner of imported memory is told only when nothing uses it any more.
  const bool imported = (block_.flags & LAMINA_REQUEST_IMPORT) != 0;
  if (imported && !chain_->inherited()) {
    guard([&] { wait_for_users(); });
    users_.clear();
  }
  if (!freed_) give_back();
}

void BlockStorage::destroy() {
  destruction_.subject = this;
  destruction_.run = [](void* subject) {
    auto* storage = static_cast<BlockStorage*>(subject);
    HostDeleter<BlockStorage>{storage->chain_->memory()}(storage);
  };
  if ((block_.flags & LAMINA_REQUEST_IMPORT) == 0 || chain_->inherited()) {
    return destruction_.run_now();
  }
  const ChainReference driver = share(chain_->device().streams.driver_chain());
  driver->device().gate().run_outside_capture(destruction_);
}

void BlockStorage::set_release(void (*release)(void*), void* user) {
  destruction_.notify = release;
  destruction_.user = user;
}

std::unique_lock<std::mutex> BlockStorage::lock() {
  return chain_->inherited() ? std::unique_lock<std::mutex>() : std::unique_lock(mutex_);
}

lamina_block_t BlockStorage::block() {
  const auto locked = lock();
  return block_;
}

lamina_stream_t* BlockStorage::stream() {
  const auto locked = lock();
  return stream_.object();
}

void BlockStorage::check_live() const {
  if (freed_) throw Error(LAMINA_FAILED_PRECONDITION, "the buffer's memory has been freed");
}

void BlockStorage::add_user(lamina_stream_t* stream) {
  if (stream != nullptr && stream != stream_.get()) users_.add(stream);
}

void BlockStorage::use_on(lamina_stream_t* stream) {
  check(check_usable(*chain_, stream));
  const auto locked = lock();
  check_live();
  add_user(stream);
}

lamina_status_t BlockStorage::give_back() {
  // A block from the host stream can be freed on any registered stream that has used it. On an
  // unregistered one, no layer could ever learn that it is fit for the host stream again.
  const std::span<lamina_stream_t* const> users = users_.current();
  lamina_stream_t* free_on = stream_.get();
  if (made_idle_) {
    const auto registered = std::find_if(users.begin(), users.end(), [](lamina_stream_t* user) {
      return Stream::of(user)->is_registered();
    });
    free_on = registered != users.end() ? *registered : LAMINA_HOST_STREAM;
  }
  const lamina_status_t status = block_free_after(chain_.get(), &block_, free_on, users.data(),
                                                  static_cast<uint32_t>(users.size()));
  users_.clear();
  stream_ = {};
  block_ = {};
  freed_ = true;
  return status;
}

void BlockStorage::free(lamina_stream_t* stream) {
  if (chain_->inherited()) return;
  check(check_usable(*chain_, stream));
  const auto locked = lock();
  if (freed_) return;
  if (guard([&] { add_user(stream); }) != LAMINA_OK) check(fence_wait(fence_mark(stream)));
  if (stream_.object() == nullptr) return;
  if (mappings_ != 0) {
    throw Error(LAMINA_FAILED_PRECONDITION, "the buffer is mapped; unmap it before freeing it");
  }
  check(give_back());
}

void BlockStorage::wait_for_users() {
  // By index and unlocked, so that a long wait holds up no other thread.
  for (size_t index = 0;; ++index) {
    std::unique_lock locked = lock();
    if (index > users_.size()) return;
    const lamina_fence_t fence = fence_mark(index == 0 ? stream_.get() : users_.at(index - 1));
    locked.unlock();
    check(fence_wait(fence));
  }
}

lamina_block_t BlockStorage::ready_for(lamina_stream_t* stream) {
  use_on(stream);
  if (stream == nullptr) {
    wait_for_users();
  } else {
    std::unique_lock locked = lock();
    lamina_stream_t* allocated_on = stream_.get();
    locked.unlock();
    check(order_streams(allocated_on, *stream));
  }
  const auto locked = lock();
  check_live();
  check(chain_->check_awake(&block_.span));
  return block_;
}

lamina_status_t BlockStorage::map(lamina_mapping_t* mapping) {
  ready_for(LAMINA_HOST_STREAM);
  {
    const auto locked = lock();
    check_live();
    if (is_staged() && mapping->mode == LAMINA_MAP_PERSISTENT) {
      throw Error(
          LAMINA_UNSUPPORTED,
          "the host cannot address this memory; map it scoped, or allocate it HOST_VISIBLE");
    }
    mapping->data = is_staged() ? StlAllocator<std::byte>(chain_->memory()).allocate(mapping->size)
                                : slice(block_, mapping->offset, mapping->size).host_address;
    ++mappings_;
  }
  const bool discards =
      (mapping->access & (LAMINA_ACCESS_READ | LAMINA_ACCESS_DISCARD)) == LAMINA_ACCESS_DISCARD;
  // A flush writes back whole cache lines, so the bytes around a direct mapping must be fresh too.
  if (discards && is_staged()) {
    // What the host leaves unwritten must not carry its heap's old bytes to the device.
    std::memset(mapping->data, 0, mapping->size);
    return LAMINA_OK;
  }
  const lamina_status_t status = invalidate(mapping, 0, mapping->size);
  if (status != LAMINA_OK) end_mapping(*mapping);
  return status;
}

void BlockStorage::end_mapping(const lamina_mapping_t& mapping) {
  if (is_staged()) {
    StlAllocator<std::byte>(chain_->memory())
        .deallocate(static_cast<std::byte*>(mapping.data), mapping.size);
  }
  const auto locked = lock();
  --mappings_;
}

lamina_status_t BlockStorage::unmap(const lamina_mapping_t* mapping) {
  const bool written = (mapping->access & LAMINA_ACCESS_WRITE) != 0;
  const lamina_status_t status = written ? flush(mapping, 0, mapping->size) : LAMINA_OK;
  end_mapping(*mapping);
  return status;
}

lamina_status_t BlockStorage::flush(const lamina_mapping_t* mapping, uint64_t offset,
                                    uint64_t size) {
  if (!is_staged() && is_coherent()) return LAMINA_OK;
  if (const auto status = check_transfer()) return status;
  const lamina_span_t span = slice(block_.span, mapping->offset + offset, size);
  std::byte* data = static_cast<std::byte*>(mapping->data) + offset;
  return ensure_message([&] {
    if (is_staged()) return transfer_->write(transfer_.context, data, &span);
    return transfer_->flush != nullptr ? transfer_->flush(transfer_.context, &span) : LAMINA_OK;
  });
}

lamina_status_t BlockStorage::invalidate(const lamina_mapping_t* mapping, uint64_t offset,
                                         uint64_t size) {
  if (!is_staged() && is_coherent()) return LAMINA_OK;
  if (const auto status = check_transfer()) return status;
  const lamina_span_t span = slice(block_.span, mapping->offset + offset, size);
  std::byte* data = static_cast<std::byte*>(mapping->data) + offset;
  return ensure_message([&] {
    if (is_staged()) return transfer_->read(transfer_.context, &span, data);
    return transfer_->invalidate != nullptr ? transfer_->invalidate(transfer_.context, &span)
                                            : LAMINA_OK;
  });
}

lamina_status_t BlockStorage::check_transfer() const {
  if (chain_->inherited()) return refuse_inherited();
  if (transfer_) return LAMINA_OK;
  return fail(LAMINA_UNSUPPORTED, "this chain cannot move bytes: it lacks the capability ",
              LAMINA_CAPABILITY_TRANSFER);
}

}  // namespace lamina::loader
