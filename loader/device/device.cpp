#include "device/device.hpp"

#include "base/errors.hpp"
#include "chain/chain.hpp"

namespace lamina::loader {
namespace {

// Each open stream keeps the driver alive.
template <class Open>
lamina_status_t open_stream(lamina_chain_t* chain, lamina_stream_t** out_stream, Open open) {
  *out_stream = nullptr;
  if (chain->inherited()) return Birth::refuse();
  return guard([&] {
    StreamSet& streams = chain->streams();
    *out_stream = &open(streams);
    chain_retain(&streams.driver_chain());
  });
}

}  // namespace

void Device::interpose(lamina_allocator_vtable_t& driver_vtable) {
  driver_ = driver_vtable;
  driver_vtable.allocate = [](const lamina_allocator_t* self, const lamina_request_t* request,
                              lamina_stream_t* stream, lamina_block_t* out_block) {
    return lamina_chain_t::of(self).device().allocate(self, request, stream, out_block);
  };
  driver_vtable.free = [](const lamina_allocator_t* self, const lamina_block_t* block,
                          lamina_stream_t* stream) {
    return lamina_chain_t::of(self).device().free(self, block, stream);
  };
}

void Device::make_room() {
  const std::lock_guard lock(mutex_);
  reserve_more(held_frees_, live_blocks_);
}

lamina_status_t Device::allocate(const lamina_allocator_t* self, const lamina_request_t* request,
                                 lamina_stream_t* stream, lamina_block_t* out_block) {
  // A driver would ignore the flag, and the block would silently lie elsewhere.
  if ((request->flags & LAMINA_REQUEST_PLACED) != 0) {
    return fail(LAMINA_UNSUPPORTED,
                "no layer of this chain can place the block; LAMINA_REQUEST_PLACED needs "
                "arena:hold=true, and no other flag");
  }
  ++live_blocks_;
  lamina_status_t status = streams.gate().capturing() ? guard([&] { make_room(); }) : LAMINA_OK;
  if (status == LAMINA_OK) status = driver_.allocate(self, request, stream, out_block);
  if (status != LAMINA_OK) --live_blocks_;
  return status;
}

lamina_status_t Device::free(const lamina_allocator_t* self, const lamina_block_t* block,
                             lamina_stream_t* stream) {
  for (;;) {
    if (const CaptureGate::Pass outside_capture{streams.gate()}) {
      if (live_blocks_ != 0) --live_blocks_;
      ++frees_begun_;
      const lamina_status_t status = driver_.free(self, block, stream);
      ++frees_ended_;
      return status;
    }
    const std::lock_guard lock(mutex_);
    if (streams.gate().capturing()) return guard([&] { held_frees_.push_back({*block, stream}); });
  }
}

void Device::await_frees() const {
  for (const uint64_t begun = frees_begun_; frees_ended_ < begun;) {
    std::this_thread::sleep_for(std::chrono::microseconds(20));
  }
}

lamina_status_t Device::complete_held_frees() {
  lamina_status_t status = LAMINA_OK;
  const CaptureGate::Pass outside_capture(streams.gate());
  while (outside_capture) {
    std::unique_lock lock(mutex_);
    if (held_frees_.empty()) break;
    const HeldFree held = held_frees_.back();
    held_frees_.pop_back();
    lock.unlock();
    keep_first(status, free(&streams.driver_chain(), &held.block, held.stream));
  }
  return status;
}

lamina_status_t capture_begin(lamina_chain_t* chain) {
  if (chain->inherited()) return Birth::refuse();
  Device& device = chain->device();
  if (const auto status = guard([&] { device.make_room(); })) return status;
  device.streams.gate().begin();
  chain_retain(&device.streams.driver_chain());
  // Again, since other threads may have allocated while the gate was closing.
  const lamina_status_t status = guard([&] { device.make_room(); });
  if (status != LAMINA_OK) capture_end(chain);
  return status;
}

lamina_status_t capture_end(lamina_chain_t* chain) {
  if (chain->inherited()) return Birth::refuse();
  Device& device = chain->device();
  if (!device.streams.gate().end()) {
    return fail(LAMINA_FAILED_PRECONDITION, "no capture has begun on this chain");
  }
  const ChainReference held_since_begin(&device.streams.driver_chain());
  return explained(device.complete_held_frees());
}

uint32_t is_capturing(const lamina_allocator_t* self) {
  return lamina_chain_t::of(self).streams().gate().capturing();
}

lamina_status_t device_wait(const lamina_allocator_t* self) {
  const lamina_chain_t& chain = lamina_chain_t::of(self);
  if (chain.inherited()) return Birth::refuse();
  const lamina_status_t status = chain.streams().synchronize();
  if (status != LAMINA_NOT_READY) return explained(status);
  return record_failure(status, "the host cannot wait for the device during graph capture");
}

lamina_status_t stream_create(lamina_chain_t* chain, lamina_stream_t** out_stream) {
  return open_stream(chain, out_stream, [](StreamSet& set) -> Stream& { return set.create(); });
}

lamina_status_t stream_register(lamina_chain_t* chain, void* native, lamina_stream_t** out_stream) {
  return open_stream(chain, out_stream,
                     [&](StreamSet& set) -> Stream& { return set.vouch(native); });
}

lamina_status_t stream_borrow(lamina_chain_t* chain, void* native, lamina_stream_t** out_stream) {
  return open_stream(chain, out_stream,
                     [&](StreamSet& set) -> Stream& { return set.borrow(native); });
}

lamina_status_t stream_close(lamina_stream_t* stream) {
  if (stream == nullptr) return LAMINA_OK;
  StreamSet& streams = Stream::of(stream)->set();
  if (streams.birth().inherited()) return LAMINA_OK;
  lamina_status_t status = LAMINA_OK;
  if (streams.close(*Stream::of(stream), status)) chain_release(&streams.driver_chain());
  return status;
}

void stream_return(lamina_stream_t* stream) {
  if (stream == nullptr) return;
  lamina_chain_t& driver = Stream::of(stream)->set().driver_chain();
  Stream::of(stream)->release();
  chain_release(&driver);
}

}  // namespace lamina::loader
