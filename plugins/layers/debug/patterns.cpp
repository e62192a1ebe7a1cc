#include "patterns.hpp"

#include <algorithm>
#include <cstring>

namespace lamina::debug {
namespace {

constexpr uint8_t kFreshByte = 0xCD;
constexpr uint8_t kFreedByte = 0xDD;
constexpr uint8_t kGuardByte = 0xFD;

}  // namespace

Patterns::Patterns(const lamina_create_info_t& info, const Settings& settings)
    : transfer_(Upstream(info).capability<lamina_transfer_table_t>()),
      fill_(settings.fill),
      largest_body_(settings.quarantine),
      window_(transfer_ ? 1 : 0, info.host_allocator) {
  if (!transfer_) {
    api().note_fallback(info.self,
                        "no transfers: no fills or guard bytes, so bad writes go unnoticed");
  }
}

lamina_status_t Patterns::paint_new(Record& record, lamina_stream_t* stream) const {
  const Placement& placement = record.placement;
  // An import has contents, a page has no bytes to reach, and an unknown flag may mean either.
  if (!available() || (placement.block.flags & ~LAMINA_REQUEST_DEDICATED) != 0) return LAMINA_OK;
  lamina_status_t status = paint(placement.front(), kGuardByte, stream);
  keep_first(status, paint(placement.back(), kGuardByte, stream));
  if (fill_) keep_first(status, paint(placement.block.span, kFreshByte, stream));
  record.front_painted = placement.front_guard > 0;
  record.back_painted = placement.back_guard > 0;
  return status;
}

lamina_status_t Patterns::paint_freed(Record& record, lamina_stream_t* stream) const {
  const lamina_status_t status = paint(record.block().span, kFreedByte, stream);
  record.body_owed = false;
  record.body_painted = status == LAMINA_OK && record.block().span.size <= largest_body_;
  return status;
}

lamina_status_t Patterns::inspect_guards(Record& record, Reporter& reporter) {
  lamina_status_t status = inspect_span(record, record.placement.front(), LAMINA_FINDING_UNDERRUN,
                                        record.front_painted, reporter);
  keep_first(status, inspect_span(record, record.placement.back(), LAMINA_FINDING_OVERRUN,
                                  record.back_painted, reporter));
  return status;
}

lamina_status_t Patterns::inspect(Record& record, Reporter& reporter) {
  lamina_status_t status = inspect_guards(record, reporter);
  keep_first(status, inspect_span(record, record.block().span, LAMINA_FINDING_WRITE_AFTER_FREE,
                                  record.body_painted, reporter));
  return status;
}

lamina_status_t Patterns::paint(const lamina_span_t& span, uint8_t byte,
                                lamina_stream_t* stream) const {
  return span.size == 0 ? LAMINA_OK : transfer_->fill(transfer_.context, &span, byte, 1, stream);
}

lamina_status_t Patterns::inspect_span(const Record& record, const lamina_span_t& span,
                                       uint32_t kind, bool& painted, Reporter& reporter) {
  if (!painted) return LAMINA_OK;
  const uint8_t byte = kind == LAMINA_FINDING_WRITE_AFTER_FREE ? kFreedByte : kGuardByte;
  std::optional<uint64_t> change;
  const lamina_status_t status = find_change(span, byte, change);
  if (change) {
    painted = false;
    reporter.report(kind, record,
                    static_cast<int64_t>(span.offset + *change - record.block().span.offset));
  }
  return status;
}

lamina_status_t Patterns::find_change(const lamina_span_t& span, uint8_t byte,
                                      std::optional<uint64_t>& out_offset) {
  uint8_t* const bytes = window_.front().bytes.data();
  for (uint64_t done = 0; done < span.size; done += kMiB) {
    const lamina_span_t piece = slice(span, done, std::min(kMiB, span.size - done));
    const lamina_status_t status = transfer_->read(transfer_.context, &piece, bytes);
    if (status != LAMINA_OK) return status;
    // Bytes that each equal the next are all alike, and memcmp sees that fastest.
    if (bytes[0] == byte && std::memcmp(bytes, bytes + 1, piece.size - 1) == 0) continue;
    const uint8_t* changed =
        std::find_if(bytes, bytes + piece.size, [byte](uint8_t seen) { return seen != byte; });
    out_offset = done + static_cast<uint64_t>(changed - bytes);
    break;
  }
  return LAMINA_OK;
}

}  // namespace lamina::debug
