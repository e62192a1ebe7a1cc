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
  SOURCES base/text_test.cpp buffer/buffer_test.cpp pointer_api_test.cpp
          chain/request_test.cpp chain/spec_test.cpp device/recovery_test.cpp
          registry/registry_test.cpp stream/stream_test.cpp
  ENVIRONMENT LAMINA_CHAIN=host+arena)
target_compile_definitions(loader_test PRIVATE
  ODD_LIBRARIES="${odd_libraries}" TEST_PLUGINS="${LAMINA_TEST_PLUGIN_DIR}")
lamina_build_as_one_unit(loader_test)
