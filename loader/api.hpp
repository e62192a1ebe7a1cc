// The loader's own table.
#pragma once

#include <lamina/lamina.h>

namespace lamina::loader {

// Returns it, and makes it the one behind `api()`. A preloaded library may call Lamina before any
// static constructor has run, so every exported function gets here before it needs `api()`.
const lamina_api_t* publish_api();

}  // namespace lamina::loader
