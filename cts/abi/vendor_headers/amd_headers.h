// AMD's declarations as a C compiler sees them: their C++ overloads would make names ambiguous.
#pragma once
#pragma GCC system_header

// What those headers include, while it can still be read as C++.
#include <stdbool.h>

#include <cstddef>
#include <cstdlib>
#include <cstring>

#pragma push_macro("__cplusplus")
#undef __cplusplus
#define __HIP_PLATFORM_AMD__
#include <hip/hip_runtime_api.h>
#pragma pop_macro("__cplusplus")
