lamina_add_plugin(spill SOURCES spill.cpp forecast.cpp host_pool.cpp
                  LIBRARIES lamina_layers_common)

lamina_add_layer_test(spill SOURCES spill_test.cpp forecast_test.cpp)
if(LAMINA_BUILD_TESTS)
  target_link_libraries(spill_test PRIVATE lamina_layers_common)
  lamina_add_test(available_memory SOURCES available_memory_test.cpp
                  LIBRARIES lamina_layers_common)
endif()
