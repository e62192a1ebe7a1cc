// The upstream's transfers, which fail rather than fault on memory that sleeps.
#pragma once

#include "store.hpp"

namespace lamina::region {

class CheckedTransfer {
 public:
  CheckedTransfer(const Upstream& upstream, Store& store)
      : store_(store), transfer_(upstream.capability<lamina_transfer_table_t>()) {}

  lamina_capability_t capability() {
    using Self = CheckedTransfer;
    static constexpr lamina_transfer_table_t kTable = {
        sizeof(kTable),     slot<&Self::fill>,  slot<&Self::copy>,      slot<&Self::read>,
        slot<&Self::write>, slot<&Self::flush>, slot<&Self::invalidate>};
    return {&kTable, this};
  }

 private:
  lamina_status_t fill(const lamina_span_t* target, uint32_t pattern, uint32_t pattern_size,
                       lamina_stream_t* stream) {
    if (const auto status = store_.check_awake(target)) return status;
    return transfer_->fill(transfer_.context, target, pattern, pattern_size, stream);
  }
  lamina_status_t copy(const lamina_span_t* source, const lamina_span_t* target,
                       lamina_stream_t* stream) {
    if (const auto status = store_.check_awake(source)) return status;
    if (const auto status = store_.check_awake(target)) return status;
    return transfer_->copy(transfer_.context, source, target, stream);
  }
  lamina_status_t read(const lamina_span_t* source, void* target) {
    if (const auto status = store_.check_awake(source)) return status;
    return transfer_->read(transfer_.context, source, target);
  }
  lamina_status_t write(const void* source, const lamina_span_t* target) {
    if (const auto status = store_.check_awake(target)) return status;
    return transfer_->write(transfer_.context, source, target);
  }
  lamina_status_t flush(const lamina_span_t* span) { return synchronize(transfer_->flush, span); }
  lamina_status_t invalidate(const lamina_span_t* span) {
    return synchronize(transfer_->invalidate, span);
  }

  lamina_status_t synchronize(decltype(lamina_transfer_table_t::flush) call,
                              const lamina_span_t* span) {
    if (const auto status = store_.check_awake(span)) return status;
    return call != nullptr ? call(transfer_.context, span) : LAMINA_OK;
  }

  Store& store_;
  Capability<lamina_transfer_table_t> transfer_;
};

}  // namespace lamina::region
