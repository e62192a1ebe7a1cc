// Memory that leaves the process or enters it: the checksum of an export, and the checks on an
// import.
#pragma once

#include <lamina/lamina.h>

namespace lamina::loader {

// Whether `types` has one or both of the shared types, and no other.
constexpr bool is_shared(uint32_t types) {
  return types != 0 && (types & ~LAMINA_EXTERNAL_SHARED) == 0;
}

// Such as "a file descriptor".
const char* external_name(uint32_t type);

// The size of what `request.external` names. Throws if that is damaged or stale.
uint64_t checked_import_size(const lamina_request_t& request);

lamina_status_t span_export(lamina_chain_t* chain, const lamina_span_t* span, uint32_t types,
                            lamina_external_t* out_external);

}  // namespace lamina::loader
