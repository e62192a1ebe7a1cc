lamina_add_plugin(spill SOURCES spill.cpp forecast.cpp host_pool.cpp
                  LIBRARIES lamina_layers_common)

if(LAMINA_BUILD_TESTS)
  lamina_add_layer_test(spill
    SOURCES tests/available_memory_test.cpp tests/forecast_test.cpp tests/spill_test.cpp)
  target_link_libraries(spill_test PRIVATE lamina_layers_common)
  target_include_directories(spill_test PRIVATE .)
endif()

lamina_add_check(soak.spill
  COMMAND lamina-soak --chain host+limit:4mib+arena+spill --calls 40000 --threads 6)
