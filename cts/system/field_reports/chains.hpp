// The chains that each scenario runs on.
#pragma once

#include <array>
#include <lamina_test/hip_fixture.hpp>

namespace lamina::test {

constexpr std::array kChains{
    "hip",       "hip+mempool",          "hip+caching",
    "hip+arena", "hip+arena:mode=pages", "hip+mempool+caching+debug:backlog=128mib"};

}  // namespace lamina::test
