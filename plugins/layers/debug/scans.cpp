#include "scans.hpp"

#include "patterns.hpp"

namespace lamina::debug {
namespace {

// More than a stream's queue of launches holds.
constexpr uint32_t kMostScans = 4096;

}  // namespace

Scans::Scans(const lamina_create_info_t& info)
    : driver_(Upstream(info).capability<lamina_scan_table_t>()), scans_(info.host_allocator) {
  if (!driver_) return;
  scans_.reserve(kMostScans);
  lamina_scan_result_t* results = nullptr;
  if (driver_->create_scanner(driver_.context, kMostScans, &scanner_, &results) != LAMINA_OK) {
    scanner_ = nullptr;
    const std::string note =
        concat("no checks on the device, so memory is read back: ", api().last_error());
    api().note_fallback(info.self, note.c_str());
    return;
  }
  for (uint32_t index = 0; index < kMostScans; ++index) {
    spare_.push(&scans_.emplace_back(Scan{&results[index]}));
  }
}

Scans::~Scans() {
  if (scanner_ != nullptr) driver_->destroy_scanner(scanner_);
}

bool Scans::queue(Record& record, Parts parts, lamina_stream_t* stream) {
  Scan* scan = spare_.newest();
  std::array<lamina_pattern_t, kPartCount> patterns{};
  for (size_t part = 0; part < kPartCount; ++part) {
    if (parts[part] && record.painted[part]) patterns[part] = {record.span_of(part), byte_of(part)};
  }
  if (driver_->scan(scanner_, patterns.data(), kPartCount, scan->result, stream) != LAMINA_OK) {
    return false;
  }
  scan->record = &record;
  scan->fence = api().fence_mark(stream);
  spare_.remove(scan);
  queued_[lane_of(stream)].push(scan);
  ++record.queued_scans;
  ++unfinished_;
  return true;
}

void Scans::collect(Reporter& reporter) {
  for (Queue& queue : queued_) {
    while (!queue.empty() &&
           api().fence_order(queue.oldest()->fence, LAMINA_HOST_STREAM) == LAMINA_OK) {
      Scan* scan = queue.oldest();
      for (size_t part = 0; part < kPartCount; ++part) {
        const uint64_t offset = scan->result->offsets[part];
        if (offset != LAMINA_SCAN_UNCHANGED) reporter.report_change(*scan->record, part, offset);
      }
      queue.remove(scan);
      spare_.push(scan);
      --scan->record->queued_scans;
      --unfinished_;
    }
  }
}

std::optional<lamina_fence_t> Scans::next_fence() const {
  for (const Queue& queue : queued_) {
    if (!queue.empty()) return queue.oldest()->fence;
  }
  return std::nullopt;
}

}  // namespace lamina::debug
