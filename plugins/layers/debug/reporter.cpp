#include "reporter.hpp"

#include <cxxabi.h>
#include <dlfcn.h>
#include <execinfo.h>
#include <link.h>

#include <cinttypes>
#include <cstdarg>
#include <cstdio>
#include <cstdlib>

namespace lamina::debug {
namespace {

// Text in a fixed buffer, cut short if it does not fit.
class Text {
 public:
  [[gnu::format(printf, 2, 3)]] void add(const char* format, ...) {
    va_list arguments;
    va_start(arguments, format);
    const int added = std::vsnprintf(&text_[length_], text_.size() - length_, format, arguments);
    va_end(arguments);
    length_ = std::min(length_ + static_cast<size_t>(std::max(added, 0)), text_.size() - 1);
  }
  const char* c_str() const { return text_.data(); }

 private:
  std::array<char, 8192> text_{};
  size_t length_ = 0;
};

// Each line ends with what addr2line takes: the file, and the call's address as it was linked.
void describe_stack(const CallStack& stack, Text& out) {
  for (int index = 0; index < stack.depth; ++index) {
    const char* call = static_cast<const char*>(stack.frames[index]) - 1;
    Dl_info place{};
    link_map* file = nullptr;
    if (dladdr1(call, &place, reinterpret_cast<void**>(&file), RTLD_DL_LINKMAP) == 0) {
      out.add("  #%d %p\n", index, static_cast<const void*>(call));
      continue;
    }
    const char* symbol = place.dli_sname != nullptr ? place.dli_sname : "??";
    int ignored = 0;
    char* demangled = abi::__cxa_demangle(symbol, nullptr, nullptr, &ignored);
    out.add("  #%d %.120s (%s+0x%" PRIxPTR ")\n", index, demangled != nullptr ? demangled : symbol,
            place.dli_fname, reinterpret_cast<uintptr_t>(call) - file->l_addr);
    std::free(demangled);
  }
}

void describe_fault(uint32_t kind, int64_t offset, uint64_t freed_size, Text& out) {
  switch (kind) {
    case LAMINA_FINDING_OVERRUN:
      return out.add("overrun: a write at offset %" PRId64 " is past the end of ", offset);
    case LAMINA_FINDING_UNDERRUN:
      return out.add("underrun: a write at offset %" PRId64 " is before the start of ", offset);
    case LAMINA_FINDING_WRITE_AFTER_FREE:
      return out.add("write after free: at offset %" PRId64 " of ", offset);
    case LAMINA_FINDING_DOUBLE_FREE:
      return out.add("double free: of ");
    case LAMINA_FINDING_FOREIGN_FREE:
      return out.add("foreign free: of a pointer at offset %" PRId64 " of ", offset);
    case LAMINA_FINDING_WRONG_SIZE:
      return out.add("wrong size: %" PRIu64 " bytes were freed of ", freed_size);
    default:
      return out.add("leak: nobody freed ");
  }
}

}  // namespace

CallStack capture_stack(int frames) {
  CallStack stack;
  if (frames > 0) stack.depth = backtrace(stack.frames.data(), frames);
  return stack;
}

void Reporter::report(uint32_t kind, const Record& record, int64_t offset, uint64_t freed_size) {
  const lamina_block_t& block = record.block();
  Text stack;
  describe_stack(record.stack, stack);
  Text message;
  describe_fault(kind, offset, freed_size, message);
  message.add("block #%" PRIu64 " (%" PRIu64 " bytes", record.serial, block.span.size);
  if (block.device_address != 0) message.add(" at 0x%" PRIx64, block.device_address);
  message.add(")%s%s", record.stack.depth > 0 ? ", allocated by\n" : "\n", stack.c_str());
  deliver({.struct_size = sizeof(lamina_finding_t),
           .kind = kind,
           .serial = record.serial,
           .device_address = block.device_address,
           .size = block.span.size,
           .offset = offset,
           .stack = stack.c_str(),
           .message = message.c_str()});
}

void Reporter::report_unknown(uint32_t kind, uint64_t serial, uint64_t device_address,
                              uint64_t size) {
  Text message;
  if (kind == LAMINA_FINDING_DOUBLE_FREE) {
    message.add("double free: of block #%" PRIu64 ", which was freed long ago", serial);
  } else {
    message.add("foreign free: of memory that this chain did not allocate, or freed long ago");
  }
  message.add(" (%" PRIu64 " bytes at 0x%" PRIx64 ")\n", size, device_address);
  deliver({.struct_size = sizeof(lamina_finding_t),
           .kind = kind,
           .serial = serial,
           .device_address = device_address,
           .size = size,
           .stack = "",
           .message = message.c_str()});
}

void Reporter::deliver(const lamina_finding_t& finding) const {
  if (handler_ != nullptr) return handler_(user_, &finding);
  std::fprintf(stderr, "lamina debug: %s", finding.message);
}

}  // namespace lamina::debug
