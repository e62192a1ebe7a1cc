#include "patterns.hpp"

#include <algorithm>
#include <cstring>

namespace lamina::debug {
namespace {

constexpr uint8_t kFreshByte = 0xCD;
constexpr uint32_t kPlainMemoryFlags = LAMINA_REQUEST_DEDICATED | LAMINA_REQUEST_SPILL;

}  // namespace

Patterns::Patterns(const lamina_create_info_t& info, const Settings& settings)
    : transfer_(Upstream(info).capability<lamina_transfer_table_t>()),
      region_(Upstream(info).capability<lamina_region_table_t>()),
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
  if (!available() || (placement.block.flags & ~kPlainMemoryFlags) != 0) return LAMINA_OK;
  lamina_status_t status = paint(placement.front(), byte_of(kFront), stream);
  keep_first(status, paint(placement.back(), byte_of(kBack), stream));
  if (fill_) keep_first(status, paint(placement.block.span, kFreshByte, stream));
  record.painted[kFront] = placement.front_guard > 0;
  record.painted[kBack] = placement.back_guard > 0;
  return status;
}

lamina_status_t Patterns::paint_freed(Record& record, lamina_stream_t* stream) const {
  record.body_owed = false;
  if (sleeps(record)) return LAMINA_OK;
  const lamina_status_t status = paint(record.block().span, byte_of(kBody), stream);
  record.painted[kBody] = status == LAMINA_OK && record.block().span.size <= largest_body_;
  return status;
}

lamina_status_t Patterns::inspect(Record& record, Parts parts, Reporter& reporter) {
  if (record.painted.none() || sleeps(record)) return LAMINA_OK;
  lamina_status_t status = LAMINA_OK;
  for (size_t part = 0; part < kPartCount; ++part) {
    if (!parts[part] || !record.painted[part]) continue;
    std::optional<uint64_t> change;
    keep_first(status, find_change(record.span_of(part), byte_of(part), change));
    if (change) reporter.report_change(record, part, *change);
  }
  return status;
}

lamina_status_t Patterns::paint(const lamina_span_t& span, uint8_t byte,
                                lamina_stream_t* stream) const {
  return span.size == 0 ? LAMINA_OK : transfer_->fill(transfer_.context, &span, byte, 1, stream);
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
