add_library(lamina_test_support INTERFACE)
target_include_directories(lamina_test_support INTERFACE include)
target_link_libraries(lamina_test_support INTERFACE lamina::driver_api Threads::Threads)

# The first release's trace layer wrote this log of cts/abi/frozen/old_host.c.
set(LAMINA_FROZEN_TRACE ${CMAKE_CURRENT_SOURCE_DIR}/traces/release-0.1.0.csv PARENT_SCOPE)

include(Fuzzer.cmake)
include(Gpu.cmake)
include(Lavapipe.cmake)
