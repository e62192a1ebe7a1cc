add_library(lamina_gpu STATIC
  addresses.cpp driver.cpp imports.cpp ledger.cpp pages.cpp peers.cpp pinning.cpp pools.cpp
  runtime.cpp sharing.cpp streams.cpp transfer.cpp)
target_include_directories(lamina_gpu PUBLIC ${CMAKE_CURRENT_SOURCE_DIR}/..)
target_link_libraries(lamina_gpu PUBLIC lamina::driver_api)

if(LAMINA_BUILD_TESTS)
  lamina_add_test(gpu_drivers SOURCES capture_test.cpp pinning_test.cpp
    LIBRARIES lamina_sim_control
    ENVIRONMENT LD_LIBRARY_PATH=$<TARGET_FILE_DIR:lamina_simulated_cuda>)
  add_dependencies(gpu_drivers_test lamina_simulated_cuda)
endif()
