add_library(lamina_host_streams STATIC host_streams.cpp)
target_include_directories(lamina_host_streams PUBLIC .)
target_link_libraries(lamina_host_streams PUBLIC lamina::driver_api Threads::Threads)
