#include "device/driver_frees.hpp"

#include <lamina/error.hpp>

namespace lamina::loader {

void DriverFrees::reserve_for_capture() {
  const std::lock_guard lock(mutex_);
  reserve_more(postponed_, live_blocks_);
}

lamina_status_t DriverFrees::allocate(const lamina_request_t& request, lamina_stream_t* stream,
                                      lamina_block_t& out) {
  ++live_blocks_;
  lamina_status_t status = gate_.capturing() ? guard([&] { reserve_for_capture(); }) : LAMINA_OK;
  if (status == LAMINA_OK) status = slots_.allocate(driver_, &request, stream, &out);
  if (status != LAMINA_OK) --live_blocks_;
  return status;
}

lamina_status_t DriverFrees::free_now(const lamina_block_t& block, lamina_stream_t* stream) {
  // A host may free a block twice, which the driver then reports.
  if (live_blocks_ != 0) --live_blocks_;
  return slots_.free(driver_, &block, stream);
}

lamina_status_t DriverFrees::free(const lamina_block_t& block, lamina_stream_t* stream) {
  const FreesInFlight::Scope in_flight(in_flight_);
  lamina_status_t status = LAMINA_OK;
  gate_.now_or_later([&] { status = free_now(block, stream); },
                     [&] {
                       const std::lock_guard lock(mutex_);
                       status = guard([&] { postponed_.push_back({block, stream}); });
                     });
  return status;
}

lamina_status_t DriverFrees::complete_postponed() {
  lamina_status_t status = LAMINA_OK;
  const CaptureGate::Exclusion outside_capture(gate_);
  while (outside_capture) {
    std::unique_lock lock(mutex_);
    if (postponed_.empty()) break;
    const FreesInFlight::Scope in_flight(in_flight_);
    const Free free = postponed_.back();
    postponed_.pop_back();
    lock.unlock();
    keep_first(status, free_now(free.block, free.stream));
  }
  return status;
}

}  // namespace lamina::loader
