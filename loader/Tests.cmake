# Libraries that are not what they should be, in a folder that is on no search path.
set(odd_libraries ${CMAKE_CURRENT_BINARY_DIR}/odd)
foreach(fault no_entry wrong_version refuses)
  add_library(lamina_odd_${fault} MODULE registry/odd_library.c)
  string(TOUPPER ${fault} macro)
  target_compile_definitions(lamina_odd_${fault} PRIVATE ${macro})
  target_link_libraries(lamina_odd_${fault} PRIVATE lamina::driver_api)
  set_target_properties(lamina_odd_${fault} PROPERTIES
    PREFIX "" OUTPUT_NAME lamina-${fault} LIBRARY_OUTPUT_DIRECTORY ${odd_libraries})
  add_dependencies(lamina_plugins lamina_odd_${fault})
endforeach()

lamina_add_test(loader
  SOURCES any_time_test.cpp pointer_api_test.cpp base/errors_test.cpp base/text_test.cpp
          buffer/buffer_test.cpp chain/request_test.cpp chain/spec_test.cpp
          device/delayed_frees_test.cpp device/reclaimer_test.cpp registry/registry_test.cpp
          stacks/stacks_test.cpp stream/capture_test.cpp stream/stream_test.cpp
  ENVIRONMENT LAMINA_CHAIN=host+arena)
target_compile_definitions(loader_test PRIVATE
  ODD_LIBRARIES="${odd_libraries}" TEST_PLUGINS="${LAMINA_TEST_PLUGIN_DIR}")

# Libraries that do not depend on each other start in the reverse of the order that they are linked.
add_library(lamina_early_caller SHARED early_caller.c)
target_link_libraries(lamina_early_caller PRIVATE lamina::driver_api)
add_executable(early_caller_test early_caller_test.c)
target_link_libraries(early_caller_test PRIVATE lamina::lamina lamina_early_caller)
lamina_prepare_host(early_caller_test)
set_target_properties(lamina_early_caller early_caller_test PROPERTIES
  LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests
  RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
lamina_add_check(loader.before_constructors COMMAND early_caller_test
  ENVIRONMENT LAMINA_CHAIN=host+arena)
