lamina_add_plugin(debug
  SOURCES debug.cpp exit_report.cpp ledger.cpp patterns.cpp placement.cpp reporter.cpp
  LIBRARIES ${CMAKE_DL_LIBS})

lamina_add_layer_test(debug SOURCES debug_test.cpp)
if(LAMINA_BUILD_TESTS)
  set_target_properties(debug_test PROPERTIES ENABLE_EXPORTS ON)
  # Only in such a program does an address differ from its distance to the start of the file.
  if(NOT LAMINA_SANITIZE)
    target_link_options(debug_test PRIVATE -no-pie)
  endif()
endif()
