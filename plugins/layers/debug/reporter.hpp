// Findings as text, and their way to the user. Not thread-safe, and needs no memory.
#pragma once

#include "record.hpp"
#include "text.hpp"

namespace lamina::debug {

// The file to which findings are also added, or NULL.
const char* findings_file();

class Reporter {
 public:
  using Handler = void (*)(void* user, const lamina_finding_t* finding);

  // Shows about `frames` frames of each stack.
  explicit Reporter(uint32_t frames) : frames_(frames) {}

  // A null handler prints to stderr.
  void set_handler(Handler handler, void* user) {
    handler_ = handler;
    user_ = user;
  }

  // The pattern in `part` has changed, at `offset` from that part's start. Reported only once.
  void report_change(Record& record, size_t part, uint64_t offset);
  // An access hit the guard page, at `offset` from the block's start.
  void report_fault(const Record& record, int64_t offset);
  void report_leak(const Record& record);
  // For the free that is under way. `freed_size` matters to a wrong-size free.
  void report_bad_free(uint32_t kind, const Record& record, lamina_stack_t caller,
                       int64_t offset = 0, uint64_t freed_size = 0);
  // The same, for a block that has no record. `serial` is 0 unless it once had one.
  void report_unknown_free(uint64_t serial, uint64_t device_address, uint64_t size,
                           lamina_stack_t caller);

  // As `take_findings` in lamina.h.
  uint64_t take(char* out_text, size_t capacity);

 private:
  using Message = Text<20480>;

  // `message` says what happened, and gets the block and its stacks added.
  void report(uint32_t kind, const Record& record, int64_t offset, Message& message,
              lamina_stack_t bad_caller = LAMINA_NO_STACK);
  void add_bad_caller(lamina_stack_t caller, Message& message) const;
  void deliver(const lamina_finding_t& finding);

  uint32_t frames_;
  Handler handler_ = nullptr;
  void* user_ = nullptr;
  uint64_t untaken_count_ = 0;
  Message untaken_;
};

}  // namespace lamina::debug
