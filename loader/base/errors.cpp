#include "base/errors.hpp"

#include <algorithm>
#include <array>
#include <cstring>

namespace lamina::loader {
namespace {

// A fixed buffer, so that reporting needs no memory and works while a thread exits.
struct Failure {
  uint64_t serial;
  lamina_status_t status;
  std::array<char, 4096> message;
};
thread_local Failure latest{};

}  // namespace

const char* last_error() { return latest.message.data(); }

lamina_status_t record_failure(lamina_status_t status, const char* message) {
  latest.serial = PluginCall::failures.fetch_add(1, std::memory_order_relaxed) + 1;
  latest.status = status;
  copy_text(message != nullptr ? message : status_name(status), latest.message.data(),
            latest.message.size());
  return status;
}

const char* status_name(lamina_status_t status) {
  static constexpr std::array kNames = {"ok",
                                        "out of memory",
                                        "out of host memory",
                                        "invalid argument",
                                        "out of range",
                                        "not found",
                                        "already exists",
                                        "permission denied",
                                        "failed precondition",
                                        "unsupported",
                                        "unavailable",
                                        "incompatible",
                                        "not ready",
                                        "device error",
                                        "internal error"};
  const auto index = static_cast<size_t>(status);
  return index < kNames.size() ? kNames[index] : "unknown status";
}

lamina_status_t PluginCall::ensure_failure_message(lamina_status_t status) const {
  const bool is_routine = status == LAMINA_OUT_OF_MEMORY || status == LAMINA_NOT_READY;
  const bool has_message = latest.serial > failures_before_ && latest.status == status;
  return has_message && !is_routine ? status : record_failure(status, nullptr);
}

size_t copy_text(std::string_view text, char* out_text, size_t capacity) {
  if (capacity != 0) {
    const size_t length = std::min(text.size(), capacity - 1);
    if (length != 0) std::memmove(out_text, text.data(), length);
    out_text[length] = '\0';
  }
  return text.size();
}

}  // namespace lamina::loader
