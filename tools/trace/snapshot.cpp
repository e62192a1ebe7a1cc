// PyTorch's memory snapshot: the segments as they were at the end, and the last events before that.
//
// An arena has no segment events. So in a snapshot taken on Lamina, the address of each `snapshot`
// entry is the bytes that were reserved up to there. PyTorch's own allocator writes 0.
#include <fmt/ranges.h>

#include <algorithm>
#include <map>

#include "errors.hpp"
#include "formats.hpp"
#include "snapshot_pools.hpp"
#include "snapshot_stacks.hpp"

namespace lamina::traces {
namespace {

// Not "event": a report counts only allocations and frees, and starts with the older blocks.
constexpr const char* kEntry = "history entry";
constexpr size_t kDevicesDescribed = 16;

std::optional<uint64_t> optional_size(const Record& record, Key key) {
  return record.find(key) ? std::optional(record.size(key)) : std::nullopt;
}

// How a segment's event changes the bytes reserved, modulo 2^64.
std::optional<uint64_t> reserved_change(const Record& event, std::string_view action) {
  if (action == "segment_alloc" || action == "segment_map") return event.size("size");
  if (action == "segment_free" || action == "segment_unmap") return 0 - event.size("size");
  return std::nullopt;
}

// Reads one device's segments and history.
class DeviceReader {
 public:
  DeviceReader(const Document& document, std::vector<Record> segments,
               std::span<const Value> events)
      : document_(document), segments_(std::move(segments)), events_(events) {}

  Trace read() && {
    if (events_.empty()) {
      builder_.warn(
          "it has no history, so only its last state is replayed; call "
          "torch.cuda.memory._record_memory_history() before the job");
    }
    for (const Record& segment : segments_) {
      pools_.add_segment(segment);
      reserved_at_end_ += segment.size("total_size");
    }
    survey();
    read_events();
    for (const Record& segment : segments_) read_segment(segment);
    Trace trace = std::move(builder_).finish();
    if (on_lamina_ && marks_.empty() && reserved_at_end_ < trace.peak_live_bytes) {
      trace.reservations.clear();
      trace.warnings.emplace_back("Lamina 0.1.0 took it, and did not record what it reserved");
    }
    return trace;
  }

 private:
  Record entry(size_t index) const { return {document_, events_[index], kEntry, index + 1}; }

  void survey() {
    bool maps_segments = false;
    size_t end = 0;  // of all but the unmaps that come last
    for (size_t i = 0; i < events_.size(); ++i) {
      const Record event = entry(i);
      const std::string_view action = event.text("action");
      if (action == "snapshot") marks_.push_back(event.number_or("addr", 0));
      if (action == "segment_alloc") pools_.note_segment_made(event.number_or("addr", 0), i);
      maps_segments = maps_segments || action == "segment_map";
      if (action != "segment_unmap") end = i + 1;
    }
    if (std::all_of(marks_.begin(), marks_.end(), [](uint64_t bytes) { return bytes == 0; })) {
      marks_.clear();
    }
    // Lamina appends these for PyTorch's viewer, to cover the addresses that pages have left.
    const bool covers_addresses = !maps_segments && end != 0 && end != events_.size() &&
                                  entry(end - 1).text("action") == "snapshot";
    if (covers_addresses) events_ = events_.first(end);
    on_lamina_ = covers_addresses || !marks_.empty();
    if (on_lamina_) builder_.note_recorded_on_lamina();
  }

  // Undoes the events, from the last. Nothing if that goes below zero, as when some were skipped.
  std::optional<uint64_t> reserved_at_start() const {
    if (on_lamina_) return marks_.empty() ? reserved_at_end_ : marks_.front();
    uint64_t reserved = reserved_at_end_;
    for (size_t i = events_.size(); i-- > 0 && reserved <= INT64_MAX;) {
      const Record event = entry(i);
      reserved -= reserved_change(event, event.text("action")).value_or(0);
    }
    return reserved <= INT64_MAX ? std::optional(reserved) : std::nullopt;
  }

  void read_events() {
    std::optional<uint64_t> reserved = reserved_at_start();
    if (reserved) {
      builder_.reserve(*reserved);
    } else {
      builder_.warn(
          "its segment events do not add up to its segments, so what PyTorch reserved is not "
          "shown; record without skip_actions");
    }
    std::optional<std::string_view> unknown;
    size_t marks_passed = 0;
    for (size_t i = 0; i < events_.size(); ++i) {
      const Record event = entry(i);
      const std::string_view action = event.text("action");
      // Until a free completes, another stream may still use the block.
      if (action == "alloc") {
        Call call = call_of(event, i);
        call.stack = stacks_.of(event);
        builder_.allocate(call);
      } else if (action == "free_completed" || action == "free") {
        builder_.free(call_of(event, i));
      } else if (action == "oom") {
        read_failure(event, i);
      } else if (const std::optional<uint64_t> change = reserved_change(event, action)) {
        builder_.change_holding(holder_of(event, i), static_cast<int64_t>(*change));
        if (reserved && !on_lamina_) builder_.reserve(*reserved += *change);
      } else if (action == "snapshot") {
        if (++marks_passed < marks_.size()) builder_.reserve(marks_[marks_passed]);
      } else if (action != "free_requested" && !unknown) {
        unknown = action;
        builder_.warn(fmt::format("{} {}: the action '{}' is unknown; such events are left out",
                                  kEntry, i + 1, printable(action)));
      }
    }
  }

  Holder holder_of(const Record& event, size_t index) {
    return {event.number_or("stream", 0), pools_.of_event(event, index)};
  }

  Call call_of(const Record& event, size_t index) {
    const Holder holder = holder_of(event, index);
    return {.address = event.number("addr"),
            .size = event.size("size"),
            .stream = holder.stream,
            .place = index + 1,
            .pool = holder.pool};
  }

  // The keys after `device_free` are those of `lamina run --explain`.
  void read_failure(const Record& event, size_t index) {
    builder_.fail(holder_of(event, index),
                  {.size = std::min(event.number("size"), kMaxBlockBytes),
                   .stack = stacks_.of(event),
                   .device_free_bytes = optional_size(event, "device_free"),
                   .device_bytes = optional_size(event, "device_total"),
                   .budget_bytes = optional_size(event, "budget"),
                   .process_bytes = optional_size(event, "process_total"),
                   .in_capture = event.number_or("capturing", 0) != 0});
  }

  void read_segment(const Record& segment) {
    const Holder holder{segment.number_or("stream", 0), pools_.of_segment(segment)};
    builder_.held_at_end(holder, segment.size("total_size"));
    uint64_t address = segment.number("address");
    for (const Value value : segment.list("blocks")) {
      if (++blocks_seen_ > kMaxEvents) refuse("it has over the limit of {} blocks", kMaxEvents);
      const Record block(document_, value, "block", blocks_seen_);
      address = block.number_or("address", address);  // the old layout has none
      const std::string_view state = block.text("state");
      if (state == "active_allocated" || state == "active_pending_free" ||
          state == "active_awaiting_free") {
        const std::span<const Value> history = block.list_or_none("history");
        const Record origin =
            history.empty() ? block : Record(document_, history[0], "block", blocks_seen_);
        uint64_t size = block.size("size");
        if (origin.find("real_size")) size = origin.size("real_size");
        if (block.find("requested_size")) size = block.size("requested_size");
        builder_.live_at_end(
            {address, size, holder.stream, blocks_seen_, stacks_.of(origin), holder.pool});
      } else if (state != "inactive") {
        block.reject("state", fmt::format("'{}' is unknown", printable(state)));
      }
      address += block.size("size");
    }
  }

  const Document& document_;
  std::vector<Record> segments_;
  std::span<const Value> events_;
  Builder builder_{"PyTorch snapshot", kEntry};
  SnapshotStacks stacks_{document_, builder_};
  SnapshotPools pools_{document_};
  bool on_lamina_ = false;
  std::vector<uint64_t> marks_;  // Lamina's figures of reserved bytes
  uint64_t reserved_at_end_ = 0;
  uint64_t blocks_seen_ = 0;
};

struct DeviceParts {
  std::vector<Record> segments;
  std::span<const Value> events;
};

std::map<uint32_t, DeviceParts> split_by_device(const Document& document, Value root) {
  std::map<uint32_t, DeviceParts> devices;
  std::span<const Value> segments;
  // torch.cuda.memory_snapshot() gives the segments alone.
  if (document.kind(root) == Kind::kList) {
    segments = document.items(root);
  } else if (document.kind(root) == Kind::kDict && document.find(root, Key("segments").value)) {
    const Record top(document, root, "snapshot", 1);
    segments = top.list("segments");
    uint32_t device = 0;
    for (const Value history : top.list_or_none("device_traces")) {
      if (document.kind(history) != Kind::kList) top.reject("device_traces", "must hold lists");
      if (!document.items(history).empty()) devices[device].events = document.items(history);
      ++device;
    }
  } else {
    refuse(
        "it has no 'segments', so it is no PyTorch memory snapshot; write one with "
        "torch.cuda.memory._dump_snapshot");
  }
  for (size_t i = 0; i < segments.size(); ++i) {
    const Record segment(document, segments[i], "segment", i + 1);
    const uint64_t device = segment.number_or("device", 0);
    if (device > UINT32_MAX) segment.reject("device", "does not fit in 32 bits");
    devices[static_cast<uint32_t>(device)].segments.push_back(segment);
  }
  return devices;
}

std::string mebibytes(uint64_t bytes) {
  return fmt::format("{:.1f} MiB", static_cast<double>(bytes) / (1 << 20));
}

[[noreturn]] void ask_for_device(const Document& document,
                                 const std::map<uint32_t, DeviceParts>& devices) {
  std::vector<uint32_t> numbers;
  std::string lines;
  for (const auto& [device, parts] : devices) {
    numbers.push_back(device);
    if (numbers.size() > kDevicesDescribed) continue;
    const Trace trace = DeviceReader(document, parts.segments, parts.events).read();
    lines +=
        fmt::format("\n  device {}: {} live at the peak", device, mebibytes(trace.peak_live_bytes));
    if (const auto reserved = trace.peak_reserved()) {
      lines += fmt::format(", {} reserved", mebibytes(*reserved));
    }
    if (const RecordedFailure* fatal = trace.fatal_failure()) {
      lines += fmt::format("; it ran out on a request for {}", mebibytes(fatal->size));
    }
  }
  refuse("it has memory on device{} {}; choose with --device{}", devices.size() > 1 ? "s" : "",
         printable(fmt::format("{}", fmt::join(numbers, ", ")), 200), lines);
}

}  // namespace

Trace read_snapshot(Input& input, Parse parse, std::optional<uint32_t> device) {
  Document document(kKeys);
  const Value root = parse(input, document);
  document.seal();
  std::map<uint32_t, DeviceParts> devices = split_by_device(document, root);
  if (devices.empty()) refuse("the snapshot has no segments and no events");
  if (device ? !devices.contains(*device) : devices.size() != 1) ask_for_device(document, devices);
  auto& [number, parts] = device ? *devices.find(*device) : *devices.begin();
  Trace trace = DeviceReader(document, std::move(parts.segments), parts.events).read();
  trace.device = number;
  return trace;
}

}  // namespace lamina::traces
