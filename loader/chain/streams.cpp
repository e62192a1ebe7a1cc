#include "chain/streams.hpp"

#include "base/errors.hpp"
#include "chain/chain.hpp"

namespace lamina::loader {
namespace {

// Each open stream keeps the driver alive.
template <class Open>
lamina_status_t open_stream(lamina_chain_t* chain, lamina_stream_t** out_stream, Open open) {
  *out_stream = nullptr;
  if (chain->inherited()) return refuse_inherited();
  return guard([&] {
    StreamTable& streams = chain->device().streams;
    *out_stream = &open(streams);
    chain_retain(streams.driver_chain());
  });
}

}  // namespace

lamina_status_t stream_create(lamina_chain_t* chain, lamina_stream_t** out_stream) {
  return open_stream(
      chain, out_stream, [](StreamTable & table) -> auto& { return table.create(); });
}

lamina_status_t stream_register(lamina_chain_t* chain, void* native, lamina_stream_t** out_stream) {
  return open_stream(
      chain,
      out_stream, [&](StreamTable & table) -> auto& { return table.register_handle(native); });
}

lamina_status_t stream_borrow(lamina_chain_t* chain, void* native, lamina_stream_t** out_stream) {
  return open_stream(
      chain, out_stream, [&](StreamTable & table) -> auto& {
        return table.borrow(table.device().resolve(native));
      });
}

lamina_status_t stream_close(lamina_stream_t* stream) {
  if (stream == nullptr) return LAMINA_OK;
  StreamTable& streams = Stream::of(stream)->table;
  if (streams.device().inherited()) return LAMINA_OK;
  lamina_status_t status = LAMINA_OK;
  if (streams.close(*Stream::of(stream), status)) chain_release(streams.driver_chain());
  return status;
}

void stream_return(lamina_stream_t* stream) {
  if (stream == nullptr) return;
  const ChainReference held_since_borrow(Stream::of(stream)->table.driver_chain());
  StreamTable::release(*Stream::of(stream));
}

lamina_status_t stream_call(lamina_stream_t* stream, void (*function)(void*), void* user) {
  const DeviceTimeline* device =
      stream != nullptr ? &Stream::of(stream)->timeline.device() : nullptr;
  if (device != nullptr && device->inherited()) return refuse_inherited();
  if (device == nullptr || !device->driver()) {
    function(user);
    return LAMINA_OK;
  }
  const auto& driver = device->driver();
  return ensure_message(
      [&] { return driver->launch_host_function(driver.context, stream->native, function, user); });
}

uint32_t stream_pin(lamina_stream_t* stream) {
  return stream == nullptr || Stream::of(stream)->registration.pin();
}

void stream_unpin(lamina_stream_t* stream) {
  if (stream != nullptr) Stream::of(stream)->registration.unpin();
}

lamina_status_t device_wait(const lamina_allocator_t* self) {
  const lamina_chain_t& chain = lamina_chain_t::of(self);
  if (chain.inherited()) return refuse_inherited();
  const lamina_status_t status =
      ensure_message([&] { return chain.device().timeline().wait_for_device(); });
  if (status != LAMINA_NOT_READY) return status;
  return record_failure(status, "the host cannot wait for the device during graph capture");
}

uint32_t other_streams_are_idle(const lamina_allocator_t* self, lamina_stream_t* stream) {
  const lamina_chain_t& chain = lamina_chain_t::of(self);
  return !chain.inherited() && chain.device().streams.are_idle_except(stream);
}

lamina_status_t capture_begin(lamina_chain_t* chain) {
  if (chain->inherited()) return refuse_inherited();
  Device& device = chain->device();
  const auto reserve = [&] { device.reclaimer.driver_frees().reserve_for_capture(); };
  if (const auto status = guard(reserve)) return status;
  device.gate().begin();
  chain_retain(device.streams.driver_chain());
  // Again, since other threads may have allocated while `begin` was waiting.
  const lamina_status_t status = guard(reserve);
  if (status != LAMINA_OK) capture_end(chain);
  return status;
}

lamina_status_t capture_end(lamina_chain_t* chain) {
  if (chain->inherited()) return refuse_inherited();
  Device& device = chain->device();
  if (!device.gate().end()) {
    return fail(LAMINA_FAILED_PRECONDITION, "no capture has begun on this chain");
  }
  const ChainReference held_since_begin(device.streams.driver_chain());
  return ensure_message([&] { return device.reclaimer.driver_frees().complete_postponed(); });
}

uint32_t is_capturing(const lamina_allocator_t* self) {
  return lamina_chain_t::of(self).device().gate().capturing();
}

uint32_t capture_exclude(const lamina_allocator_t* self) {
  return lamina_chain_t::of(self).device().gate().exclude();
}

void capture_allow(const lamina_allocator_t* self) {
  lamina_chain_t::of(self).device().gate().allow();
}

}  // namespace lamina::loader
