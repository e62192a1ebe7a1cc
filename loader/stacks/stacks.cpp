// Stacks form a tree of calls, in which a stack's number is that of its innermost call. A call's
// key is a hash of all the frames from the root, so one lookup finds a known stack.
#include "stacks/stacks.hpp"

#include <cxxabi.h>
#include <dlfcn.h>
#include <link.h>
#include <pthread.h>
#include <unwind.h>

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <memory>
#include <string_view>
#include <thread>
#include <utility>

#include "stacks/intern_table.hpp"

namespace lamina::loader {
namespace {

struct Frame {
  uint64_t key;  // of a native frame, the address of its call
  uint32_t kind;
  uint32_t line;
  uint32_t file;  // offsets into `names`
  uint32_t function;
};

struct Call {
  uint64_t key;
  uint32_t frame;
  lamina_stack_t caller;
};

// The keys of a thread's frames, innermost first. All are of one kind.
struct Keys {
  uint32_t kind;
  uint32_t count = 0;
  uint32_t capacity = LAMINA_MAX_FRAMES;
  std::array<uint64_t, LAMINA_MAX_FRAMES> values;

  explicit Keys(uint32_t frame_kind) : kind(frame_kind) {}
};

InternTable<Frame, 1U << 16> frames;
InternTable<Call, 1U << 18> calls;
std::array<char, 7U << 20> names;
static_assert(sizeof(frames) + sizeof(calls) + sizeof(names) <= 16U << 20);
constinit std::atomic<uint64_t> names_used{0};

constinit std::atomic<const lamina_frame_source_t*> frame_source{nullptr};
constinit std::atomic<uint32_t> threads_in_source{0};
constinit std::atomic<lamina_stack_t> latest_script_stack{LAMINA_NO_STACK};
constinit thread_local lamina_stack_t earlier_call = LAMINA_NO_STACK;

// Offset 0 is the empty string, which also stands for a name that there is no room for.
uint32_t keep_name(const char* name) {
  const size_t size = std::strlen(name) + 1;
  const uint64_t offset = 1 + names_used.fetch_add(size, std::memory_order_relaxed);
  if (offset + size > names.size()) return 0;
  std::memcpy(&names[offset], name, size);
  return static_cast<uint32_t>(offset);
}

// The costly mixing does not depend on the caller's key, so it overlaps from frame to frame.
uint64_t call_key(uint64_t caller_key, uint64_t frame_key) {
  const uint64_t mixed = frame_key * 0xD6E8FEB86659FD93;
  return caller_key * 5 + (mixed ^ mixed >> 32);
}

uint64_t key_of(lamina_stack_t stack) { return stack == LAMINA_NO_STACK ? 1 : calls[stack].key; }

void add_script_frames(const Keys& keys, const lamina_frame_source_t& source) {
  const auto add = [](void* user, const lamina_frame_t* frame) {
    const uint64_t key = *(*static_cast<const uint64_t**>(user))++;
    if (frames.find(key) != 0) return;
    frames.add({key, LAMINA_FRAME_SCRIPT, frame->line, keep_name(frame->file),
                keep_name(frame->function)});
  };
  const uint64_t* next_key = keys.values.data();
  source.describe(keys.count, add, static_cast<void*>(&next_key));
}

// The stack in which `outer` made the calls in `keys`. Script frames need their `source`.
lamina_stack_t intern(const Keys& keys, lamina_stack_t outer,
                      const lamina_frame_source_t* source = nullptr) {
  uint64_t whole = key_of(outer);
  for (uint32_t index = keys.count; index-- > 0;) whole = call_key(whole, keys.values[index]);
  if (const lamina_stack_t known = calls.find(whole); known != 0 || calls.full()) return known;

  if (source != nullptr && !frames.full()) add_script_frames(keys, *source);
  lamina_stack_t stack = outer;
  for (uint32_t index = keys.count; index-- > 0;) {
    const uint64_t frame_key = keys.values[index];
    uint32_t frame = frames.find(frame_key);
    if (frame == 0) frame = frames.add({frame_key, keys.kind});
    if (frame == 0) return LAMINA_NO_STACK;
    const Call call{call_key(key_of(stack), frame_key), frame, stack};
    stack = calls.find(call.key);
    if (stack == LAMINA_NO_STACK) stack = calls.add(call);
    if (stack == LAMINA_NO_STACK) break;
  }
  return stack;
}

// Returns false if this thread runs no script.
bool capture_script(lamina_stack_t& out) {
  if (frame_source.load(std::memory_order_relaxed) == nullptr) return false;
  Keys keys(LAMINA_FRAME_SCRIPT);
  ++threads_in_source;
  if (const lamina_frame_source_t* source = frame_source) {
    keys.count = source->identify(keys.values.data(), keys.capacity);
    if (keys.count != 0) {
      out = intern(keys, LAMINA_NO_STACK, source);
      latest_script_stack.store(out, std::memory_order_release);
    }
  }
  --threads_in_source;
  return keys.count != 0;
}

lamina_stack_t other_threads_script() {
  const lamina_stack_t latest = latest_script_stack.load(std::memory_order_acquire);
  if (latest == LAMINA_NO_STACK) return latest;
  Keys marker(LAMINA_FRAME_OTHER_THREAD);
  marker.values[marker.count++] = UINT64_MAX;
  return intern(marker, latest);
}

lamina_stack_t capture_native(uint32_t depth, lamina_stack_t outer) {
  const auto step = [](_Unwind_Context* context, void* user) -> _Unwind_Reason_Code {
    Keys& keys = *static_cast<Keys*>(user);
    const uintptr_t return_address = _Unwind_GetIP(context);
    if (return_address == 0) return _URC_END_OF_STACK;
    keys.values[keys.count++] = return_address - 1;
    return keys.count < keys.capacity ? _URC_NO_REASON : _URC_END_OF_STACK;
  };
  Keys keys(LAMINA_FRAME_NATIVE);
  keys.capacity = std::min(depth, keys.capacity);
  _Unwind_Backtrace(step, &keys);
  return intern(keys, outer);
}

lamina_stack_t capture(uint32_t native_depth, uint32_t flags) {
  lamina_stack_t stack = earlier_call;
  if (stack != LAMINA_NO_STACK || capture_script(stack)) return stack;
  stack = other_threads_script();
  const bool unwind = stack == LAMINA_NO_STACK || (flags & LAMINA_STACK_UNWIND) != 0;
  return unwind && native_depth != 0 ? capture_native(native_depth, stack) : stack;
}

bool is_laminas_library(std::string_view path) {
  const std::string_view name = path.substr(path.rfind('/') + 1);
  return (name.starts_with("liblamina") || name.starts_with("lamina-")) &&
         name.find(".so") != std::string_view::npos;
}

void visit_native(uint64_t address, lamina_frame_fn visit, void* user) {
  lamina_frame_t frame{.kind = LAMINA_FRAME_NATIVE, .file = "", .function = "", .address = address};
  Dl_info place{};
  link_map* file = nullptr;
  if (dladdr1(reinterpret_cast<void*>(address), &place, reinterpret_cast<void**>(&file),
              RTLD_DL_LINKMAP) != 0) {
    if (is_laminas_library(place.dli_fname)) return;
    frame.file = place.dli_fname;
    frame.address -= file->l_addr;
    if (place.dli_sname != nullptr) frame.function = place.dli_sname;
  }
  // A plain name such as `f` would be read as a type.
  const bool mangled = std::string_view(frame.function).starts_with("_Z");
  const std::unique_ptr<char, void (*)(void*)> demangled(
      mangled ? abi::__cxa_demangle(frame.function, nullptr, nullptr, nullptr) : nullptr,
      &std::free);
  if (demangled) frame.function = demangled.get();
  visit(user, &frame);
}

void visit_frames(lamina_stack_t stack, lamina_frame_fn visit, void* user) {
  for (; calls.has(stack); stack = calls[stack].caller) {
    const Frame& kept = frames[calls[stack].frame];
    if (kept.kind == LAMINA_FRAME_NATIVE) {
      visit_native(kept.key, visit, user);
    } else {
      const lamina_frame_t frame{kept.kind, kept.line, &names[kept.file], &names[kept.function]};
      visit(user, &frame);
    }
  }
}

void set_source(const lamina_frame_source_t* source) {
  // A forked child has none of the threads that were counted.
  [[maybe_unused]] static const int resetting =
      pthread_atfork(nullptr, nullptr, [] { threads_in_source = 0; });
  frame_source = nullptr;
  while (threads_in_source != 0) std::this_thread::yield();
  latest_script_stack = LAMINA_NO_STACK;
  frame_source = source;
}

}  // namespace

OnBehalfOf::OnBehalfOf(lamina_stack_t stack) : outer_(std::exchange(earlier_call, stack)) {}

OnBehalfOf::~OnBehalfOf() { earlier_call = outer_; }

constinit const lamina_stacks_table_t kStacks = {sizeof(kStacks), &capture, &visit_frames,
                                                 &set_source};

}  // namespace lamina::loader
