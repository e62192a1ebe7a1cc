// Findings as text, and their way to the handler. Not thread-safe, and needs no memory.
#pragma once

#include "record.hpp"

namespace lamina::debug {

// The caller's innermost `frames` frames.
CallStack capture_stack(int frames);

class Reporter {
 public:
  using Handler = void (*)(void* user, const lamina_finding_t* finding);

  // A null handler prints to stderr.
  void set_handler(Handler handler, void* user) {
    handler_ = handler;
    user_ = user;
  }

  // `offset` counts from the block's start. `freed_size` matters to a wrong-size free.
  void report(uint32_t kind, const Record& record, int64_t offset = 0, uint64_t freed_size = 0);
  // For a bad free of a block that has no record. `serial` is 0 unless it once had one.
  void report_unknown(uint32_t kind, uint64_t serial, uint64_t device_address, uint64_t size);

 private:
  void deliver(const lamina_finding_t& finding) const;

  Handler handler_ = nullptr;
  void* user_ = nullptr;
};

}  // namespace lamina::debug
