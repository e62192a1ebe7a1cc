#include "stack_text.hpp"

#include <cinttypes>
#include <lamina/error.hpp>
#include <string_view>

namespace lamina::debug {
namespace {

// A native stack starts with about this many frames that are never shown.
constexpr uint32_t kLaminasFrames = 8;

bool is_from_a_library(const lamina_frame_t& frame) {
  const std::string_view file = frame.file;
  // Python installs packages in site-packages or dist-packages.
  return frame.kind == LAMINA_FRAME_NATIVE || file.find("-packages/") != std::string_view::npos;
}

struct Lines {
  uint32_t frames;
  uint32_t depth = 0;
  uint32_t shown = 0;
  StackText text;

  void add(const lamina_frame_t& frame) {
    if (frame.kind == LAMINA_FRAME_OTHER_THREAD) {
      return text.add("  on a thread that runs no Python, while Python was last seen at\n");
    }
    const uint32_t number = depth++;
    if (shown >= (is_from_a_library(frame) ? frames : 2 * frames)) return;
    ++shown;
    text.add("  #%u %.120s ", number, *frame.function != '\0' ? frame.function : "??");
    if (frame.kind == LAMINA_FRAME_NATIVE) {
      text.add("(%s+0x%" PRIx64 ")\n", frame.file, frame.address);
    } else {
      text.add("(%s:%u)\n", frame.file, frame.line);
    }
  }
};

}  // namespace

lamina_stack_t capture_stack(uint32_t frames) {
  if (frames == 0) return LAMINA_NO_STACK;
  return api().stacks->capture(kLaminasFrames + frames, LAMINA_STACK_UNWIND);
}

StackText describe_stack(lamina_stack_t stack, uint32_t frames) {
  Lines lines{frames};
  const auto add = [](void* user, const lamina_frame_t* frame) {
    static_cast<Lines*>(user)->add(*frame);
  };
  api().stacks->visit(stack, add, &lines);
  return lines.text;
}

}  // namespace lamina::debug
