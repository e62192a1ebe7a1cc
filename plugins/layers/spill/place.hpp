// Tells live blocks apart without a cookie, so that the layer can forward most of them untouched.
#pragma once

#include <lamina/lamina.h>

#include <utility>

namespace lamina::spill {

using Place = std::pair<uint64_t, uint64_t>;

inline Place place_of(const lamina_span_t& span) { return {span.handle, span.offset}; }

}  // namespace lamina::spill
