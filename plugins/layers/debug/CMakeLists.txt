lamina_add_plugin(debug
  SOURCES debug.cpp ledger.cpp patterns.cpp placement.cpp process_hooks.cpp reporter.cpp scans.cpp
          stack_text.cpp)

lamina_add_layer_test(debug
  SOURCES tests/debug_test.cpp tests/process_test.cpp tests/reports_test.cpp tests/scans_test.cpp)
if(LAMINA_BUILD_TESTS)
  set_target_properties(debug_test PROPERTIES ENABLE_EXPORTS ON)
  # The one stand-in whose driver can scan.
  lamina_add_check(debug_on_simulated_cuda COMMAND debug_test ENVIRONMENT LAMINA_TEST_DRIVER=cuda
    LD_LIBRARY_PATH=$<TARGET_FILE_DIR:lamina_simulated_cuda>)
  add_dependencies(debug_test lamina_simulated_cuda)
  # Only in such a program does an address differ from its distance to the start of the file.
  if(NOT LAMINA_SANITIZE)
    target_link_options(debug_test PRIVATE -no-pie)
  endif()
endif()
