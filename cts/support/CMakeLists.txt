add_library(lamina_test_support INTERFACE)
target_include_directories(lamina_test_support INTERFACE include)
target_link_libraries(lamina_test_support INTERFACE lamina::driver_api Threads::Threads)

include(Fuzzer.cmake)
include(Gpu.cmake)
include(Lavapipe.cmake)
