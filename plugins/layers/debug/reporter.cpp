#include "reporter.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <cerrno>
#include <cinttypes>
#include <cstdlib>
#include <cstring>
#include <utility>

#include "stack_text.hpp"

namespace lamina::debug {
namespace {

// One write, so that the findings of several processes do not mix.
void append_to_findings_file(const char* message) {
  const char* path = findings_file();
  if (path == nullptr) return;
  const int file = open(path, O_WRONLY | O_APPEND | O_CREAT | O_CLOEXEC, 0666);
  if (file < 0 || write(file, message, std::strlen(message)) < 0) {
    std::fprintf(stderr, "lamina debug: cannot add a finding to %s: %s\n", path,
                 std::strerror(errno));
  }
  if (file >= 0) close(file);
}

}  // namespace

const char* findings_file() {
  const char* path = secure_getenv("LAMINA_FINDINGS_FILE");
  return path != nullptr && *path != '\0' ? path : nullptr;
}

void Reporter::report_change(Record& record, size_t part, uint64_t offset) {
  if (!record.painted[part]) return;
  record.painted[part] = false;
  const auto at =
      static_cast<int64_t>(record.span_of(part).offset + offset - record.block().span.offset);
  Message message;
  if (part == kFront) {
    message.add("underrun: a write at offset %" PRId64 " is before the start of ", at);
    report(LAMINA_FINDING_UNDERRUN, record, at, message);
  } else if (part == kBack) {
    message.add("overrun: a write at offset %" PRId64 " is past the end of ", at);
    report(LAMINA_FINDING_OVERRUN, record, at, message);
  } else {
    message.add("write after free: at offset %" PRId64 " of ", at);
    report(LAMINA_FINDING_WRITE_AFTER_FREE, record, at, message);
  }
}

void Reporter::report_fault(const Record& record, int64_t offset) {
  Message message;
  message.add("overrun: an access at offset %" PRId64 " faulted on the guard page behind ", offset);
  report(LAMINA_FINDING_OVERRUN, record, offset, message);
}

void Reporter::report_leak(const Record& record) {
  Message message;
  message.add("leak: nobody freed ");
  report(LAMINA_FINDING_LEAK, record, 0, message);
}

void Reporter::report_bad_free(uint32_t kind, const Record& record, lamina_stack_t caller,
                               int64_t offset, uint64_t freed_size) {
  Message message;
  if (kind == LAMINA_FINDING_DOUBLE_FREE) {
    message.add("double free: of ");
  } else if (kind == LAMINA_FINDING_FOREIGN_FREE) {
    message.add("foreign free: of a pointer at offset %" PRId64 " of ", offset);
  } else {
    message.add("wrong size: %" PRIu64 " bytes were freed of ", freed_size);
  }
  report(kind, record, offset, message, caller);
}

void Reporter::report_unknown_free(uint64_t serial, uint64_t device_address, uint64_t size,
                                   lamina_stack_t caller) {
  Message message;
  if (serial != 0) {
    message.add("double free: of block #%" PRIu64 ", which was freed long ago", serial);
  } else {
    message.add("foreign free: of memory that this chain did not allocate, or freed long ago");
  }
  message.add(" (%" PRIu64 " bytes at 0x%" PRIx64 ")\n", size, device_address);
  add_bad_caller(caller, message);
  deliver({.struct_size = sizeof(lamina_finding_t),
           .kind = serial != 0 ? LAMINA_FINDING_DOUBLE_FREE : LAMINA_FINDING_FOREIGN_FREE,
           .serial = serial,
           .device_address = device_address,
           .size = size,
           .stack = "",
           .message = message.c_str(),
           .free_stack = ""});
}

void Reporter::report(uint32_t kind, const Record& record, int64_t offset, Message& message,
                      lamina_stack_t bad_caller) {
  const lamina_block_t& block = record.block();
  const StackText allocation = describe_stack(record.allocated_by, frames_);
  const StackText free = describe_stack(record.freed_by, frames_);
  message.add("block #%" PRIu64 " (%" PRIu64 " bytes", record.serial, block.span.size);
  if (block.device_address != 0) message.add(" at 0x%" PRIx64, block.device_address);
  message.add(")%s\n%s", record.allocated_by != LAMINA_NO_STACK ? ", allocated by" : "",
              allocation.c_str());
  if (record.freed_by != LAMINA_NO_STACK) message.add("and freed by\n%s", free.c_str());
  add_bad_caller(bad_caller, message);
  deliver({.struct_size = sizeof(lamina_finding_t),
           .kind = kind,
           .serial = record.serial,
           .device_address = block.device_address,
           .size = block.span.size,
           .offset = offset,
           .stack = allocation.c_str(),
           .message = message.c_str(),
           .free_stack = free.c_str()});
}

void Reporter::add_bad_caller(lamina_stack_t caller, Message& message) const {
  if (caller == LAMINA_NO_STACK) return;
  message.add("the bad free is by\n%s", describe_stack(caller, frames_).c_str());
}

void Reporter::deliver(const lamina_finding_t& finding) {
  ++untaken_count_;
  if (std::strlen(finding.message) <= untaken_.room()) untaken_.add("%s", finding.message);
  append_to_findings_file(finding.message);
  if (handler_ != nullptr) return handler_(user_, &finding);
  std::fprintf(stderr, "lamina debug: %s", finding.message);
}

uint64_t Reporter::take(char* out_text, size_t capacity) {
  std::snprintf(out_text, capacity, "%s", untaken_.c_str());
  untaken_ = {};
  return std::exchange(untaken_count_, 0);
}

}  // namespace lamina::debug
