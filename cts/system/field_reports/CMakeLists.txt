# A host that opens liblamina.so itself, for scenarios that need a process of their own.
add_executable(field_host host.cpp)
target_link_libraries(field_host PRIVATE lamina_sim_control lamina::driver_api Threads::Threads)
target_compile_definitions(field_host PRIVATE LAMINA_DLOPEN LAMINA_LIBRARY="$<TARGET_FILE:lamina::lamina>")
target_compile_options(field_host PRIVATE -O0)
set_target_properties(field_host PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)

lamina_add_test(field_reports
  SOURCES memory_test.cpp process_test.cpp sharing_test.cpp streams_test.cpp
  LIBRARIES lamina_sim_control
  # ThreadSanitizer would otherwise sleep for a second at each of the many exits.
  ENVIRONMENT TSAN_OPTIONS=atexit_sleep_ms=0)
target_compile_definitions(field_reports_test PRIVATE LAMINA_FIELD_HOST="$<TARGET_FILE:field_host>")
add_dependencies(field_reports_test field_host)
