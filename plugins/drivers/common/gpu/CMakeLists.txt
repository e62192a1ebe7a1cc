add_library(lamina_gpu STATIC
  driver.cpp imports.cpp ledger.cpp pages.cpp peers.cpp pools.cpp runtime.cpp sharing.cpp
  streams.cpp transfer.cpp)
target_include_directories(lamina_gpu PUBLIC ${CMAKE_CURRENT_SOURCE_DIR}/..)
target_link_libraries(lamina_gpu PUBLIC lamina::driver_api)
