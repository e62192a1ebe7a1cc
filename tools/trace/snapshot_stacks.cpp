#include "snapshot_stacks.hpp"

#include <algorithm>

namespace lamina::traces {
namespace {

// A deeper stack loses its middle, since the user's script is at the outer end.
constexpr size_t kFramesAtEachEnd = 32;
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
// A user's folder may be named lamina too, so these are the package's own files.
constexpr std::array<std::string_view, 5> kOwnFiles = {
    "/lamina/_", "/lamina/torch/_", "/lamina/cupy.py", "/lamina/numba.py", "/lamina/rmm.py"};

// A C++ name without its parameters.
std::string_view short_name(std::string_view name) {
  size_t end = name.find('(');
  while (end != std::string_view::npos && name.substr(end).starts_with("(anonymous")) {
    end = name.find('(', end + 1);
  }
  return name.substr(0, end);
}

bool is_python(std::string_view file) { return file.ends_with(".py") || file.starts_with('<'); }

bool is_own_file(std::string_view file) {
  return std::any_of(kOwnFiles.begin(), kOwnFiles.end(),
                     [&](std::string_view part) { return file.find(part) != file.npos; });
}

// A frame without a symbol still has its library's name.
bool is_laminas(std::string_view name, std::string_view file) {
  const std::string_view base = file.substr(file.rfind('/') + 1);
  return short_name(name).find("lamina::") != name.npos ||
         (base.find("lamina") != base.npos && base.find(".so") != base.npos);
}

bool is_plumbing(std::string_view name) {
  return std::any_of(kPlumbing.begin(), kPlumbing.end(),
                     [&](std::string_view start) { return name.starts_with(start); });
}

}  // namespace

uint32_t SnapshotStacks::of(const Record& record) {
  const std::span<const Value> frames = record.list_or_none("frames");
  if (frames.empty()) return 0;
  const auto [known, is_new] = by_list_.try_emplace(frames.data());
  if (!is_new) return known->second;
  // Stacks that differ only in frames that are not shown are one stack.
  const auto [shown, is_new_stack] = by_frames_.try_emplace(frames_to_show(frames));
  if (is_new_stack) {
    Stack stack;
    for (const Value frame : shown->first) stack.push_back(describe(frame));
    shown->second = builder_.add_stack(std::move(stack));
  }
  return known->second = shown->second;
}

// The Python frames, or where there are none, the C++ frames that say something.
std::vector<Value> SnapshotStacks::frames_to_show(std::span<const Value> frames) const {
  std::vector<Value> python;
  std::vector<Value> native;
  for (size_t i = 0; i < frames.size(); ++i) {
    const Record frame(document_, frames[i], "frame", i + 1);
    const std::string_view name = frame.text_or("name", "?");
    const std::string_view file = frame.text_or("filename", "");
    if (is_python(file)) {
      if (!is_own_file(file)) python.push_back(frames[i]);
    } else if (is_laminas(name, file)) {
      native.clear();  // what Lamina called is no more the user's than Lamina is
    } else if (!is_plumbing(name)) {
      native.push_back(frames[i]);
    }
  }
  std::vector<Value> shown = std::move(python.empty() ? native : python);
  if (shown.size() > 2 * kFramesAtEachEnd) {
    shown.erase(shown.begin() + kFramesAtEachEnd, shown.end() - kFramesAtEachEnd);
  }
  return shown;
}

std::string SnapshotStacks::describe(Value value) const {
  const Record frame(document_, value, "frame", 1);
  const std::string_view name = frame.text_or("name", "?");
  const std::string_view file = frame.text_or("filename", "");
  std::string text = printable(is_python(file) ? name : short_name(name), kMaxFrameBytes);
  if (file.empty() || file == "??") return text;
  text += " (" + printable_end(file, kMaxFrameBytes);
  const Field line = frame.field("line");
  if (line.kind == Kind::kNumber && line.content != 0) text += fmt::format(":{}", line.content);
  return text + ")";
}

}  // namespace lamina::traces
