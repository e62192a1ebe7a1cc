// The cause of each thread's latest failure.
#pragma once

#include <lamina/lamina.h>

#include <atomic>
#include <cstddef>
#include <string_view>

namespace lamina::loader {

const char* last_error();
lamina_status_t record_failure(lamina_status_t status, const char* message);
const char* status_name(lamina_status_t status);

// Made just before a plugin is called. A plugin may fail without a message, and the thread's latest
// one is then about something else.
class PluginCall {
 public:
  // Returns the plugin's status, after making sure that a failure has its own cause on record.
  lamina_status_t ensure_message(lamina_status_t status) const {
    return status == LAMINA_OK ? status : ensure_failure_message(status);
  }

 private:
  friend lamina_status_t record_failure(lamina_status_t status, const char* message);

  [[gnu::cold]] lamina_status_t ensure_failure_message(lamina_status_t status) const;

  // Of all threads, since reading a thread-local would slow every call that succeeds.
  static inline constinit std::atomic<uint64_t> failures{0};

  uint64_t failures_before_ = failures.load(std::memory_order_relaxed);
};

template <class Call>
lamina_status_t ensure_message(Call call_plugin) {
  const PluginCall call;
  return call.ensure_message(call_plugin());
}

// Copies text out as `snprintf` would.
size_t copy_text(std::string_view text, char* out_text, size_t capacity);

}  // namespace lamina::loader
