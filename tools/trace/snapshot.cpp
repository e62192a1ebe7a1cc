// PyTorch's memory snapshot: the segments as they were at the end, and the last events before that.
#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <map>
#include <set>

#include "errors.hpp"
#include "formats.hpp"
#include "snapshot_record.hpp"

namespace lamina::traces {
namespace {

// Not "event": a report counts only allocations and frees, and starts with the older blocks.
constexpr const char* kEntry = "history entry";
constexpr size_t kMaxFrames = 64;
constexpr size_t kMaxFrameBytes = 200;
// The unwinder, the allocator and the dispatcher, which are in every C++ stack.
constexpr std::array<std::string_view, 11> kPlumbing = {"torch::unwind",
                                                        "torch::CapturedTraceback",
                                                        "torch::cuda::",
                                                        "c10::",
                                                        "std::",
                                                        "at::_ops::",
                                                        "at::detail::",
                                                        "at::(anonymous",
                                                        "at::native::empty",
                                                        "at::meta::",
                                                        "at::TensorIterator"};

// A C++ name without its parameters.
std::string_view short_name(std::string_view name) {
  size_t end = name.find('(');
  while (end != std::string_view::npos && name.substr(end).starts_with("(anonymous")) {
    end = name.find('(', end + 1);
  }
  return name.substr(0, end);
}

bool is_python(std::string_view file) { return file.ends_with(".py") || file.starts_with('<'); }

class SnapshotReader {
 public:
  SnapshotReader(const Document& document, Value root) : document_(document) {
    // torch.cuda.memory_snapshot() gives the segments alone.
    if (document.kind(root) == Kind::kList) {
      segments_ = document.items(root);
      return;
    }
    if (document.kind(root) != Kind::kDict || !document.find(root, Key("segments").value)) {
      refuse(
          "it has no 'segments', so it is no PyTorch memory snapshot; write one with "
          "torch.cuda.memory._dump_snapshot");
    }
    const Record top(document, root, "snapshot", 1);
    segments_ = top.list("segments");
    histories_ = top.list_or_none("device_traces");
    for (const Value history : histories_) {
      if (document.kind(history) != Kind::kList) top.reject("device_traces", "must hold lists");
    }
  }

  Trace read(std::optional<uint32_t> wanted) && {
    const uint32_t device = choose_device(wanted);
    const std::span<const Value> events =
        device < histories_.size() ? document_.items(histories_[device]) : std::span<const Value>();
    if (events.empty()) {
      builder_.warn(
          "it has no history, so only its last state is replayed; call "
          "torch.cuda.memory._record_memory_history() before the job");
    }
    const std::optional<uint64_t> reserved = reserved_before(events, device);
    if (!reserved) {
      builder_.warn(
          "its segment events do not add up to its segments, so what PyTorch reserved is not "
          "shown; record without skip_actions");
    }
    read_events(events, reserved);
    for (size_t i = 0; i < segments_.size(); ++i) {
      if (segment(i).number_or("device", 0) == device) read_live_blocks(segment(i));
    }
    Trace trace = std::move(builder_).finish();
    trace.device = device;
    return trace;
  }

 private:
  Record segment(size_t index) const { return {document_, segments_[index], "segment", index + 1}; }

  uint32_t choose_device(std::optional<uint32_t> wanted) const {
    std::set<uint32_t> devices;
    for (size_t i = 0; i < segments_.size(); ++i) {
      const uint64_t device = segment(i).number_or("device", 0);
      if (device > UINT32_MAX) segment(i).reject("device", "does not fit in 32 bits");
      devices.insert(static_cast<uint32_t>(device));
    }
    for (uint32_t device = 0; device < histories_.size(); ++device) {
      if (!document_.items(histories_[device]).empty()) devices.insert(device);
    }
    if (devices.empty()) refuse("the snapshot has no segments and no events");
    if (wanted ? devices.contains(*wanted) : devices.size() == 1) {
      return wanted.value_or(*devices.begin());
    }
    refuse("it has memory on device{} {}; choose with --device", devices.size() > 1 ? "s" : "",
           printable(fmt::format("{}", fmt::join(devices, ", ")), 200));
  }

  Record entry(std::span<const Value> events, size_t index) const {
    return {document_, events[index], kEntry, index + 1};
  }

  // How a segment's event changes the bytes reserved, modulo 2^64.
  static std::optional<uint64_t> reserved_change(const Record& event, std::string_view action) {
    if (action == "segment_alloc" || action == "segment_map") return event.size("size");
    if (action == "segment_free" || action == "segment_unmap") return 0 - event.size("size");
    return std::nullopt;
  }

  // Undoes the events, from the last. Nothing if that goes below zero, as when some were skipped.
  std::optional<uint64_t> reserved_before(std::span<const Value> events, uint32_t device) const {
    uint64_t reserved = 0;
    for (size_t i = 0; i < segments_.size(); ++i) {
      if (segment(i).number_or("device", 0) == device) reserved += segment(i).size("total_size");
    }
    for (size_t i = events.size(); i-- > 0 && reserved <= INT64_MAX;) {
      const Record event = entry(events, i);
      reserved -= reserved_change(event, event.text("action")).value_or(0);
    }
    return reserved <= INT64_MAX ? std::optional(reserved) : std::nullopt;
  }

  void read_events(std::span<const Value> events, std::optional<uint64_t> reserved) {
    if (reserved) builder_.reserve(*reserved);
    std::optional<std::string_view> unknown;
    for (size_t i = 0; i < events.size(); ++i) {
      const Record event = entry(events, i);
      const std::string_view action = event.text("action");
      const auto call = [&](uint32_t stack) {
        return Call{event.number("addr"), event.size("size"), event.number_or("stream", 0), i + 1,
                    stack};
      };
      // Until a free completes, another stream may still use the block.
      if (action == "alloc") {
        builder_.allocate(call(stack_of(event)));
      } else if (action == "free_completed" || action == "free") {
        builder_.free(call(0));
      } else if (action == "oom") {
        builder_.fail(event.size("size"), event.find("device_free")
                                              ? std::optional(event.number("device_free"))
                                              : std::nullopt);
      } else if (const std::optional<uint64_t> change = reserved_change(event, action)) {
        if (reserved) builder_.reserve(*reserved += *change);
      } else if (action != "free_requested" && action != "snapshot" && !unknown) {
        unknown = action;
        builder_.warn(fmt::format("{} {}: the action '{}' is unknown; such events are left out",
                                  kEntry, i + 1, printable(action)));
      }
    }
  }

  void read_live_blocks(const Record& segment) {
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
            {address, size, segment.number_or("stream", 0), blocks_seen_, stack_of(origin)});
      } else if (state != "inactive") {
        block.reject("state", fmt::format("'{}' is unknown", printable(state)));
      }
      address += block.size("size");
    }
  }

  uint32_t stack_of(const Record& record) {
    const std::span<const Value> frames = record.list_or_none("frames");
    if (frames.empty()) return 0;
    const auto [known, is_new] = stacks_by_list_.try_emplace(frames.data());
    if (!is_new) return known->second;
    // Stacks that differ only in frames that are not shown are one stack.
    const auto [shown, is_new_stack] = stacks_by_frames_.try_emplace(frames_to_show(frames));
    if (is_new_stack) {
      Stack stack;
      for (const Value frame : shown->first) stack.push_back(describe(frame));
      shown->second = builder_.add_stack(std::move(stack));
    }
    return known->second = shown->second;
  }

  // The Python frames, or where there are none, the C++ frames that say something.
  std::vector<Value> frames_to_show(std::span<const Value> frames) const {
    std::vector<Value> python;
    std::vector<Value> native;
    for (size_t i = 0; i < frames.size() && python.size() < kMaxFrames; ++i) {
      const Record frame(document_, frames[i], "frame", i + 1);
      const std::string_view name = frame.text_or("name", "?");
      const std::string_view file = frame.text_or("filename", "");
      if (is_python(file)) {
        python.push_back(frames[i]);
      } else if (native.size() < kMaxFrames &&
                 std::none_of(kPlumbing.begin(), kPlumbing.end(),
                              [&](std::string_view start) { return name.starts_with(start); })) {
        native.push_back(frames[i]);
      }
    }
    return python.empty() ? native : python;
  }

  std::string describe(Value value) const {
    const Record frame(document_, value, "frame", 1);
    const std::string_view name = frame.text_or("name", "?");
    const std::string_view file = frame.text_or("filename", "");
    std::string text = printable(is_python(file) ? name : short_name(name), kMaxFrameBytes);
    if (file.empty() || file == "??") return text;
    text += " (" + printable(file, kMaxFrameBytes);
    const Field line = frame.field("line");
    if (line.kind == Kind::kNumber && line.content != 0) text += fmt::format(":{}", line.content);
    return text + ")";
  }

  const Document& document_;
  std::span<const Value> segments_;
  std::span<const Value> histories_;
  Builder builder_{"PyTorch snapshot", kEntry};
  uint64_t blocks_seen_ = 0;
  std::unordered_map<const Value*, uint32_t> stacks_by_list_;
  std::map<std::vector<Value>, uint32_t> stacks_by_frames_;
};

}  // namespace

Trace read_snapshot(Input& input, Parse parse, std::optional<uint32_t> device) {
  Document document(kKeys);
  const Value root = parse(input, document);
  document.seal();
  return SnapshotReader(document, root).read(device);
}

}  // namespace lamina::traces
