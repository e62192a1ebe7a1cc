// Each of Lamina's layers, in each of its modes, for tests that go through them all.
#pragma once

#include <array>

namespace lamina::test {

inline constexpr std::array kLayers = {
    "caching", "arena:mode=pages",     "arena:mode=slabs", "limit:1gib",
    "debug",   "trace:file=/dev/null", "mempool",          "region",
};

}  // namespace lamina::test
