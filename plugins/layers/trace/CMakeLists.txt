option(LAMINA_TRACY "Make the trace layer report to the Tracy profiler" OFF)

# The Tracy build of the layer, under `name`.
function(lamina_add_tracy_trace name)
  lamina_add_plugin(${name} ${ARGN} SOURCES trace.cpp log_file.cpp
                    LIBRARIES lamina_layers_common Tracy::TracyClient)
  target_compile_definitions(lamina_plugin_${name} PRIVATE LAMINA_WITH_TRACY)
  set_target_properties(lamina_plugin_${name} PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON)
endfunction()

if(LAMINA_TRACY)
  find_package(Tracy CONFIG REQUIRED)
  lamina_add_tracy_trace(trace)
else()
  find_package(Tracy CONFIG QUIET)
  lamina_add_plugin(trace SOURCES trace.cpp log_file.cpp LIBRARIES lamina_layers_common)
endif()

lamina_add_layer_test(trace SOURCES trace_test.cpp)

if(LAMINA_BUILD_TESTS AND Tracy_FOUND)
  lamina_add_tracy_trace(trace_tracy TEST_ONLY)
  add_executable(tracy_test tracy_test.cpp)
  target_link_libraries(tracy_test PRIVATE lamina::lamina GTest::gmock_main Tracy::TracyClient)
  set_target_properties(tracy_test PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
  add_dependencies(tracy_test lamina_plugins)
  lamina_add_check(tracy LABELS extended
    COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/without_network.sh $<TARGET_FILE:tracy_test>
    ENVIRONMENT TRACY_PORT=8086 TRACY_NO_SYS_TRACE=1 TRACY_NO_INVARIANT_CHECK=1
                LAMINA_TRACY_PLUGIN=$<TARGET_FILE:lamina_plugin_trace_tracy>)
endif()
