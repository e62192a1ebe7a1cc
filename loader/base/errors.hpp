// The cause of each thread's latest failure.
#pragma once

#include <lamina/lamina.h>

#include <cstddef>
#include <string_view>

namespace lamina::loader {

const char* last_error();
lamina_status_t record_failure(lamina_status_t status, const char* message);
const char* status_name(lamina_status_t status);

// Returns a plugin's status, after making sure that a failure has a cause on record.
lamina_status_t explained(lamina_status_t status);

// Copies text out as `snprintf` would.
size_t copy_text(std::string_view text, char* out_text, size_t capacity);

}  // namespace lamina::loader
